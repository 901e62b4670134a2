"""Whether runs that should be the same are. Field names are the keys of `orch verify --json`."""

from dataclasses import dataclass
from typing import Any, Literal

from orchestrator.records.differences import Difference
from orchestrator.records.explanations import Explanation
from orchestrator.records.findings import NextStep
from orchestrator.records.notes import NOTHING, Note
from orchestrator.records.plain import strict_json

STATE_KINDS = ("parameters", "buffers", "optimizer", "schedule", "scaler", "random", "data-position", "mode")


@dataclass(frozen=True, kw_only=True)
class Equivalence:
    """The answer for one pair of runs."""

    verdict: Literal["same", "different", "inconclusive"]
    summary: Note = NOTHING
    labels: tuple[str, str] = ("", "")
    steps: int = 0  # how many were compared
    could_miss: float | None = None  # the relative size of a difference that would have passed as rounding
    phases: tuple[str, ...] = ()  # those of the run that were reached
    first_difference: Difference | None = None
    training_same: bool | None = None  # whether gradients and weights agree, whatever else differs
    cause: str | None = None  # "precision-lost", or None
    explanation: Explanation | None = None
    explanation_notes: tuple[Note, ...] = ()
    gradient_scale: float | None = None
    lost: tuple[str, ...] = ()  # of STATE_KINDS, in that order
    resumed_at: int | None = None  # the step that the loaded checkpoint held
    steps_repeated: int = 0
    steps_skipped: int = 0
    compiled_module: str | None = None  # the smallest one whose compilation shows the difference
    stepped_over: tuple[Note, ...] = ()
    notes: tuple[Note, ...] = ()
    logs: tuple[str, ...] = ()  # of runs that failed


@dataclass(frozen=True, kw_only=True)
class Verification(Equivalence):
    """Its own answer is that of the first pair that is different, or else inconclusive."""

    pairs: tuple[Equivalence, ...] = ()
    sweep: str | None = None
    started_at: int = 0  # a long job's step at its checkpoint
    warnings: tuple[Note, ...] = ()
    next_steps: tuple[NextStep, ...] = ()
    report: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return dict(strict_json(self))
