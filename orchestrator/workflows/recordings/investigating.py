"""Looks into one pair of recorded runs, as far as their recordings allow."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.analysis.differences.locating import Cells, labels_of
from orchestrator.analysis.explain.replaying import INPUTS_WITHHELD, Answer, Suspect
from orchestrator.analysis.explain.search import explain, explain_suspect, is_worth_explaining
from orchestrator.analysis.lockstep.judging import judge
from orchestrator.analysis.recordings.looks import closer_look, look_with_values, role_of
from orchestrator.analysis.recordings.pairs import compare_recorded, compared_in_lockstep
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
from orchestrator.records.recordings import CloserLook, RecordingSummary
from orchestrator.store.traces import read_trace
from orchestrator.workflows.recordings.gathering import Gathered
from orchestrator.workflows.recordings.next_commands import steps_for
from orchestrator.workflows.recordings.stand_ins import RecordedReplays, RecordedSession

_LARGEST_SCRIPT = 2**20  # bytes
_NO_LINE = ("no-replay", "no-replay-for-lines", "no-line-found")
_UNSEEN = ("no-line-found", "line-needs-values", "replay-hides-difference")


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
    if answer and (guess := answer.explanation) and INPUTS_WITHHELD in guess.notes:
        answer = Answer(notes=(Note("line-needs-values", file=guess.file, line=guess.line),))
    look = _next_look(replays, session, cells, comparison, answer)
    if answer and answer.explanation:
        answer = replace(answer, explanation=_shown(answer.explanation, gathered, cells))
    if answer and look:
        moot = (*_NO_LINE, *["replay-hides-difference"] * look.with_values)
        notes = tuple(note for note in answer.notes if note.code not in moot)
        answer = replace(answer, notes=notes if answer.explanation else (*notes, Note("line-needs-closer-look")))
    steps = steps_for(look, gathered, cells, "explain") if look else []
    return Inquiry(comparison, answer or Answer(), steps, result)


def _next_look(
    replays: RecordedReplays, session: RecordedSession, cells: Cells, comparison: Comparison, answer: Answer | None
) -> CloserLook | None:
    """It asks for values only where other steps alone can't help."""
    runs = (session.gathered.runs_like(cells[0]), session.gathered.runs_like(cells[1]))
    traces = (replays.trace(cells[0]), replays.trace(cells[1]))
    look = closer_look(runs, traces, comparison, answer, session.wishes)
    if all("values" in session.gathered.origins[stored.id][0].recording.holds for stored in cells):
        return look
    codes = {note.code for note in answer.notes} if answer and not answer.explanation else set()
    if look:
        is_blank = any(all(replays.tensors(run).withholds_all for run in side) for side in runs)
        if "line-needs-values" in codes:  # with them there will be a line, and so a use for a reproducer
            return replace(look, with_values=True, sides=(0, 1), with_tensors=any(look.orders))
        return replace(look, with_values=True, sides=(0, 1)) if is_blank else look
    first = comparison.first_difference
    if Note("evaluation-withheld") in comparison.notes and not (first and first.kind == "material"):
        return CloserLook(tuple(map(tuple, cells[0].watch.get("asked", ()))), with_values=True)
    is_unplaced = first and first.kind == "material" and not first.location and not (answer and answer.explanation)
    return look_with_values(comparison, traces) if is_unplaced or codes.intersection(_UNSEEN) else None


def _explained(
    replays: RecordedReplays, cells: Cells, comparison: Comparison, result: LockstepResult | None, diverged: bool
) -> Answer:
    if result is None:
        return explain(replays, cells, comparison, diverged=diverged)
    if result.first_difference is None:
        return Answer(notes=result.notes)
    suspect = Suspect(cells=cells, labels=comparison.labels, difference=result.first_difference, hold=result.hold)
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
        steps = max((trace.steps for trace in traces), default=0)
        found += [replace(summary, runs=len(cells), steps=steps, **facts)] if cells else []  # type: ignore[arg-type]
    return tuple(sorted(found, key=lambda each: first.index(each.label) if each.label in first else len(first)))
