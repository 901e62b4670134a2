"""`orch compare`: where two stored runs first differ."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.analysis.differences.locating import compare_cells
from orchestrator.analysis.differences.unverified import losses_are_unlike
from orchestrator.analysis.differences.unwatched import BLINDING
from orchestrator.analysis.explain.replaying import Answer
from orchestrator.analysis.verify.job_steps import as_the_job_counts
from orchestrator.errors import InputError, OrchError
from orchestrator.records.differences import Comparison
from orchestrator.records.findings import NextStep
from orchestrator.records.matrix import Folders
from orchestrator.records.notes import Note
from orchestrator.records.plain import strict_json
from orchestrator.records.views import AboutRecordings, PairView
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


def verdict_of(comparison: Comparison, *, needs_recording: bool = False) -> tuple[str, Note]:
    """`same`, `different` or `inconclusive`, and the sentence that says so."""
    first, labels = comparison.first_difference, comparison.labels
    if first and first.kind == "material":
        return "different", Note("pair-different", labels=labels, step=first.step)
    if not all(labels):
        return "inconclusive", Note("pair-missing")
    if needs_recording or is_unfinished(comparison):
        return "inconclusive", Note("pair-unfinished")
    if comparison.differ and not first:
        return "inconclusive", Note("pair-unplaced")
    if any(note.code in _UNSEEN for note in comparison.notes):
        return "inconclusive", Note("pair-partly-compared")
    return "same", Note("pair-rounding" if comparison.differ else "pair-alike", labels=labels)


def view_pair(
    names: Sequence[str], comparison: Comparison, answer: Answer | None = None, about: AboutRecordings | None = None
) -> PairView:
    """Without an `answer`, the cause hasn't been looked for."""
    steps = about.next_steps if about else ()
    is_cut = about is not None and any(note.code == "judged-to-one-length" for note in about.warnings)
    verdict, summary = verdict_of(comparison, needs_recording=bool(steps) or is_cut)
    if verdict == "different" and not (answer or steps):
        steps = (NextStep(reason=Note("find-the-line"), command=shlex.join(["orch", "explain", *names])),)
    return PairView(
        verdict=verdict,
        summary=summary,
        comparison=comparison,
        explanation=answer.explanation if answer else None,
        explanation_notes=answer.notes if answer else (),
        next_steps=steps,
        about=about,
        folders=Folders(str(Path.cwd())),
    )


def to_json(comparison: Comparison) -> dict[str, Any]:
    return {"format": 1, **strict_json(comparison)}
