"""Looks into one pair of recorded runs, as far as their recordings allow."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.analysis.differences.locating import Cells, labels_of
from orchestrator.analysis.explain.line_traces import read_line_trace
from orchestrator.analysis.explain.replaying import INPUTS_WITHHELD, Answer, Suspect
from orchestrator.analysis.explain.search import explain, explain_suspect, is_worth_explaining
from orchestrator.analysis.lockstep.judging import judge
from orchestrator.analysis.recordings.likeness import other_files, what_is_left
from orchestrator.analysis.recordings.pairs import compare_recorded, compared_in_lockstep
from orchestrator.analysis.recordings.requests import next_request, role_of
from orchestrator.analysis.recordings.source import files_named, pieces_of, with_source
from orchestrator.environments.diffing import diff_descriptions
from orchestrator.environments.formats.recordings import described
from orchestrator.probe.inside.process.portable import stand_in
from orchestrator.records.differences import Comparison
from orchestrator.records.environments import SideValues
from orchestrator.records.explanations import Explanation
from orchestrator.records.findings import NextStep
from orchestrator.records.lockstep import TOLERANCE, LockstepResult, Question
from orchestrator.records.notes import Note
from orchestrator.records.recordings import RecordingRequest, RecordingSummary
from orchestrator.store.traces import read_trace
from orchestrator.workflows.recordings.gathering import Gathered
from orchestrator.workflows.recordings.next_commands import steps_for
from orchestrator.workflows.recordings.stand_ins import RecordedReplays, RecordedSession

_LARGEST_SCRIPT = 2**20  # bytes
_NO_LINE = ("no-replay", "no-replay-for-lines", "no-line-found", "replay-hides-difference")


@dataclass(frozen=True)
class Inquiry:
    comparison: Comparison
    answer: Answer
    next_steps: list[NextStep]
    lockstep: LockstepResult | None = None


def inquire(
    session: RecordedSession,
    cells: Cells,
    *,
    explains: bool,
    diverged: bool | None = None,
    tolerance: float = TOLERANCE,
) -> Inquiry:
    """`diverged` is None where no verdict was drawn. Any difference is then worth explaining."""
    session.wishes.clear()
    replays, gathered, result = RecordedReplays(session), session.gathered, None
    if role_of(cells[1].watch) == "follow":
        result = judge(replays, cells, labels_of(cells), Question(tolerance=tolerance))
        comparison = compared_in_lockstep(cells, result)
    else:
        comparison = compare_recorded(replays, cells)
    matters = comparison.differ if diverged is None else diverged
    answer = None
    if explains and is_worth_explaining(cells, comparison, diverged=matters):
        answer = _explained(RecordedReplays(session), cells, comparison, result, matters)
    found = answer and answer.explanation
    if found and INPUTS_WITHHELD in found.notes:
        answer = Answer(notes=(Note("line-needs-values", file=found.file, line=found.line),))
    request = _request_after(replays, session, cells, comparison, answer)
    recordings = [gathered.origins[stored.id][0].recording for stored in cells]
    files = other_files(recordings)
    if found and files and found.cause == "result-differs":
        summary, notes = Note("first-seen-after-other-files", files=files), _without(found.notes, INPUTS_WITHHELD.code)
        answer = Answer(replace(found, summary=summary, call=None, notes=notes))
    if answer and answer.explanation:
        notes = _without(answer.notes, *_NO_LINE) if request else answer.notes
        answer = Answer(_shown(answer.explanation, gathered, cells), notes)
    elif answer and request:
        answer = Answer(notes=(*_without(answer.notes, *_NO_LINE), Note("line-needs-closer-look")))
    elif answer and (first := comparison.first_difference) and first.kind == "material":
        answer = Answer(notes=(*answer.notes, what_is_left(*recordings)))
    steps = steps_for(request, gathered, cells, "explain") if request else []
    return Inquiry(comparison, answer or Answer(), steps, result)


def _without(notes: Sequence[Note], *codes: str) -> tuple[Note, ...]:
    return tuple(note for note in notes if note.code not in codes)


def _request_after(
    replays: RecordedReplays, session: RecordedSession, cells: Cells, comparison: Comparison, answer: Answer | None
) -> RecordingRequest | None:
    runs = (session.gathered.runs_like(cells[0]), session.gathered.runs_like(cells[1]))
    traces = (replays.trace(cells[0]), replays.trace(cells[1]))
    has_values = all("values" in session.gathered.origins[stored.id][0].recording.holds for stored in cells)
    lines = (replays.records(stored, name) for stored in cells for name in replays.files(stored, "lines.*.jsonl"))
    skips = any(read_line_trace(records).skipped for records in lines)
    return next_request(runs, traces, comparison, answer, session.wishes, has_values=has_values, skips_visits=skips)


def _explained(
    replays: RecordedReplays, cells: Cells, comparison: Comparison, result: LockstepResult | None, diverged: bool
) -> Answer:
    if result is None:
        return explain(replays, cells, comparison, diverged=diverged)
    if result.first_difference is None:
        return Answer(notes=result.notes)
    suspect = Suspect(cells=cells, labels=comparison.labels, difference=result.first_difference, sharing=result.sharing)
    return explain_suspect(replays, replace(suspect, stepped_over=result.stepped_over))


def _shown(found: Explanation, gathered: Gathered, cells: Cells) -> Explanation:
    origins = [gathered.origins[stored.id] for stored in cells]
    frames = next((run.traceback for _, run in origins if run.traceback), ())
    if found.summary.code == "line-crashes" and frames and found.code == "...":
        found = replace(found, code=frames[0].code, stack=frames[1:])
    if found.reproducer:
        found = replace(found, notes=(*found.notes, Note("reproducer-not-run")))
    texts = [*(text for opened, _ in origins for text in opened.sources()), *_scripts_here(files_named(found))]
    return with_source(found, {stand_in(piece): piece for text in texts for piece in pieces_of(text)})


def _scripts_here(names: set[str]) -> Iterator[str]:
    """A recording names them, so only scripts under this folder are read. A piece shows only if its hash fits."""
    here = Path.cwd().resolve()
    for name in names:
        with suppress(OSError, ValueError):
            path = (here / name).resolve()
            if (
                path.suffix == ".py"
                and here in path.parents
                and path.is_file()
                and path.stat().st_size < _LARGEST_SCRIPT
            ):
                yield path.read_text(encoding="utf-8-sig", errors="replace")


def suspects_between(gathered: Gathered, cells: Cells) -> tuple[SideValues, ...]:
    origins = (gathered.origins[stored.id] for stored in cells)
    one, other = (described(each.recording.environments[run.environment], each.file.path) for each, run in origins)
    found = diff_descriptions([one], [other])
    # A variable that only the first side sets counts here too, as neither side is known to be the good one.
    return (*found.suspects, *(each for each in found.unknown if each.name.startswith("env.")))


def summaries_of(gathered: Gathered, first: Sequence[str] = ()) -> tuple[RecordingSummary, ...]:
    """Those with the `first` labels come first."""
    found = []
    for opened in gathered.opened:
        cells = [stored for stored in gathered.cells if gathered.origins[stored.id][0] is opened]
        traces = [read_trace(stored.folder) for stored in cells]
        made_in = [opened.recording.environments[gathered.origins[stored.id][1].environment] for stored in cells]
        seen = {name: [str(t.observed.get(name) or "") for t in traces] for name in ("device", "python", "torch")}
        seen["hardware"] = [
            str(trace.observed.get("gpu") or each.facts.get("cpu", ""))
            for trace, each in zip(traces, made_in, strict=True)
        ]
        facts = {name: ", ".join(dict.fromkeys(filter(None, values))) or None for name, values in seen.items()}
        summary = RecordingSummary(label=opened.label, file=str(opened.file.path), holds=opened.recording.holds)
        summary = replace(summary, commit=opened.recording.commit, dirty=opened.recording.dirty)
        steps = max((trace.steps for trace in traces), default=0)
        found += [replace(summary, runs=len(cells), steps=steps, **facts)] if cells else []  # type: ignore[arg-type]
    return tuple(sorted(found, key=lambda each: first.index(each.label) if each.label in first else len(first)))
