"""Whether recordings ran the same thing, and each of their runs from the same start."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from orchestrator.analysis.differences.mismatches import Caveat
from orchestrator.records.events import ProbeWarning
from orchestrator.records.notes import Note
from orchestrator.records.recordings import AXIS, Recording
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


def unlike_in(recordings: Mapping[str, Recording]) -> Iterator[Note]:
    """They are given by their labels."""
    if files := other_code(list(recordings.values())):
        yield Note("recordings-ran-other-code", files=tuple(files))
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
