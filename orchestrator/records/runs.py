"""What runs measured: the input of the analysis."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from orchestrator.records.events import Finished

if TYPE_CHECKING:
    from numpy.typing import NDArray

# What a run cost. These differ between any two runs, so they are ranked apart and never spoil `identical`.
COST_METRICS = ("step_time", "host_memory", "device_memory")
Event = TypeVar("Event")


@dataclass(frozen=True, eq=False)
class Curve:
    steps: NDArray[Any]  # integers, ascending
    values: NDArray[Any]  # floats; NaN is an outcome, and a missing value has no entry
    redrawn: bool = False  # read off a progress bar, which may draw by the clock: `steps` only orders the values
    epochs: Curve | None = None  # where the source counts epochs and no steps: the epoch for each of `steps`

    @property
    def steps_run(self) -> int:
        """How long the run was, or 0 where this curve can't say."""
        return int(self.steps[-1]) + 1 if len(self.steps) > 1 and not self.redrawn else 0


@dataclass(frozen=True, kw_only=True)
class Trace:
    """All that one rank of a cell recorded."""

    curves: dict[str, Curve] = field(default_factory=dict)  # the probe's, and the printed metrics
    steps: int = 0  # how many the probe saw
    observed: dict[str, Any] = field(default_factory=dict)  # versions, device, flags and threads in force
    events: tuple[object, ...] = ()  # of records/events.py, in order

    def all(self, kind: type[Event]) -> list[Event]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def bits(self) -> str | None:
        return next((end.bits for end in reversed(self.all(Finished))), None)

    @property
    def weight_bits(self) -> str | None:
        return self.bits and self.bits[:8]


@dataclass(frozen=True, kw_only=True)
class Run:
    id: str
    axes: dict[str, str]
    seed: str | None = None  # None: an independent replicate
    repeat: int = 0
    curves: dict[str, Curve] = field(default_factory=dict)
    failure: str | None = None  # such as "crash" or "out-of-memory"
    bits: str | None = None  # a fingerprint of what curves don't show, such as the final parameters


@dataclass(frozen=True)
class Table:
    runs: tuple[Run, ...]
    axes: tuple[str, ...]
    # Keys of `Run.axes` that varied unasked: never ranked, but confounded with a culprit that they could explain.
    bystanders: tuple[str, ...] = ()
    whole: bool = False  # every run that didn't fail is known to have reached its own end
