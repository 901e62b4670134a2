"""Wires the search for a first difference to a session."""

from collections.abc import Sequence
from typing import Literal

from orchestrator.analysis.differences.locating import compare_cells
from orchestrator.analysis.differences.tensors.sides import side_of
from orchestrator.records.differences import Comparison, Difference
from orchestrator.records.tasks import CellTask, StoredCell
from orchestrator.report.text.notes import worded
from orchestrator.store.sweeps import Sweep
from orchestrator.workflows.sweep.replays import Replays, tensor_trace_of, watching
from orchestrator.workflows.sweep.session import Session


def locate(session: Session, sweep: Sweep, one: StoredCell, other: StoredCell) -> Comparison:
    return worded(compare_cells(Replays(session, sweep), (one, other)))


def watch_until(session: Session, sweep: Sweep, tasks: Sequence[CellTask], difference: Difference) -> list[StoredCell]:
    """Runs tasks just far enough to see that difference."""
    window = (max(difference.step - 1, 0), difference.step)
    return session.execute(sweep, [watching(task, [window]) for task in tasks])


def side_taken(
    candidate: StoredCell, good: StoredCell, bad: StoredCell, difference: Difference
) -> Literal["good", "bad"] | None:
    """The end whose tensor the candidate shares at that difference; None if it is near neither."""
    tensor_traces = [tensor_trace_of(stored, difference.rank) for stored in (candidate, good, bad)]
    return side_of(tensor_traces[0], tensor_traces[1], tensor_traces[2], difference)
