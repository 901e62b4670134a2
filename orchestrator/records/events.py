"""The lines of a trace that aren't curves. A new kind needs a class here, and its `type` in EVENT_TYPES."""

from dataclasses import dataclass, field

from orchestrator.records.notes import Note


@dataclass(frozen=True)
class Marks:
    first: int
    values: dict[str, list[float | None]]


@dataclass(frozen=True)
class Overridden:
    """What was in force before the script changed it."""

    threads: int | None = None
    deterministic: bool | None = None


@dataclass(frozen=True)
class InterpreterStarted:
    prefix: str


@dataclass(frozen=True)
class Imported:
    name: str


@dataclass(frozen=True)
class SavedOutside:
    folder: str


@dataclass(frozen=True)
class ProbeWarning:
    note: Note


@dataclass(frozen=True)
class SymptomSeen:
    kind: str
    cause: str = ""
    names: tuple[str, ...] = ()
    devices: dict[str, list[str]] = field(default_factory=dict)  # the modules on each


@dataclass(frozen=True)
class ReplicaChecksums:
    parameters: dict[str, int]


@dataclass(frozen=True)
class Ending:
    stopped: bool  # by `steps`
    modules: bool  # whether the script has any


@dataclass(frozen=True)
class LossRule:
    """Says that `loss` leaves out discarded backward passes, which it didn't in format 1."""


@dataclass(frozen=True)
class WeightSketch:
    size: int
    sketch: str
    moved: float  # from its first value


@dataclass(frozen=True)
class LastWeights:
    tensors: tuple[WeightSketch, ...]


@dataclass(frozen=True)
class Finished:
    bits: str  # eight digits for the last parameters and buffers, and eight for the losses
    summed_bits: str = ""  # the same by format 1's rule for `loss`, if that differs


@dataclass(frozen=True)
class PrintedLine:
    """The first line of a printed curve. With `expression`, a line that could be read in another way."""

    name: str  # as the matrix has it
    curve: str
    line: str
    value: float | None = None
    expression: str | None = None


EVENT_TYPES: dict[str, type] = {
    "printed-line": PrintedLine,
    "marks": Marks,
    "overridden": Overridden,
    "interpreter": InterpreterStarted,
    "imported": Imported,
    "saved": SavedOutside,
    "warning": ProbeWarning,
    "symptom": SymptomSeen,
    "replica": ReplicaChecksums,
    "ending": Ending,
    "loss-rule": LossRule,
    "weights": LastWeights,
    "end": Finished,
}
