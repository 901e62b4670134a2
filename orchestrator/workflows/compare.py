"""`orch compare`: where two stored runs first differ."""

from typing import Any

from orchestrator.analysis.differences.locating import compare_cells
from orchestrator.analysis.differences.unverified import losses_are_unlike
from orchestrator.analysis.differences.unwatched import BLINDING
from orchestrator.analysis.verify.job_steps import as_the_job_counts
from orchestrator.errors import InputError, OrchError
from orchestrator.records.differences import Comparison
from orchestrator.records.notes import Note
from orchestrator.records.plain import strict_json
from orchestrator.report.text.notes import worded, words
from orchestrator.store.traces import read_trace
from orchestrator.workflows.sweep.long_jobs import start_of
from orchestrator.workflows.sweep.notebook_lines import NotebookLines
from orchestrator.workflows.sweep.replays import Replays
from orchestrator.workflows.sweep.session import Session

_UNSEEN = ("no-steps-to-compare", "failed-in-step", "lengths-differ", "parted-unwatched", *BLINDING)


def compare(session: Session, one: str, other: str) -> Comparison:
    """Each cell is named as `Store.find_cell` takes it. They may be of different sweeps."""
    (sweep, first), (other_sweep, second) = session.store.find_cell(one), session.store.find_cell(other)
    if first.folder == second.folder:
        raise InputError(f"'{one}' and '{other}' are the same cell. `orch status {sweep.id}` lists the others.")
    for stored in (first, second):
        if stored.result.failure == "environment":
            raise InputError(f"{stored.cell.label} never ran, so there is nothing to compare: {stored.result.reason}")
    if losses_are_unlike(read_trace(stored.folder) for stored in (first, second)):
        raise OrchError(f"These cells can't be compared: {words(Note('losses-unlike'))}. {words(Note('run-afresh'))}")
    homes = {} if other_sweep.id == sweep.id else {second.folder: other_sweep}
    witnesses = [stored for stored in sweep.cells() if stored.task and stored.cell.seed == first.cell.seed]
    comparison = compare_cells(Replays(session, sweep, homes), (first, second), witnesses)
    comparison = NotebookLines(session, sweep, [first.task, second.task]).in_cells(comparison)
    return worded(as_the_job_counts(comparison, start_of((first, second))))


def is_unfinished(comparison: Comparison) -> bool:
    """Whether a replay that couldn't run, or didn't match its stored run, may have hidden a material difference."""
    first = comparison.first_difference
    doubts = ("no-replay", "replay-differs", "not-repeated-here")
    return not (first and first.kind == "material") and any(note.code in doubts for note in comparison.notes)


def verdict_of(comparison: Comparison, *, needs_recording: bool = False) -> tuple[str, str | None]:
    """`same`, `different`, or `inconclusive` with the reason."""
    first = comparison.first_difference
    if first and first.kind == "material":
        return "different", None
    if needs_recording or is_unfinished(comparison):
        return "inconclusive", "The comparison is unfinished: it needs a closer look."
    if comparison.differ and not first:
        return "inconclusive", "The runs differ, but orch can't tell where first."
    if any(note.code in _UNSEEN for note in comparison.notes):
        return "inconclusive", "No material difference was found, but not all of both runs could be compared."
    return "same", None


def to_json(comparison: Comparison) -> dict[str, Any]:
    return {"format": 1, **strict_json(comparison)}
