"""Whether recordings ran the same thing, and each of their runs from the same start."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, permutations, product

from orchestrator.analysis.differences.mismatches import Caveat
from orchestrator.records.events import ProbeWarning
from orchestrator.records.notes import Note
from orchestrator.records.recordings import AXIS, ReadFile, Recording
from orchestrator.records.runs import Trace


def other_code(recordings: Sequence[Recording]) -> list[str]:
    """The files that some recording ran and another didn't, as they were. A file may lie anywhere, by any name."""
    known = [recording.code for recording in recordings if recording.code]
    withheld = {name for code in known for name, digest in code.items() if not digest}
    return sorted(
        {
            name
            for code in known
            for name, digest in code.items()
            if name not in withheld and any(digest not in other.values() for other in known)
        }
    )


def other_files(recordings: Sequence[Recording]) -> tuple[str, ...]:
    """The settings and data that they read with other content. What only one of them read says nothing."""
    found: list[ReadFile] = []
    for one, other in combinations(recordings, 2):
        known = [{file.digest for file in each.reads} for each in (one, other)]
        unmatched = (
            [file for file in each.reads if not file.digest or file.digest not in digests]
            for each, digests in zip((one, other), reversed(known), strict=True)
        )
        for pair in product(*unmatched):
            found += [file for file, its in permutations(pair) if _differ(file, its) and (file.name or not its.name)]
    names = (
        file.name or f"the {file.format or 'data'} file{'s' * bool(file.sample)} read at {file.reader}"
        for file in found
    )
    return tuple(sorted(set(names)))


def _differ(one: ReadFile, other: ReadFile) -> bool:
    if one.digest and other.digest:  # a file may lie anywhere, by any name
        return (one.format, one.sample) == (other.format, other.sample)
    return one.name == other.name and bool(one.version and other.version) and one.version != other.version


def unlike_in(recordings: Mapping[str, Recording]) -> Iterator[Note]:
    """They are given by their labels."""
    read = other_files(list(recordings.values()))
    if files := set(other_code(list(recordings.values()))) - {name.rpartition("/")[2] for name in read}:
        yield Note("recordings-ran-other-code", files=tuple(sorted(files)))
    if read:
        yield Note("recordings-read-other-files", files=read)
    commits = tuple((label, each.commit, each.dirty) for label, each in recordings.items() if each.commit)
    if len({commit[1:] for commit in commits}) > 1:
        yield Note("recordings-at-other-commits", commits=commits)
    for label, recording in recordings.items():
        if recording.outside:
            yield Note("recording-ran-outside-code", label=label, packages=recording.outside)
    for (label, one), (other_label, other) in combinations(recordings.items(), 2):
        words = [_arguments(recording) for recording in (one, other)]
        if words[0] != words[1] and one.program and other.program:
            yield Note(
                "recordings-ran-other-commands", labels=(label, other_label), commands=(one.command, other.command)
            )
            return


def what_is_left(one: Recording, other: Recording) -> Note:
    """For a difference that no recording can trace to a line. What either side doesn't say isn't ruled out."""
    code, files = tuple(other_code([one, other])), other_files([one, other])
    digests, made_in = [{file.digest for file in each.reads} for each in (one, other)], one.environments[0]
    alike = {
        "code": one.code and other.code and not code,
        "files": one.reads and digests[0] == digests[1] and "" not in digests[0],
        "command": one.program and other.program and _arguments(one) == _arguments(other),
        "environment": all(each == made_in for each in (*one.environments, *other.environments)),
    }
    alike_in = tuple(name for name, is_alike in alike.items() if is_alike)
    return Note("no-closer-look-helps", alike=alike_in, files=tuple(dict.fromkeys((*files, *code))))


def _arguments(recording: Recording) -> list[str]:
    """Each machine has its own path to Python and to the data."""
    return [word.rpartition("/")[2] for word in recording.command[1:]]


def carried_over(label: str, traces: Sequence[Trace]) -> Caveat | None:
    """The runs of one recording share a folder, where a later one may pick up an earlier one's checkpoint."""
    loaded = [
        [event.note.fields.get("path") for event in trace.all(ProbeWarning) if event.note.code == "old-checkpoint"]
        for trace in traces
    ]
    path = next((path for later in loaded[1:] for path in later if path not in loaded[0]), None)
    if path is None:
        return None
    return Caveat(Note("loads-earlier-run", label=label, path=path), Note("start-each-run-afresh"), (AXIS,))
