"""What was stored is the evidence: a replay counts only as far as it matches its stored run."""

import math
from dataclasses import dataclass
from typing import Protocol, get_args

from orchestrator.analysis.differences.stored_numbers import stored_differences
from orchestrator.analysis.differences.tensors.pairs import TensorTrace
from orchestrator.records.differences import Comparison, Difference, Stage
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import StoredCell

Place = tuple[int, Stage]
_STAGES = get_args(Stage)


class Reader(Protocol):
    def trace(self, stored: StoredCell, rank: int = 0) -> Trace: ...
    def tensors(self, stored: StoredCell, rank: int = 0) -> TensorTrace: ...


@dataclass(frozen=True)
class Departure:
    """Where a replay first leaves its stored run. One that is not material is rounding, and spoils nothing."""

    step: int
    stage: Stage
    is_material: bool
    tensor: Note | None = None

    def note(self, label: str) -> Note:
        if self.is_material:
            return Note("replay-differs", label=label, step=self.step, tensor=self.tensor)
        return Note("replay-differs-by-rounding", label=label, step=self.step)


def departure(
    reader: Reader, stored: StoredCell, replay: StoredCell, until: Place | None = None, rank: int = 0
) -> Departure | None:
    """None if the replay has the stored run's bits, up to and including `until`, or else for as long as it ran.

    It is for replays that only watch. One that intervenes is meant to depart.
    """
    traces = (reader.trace(stored, rank), reader.trace(replay, rank))
    tensor_traces = (reader.tensors(stored, rank), reader.tensors(replay, rank))
    reach = order(*until) if until else (math.inf, 0)
    for found in stored_differences(traces, tensor_traces, ("the stored run", "its replay"), rank):
        if found and position(found) <= reach:
            tensor = found.description.fields.get("tensor")
            return Departure(found.step, found.stage, found.kind == "material", tensor)
    return None


def unrepeated_in(comparison: Comparison) -> Note | None:
    """Why no further replay of these runs would count, if the comparison has found that out."""
    return next((note for note in comparison.notes if note.code == "not-repeated-here"), None)


def order(step: int, stage: Stage) -> tuple[float, int]:
    """The probe's notes on a step, such as that it was skipped, stand with its gradients."""
    return step, _STAGES.index(stage if stage in _STAGES else "gradients")


def position(found: Difference | None) -> tuple[float, int]:
    return order(found.step, found.stage) if found else (math.inf, 0)
