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
class FileAccess:
    path: str  # relative to the workdir, if it lies there
    access: str  # read, write or download
    script: str
    line: int
    cached: bool  # the code that reads it makes it where there is none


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
    has_outputs: bool = False  # the closeup left out no output of a model


@dataclass(frozen=True)
class DiscardedPasses:
    """The script threw the gradients of some backward passes away. `loss` leaves those out."""


@dataclass(frozen=True)
class SummedLoss:
    """A trace of format 1, whose `loss` includes any passes that were thrown away."""


@dataclass(frozen=True)
class WeightSketch:
    size: int
    sketch: str
    moved: float  # from its first value


@dataclass(frozen=True)
class LastWeights:
    tensors: tuple[WeightSketch, ...]


@dataclass(frozen=True)
class KilledAfterCheckpoint:
    step: int  # how many it had made
    files: tuple[str, ...]


@dataclass(frozen=True)
class NotInterrupted:
    last_save: int | None
    missing: tuple[str, ...]  # files that the `resume` command names


@dataclass(frozen=True)
class Resumed:
    step: int
    parameters_of: int | None  # the step whose parameters it loaded; 0 for the initial ones
    unrestored: dict[str, tuple[str, ...]] | None = None  # some names for each kind of state; None if not compared


@dataclass(frozen=True)
class ResumedState:
    """Checksums of how a resumed run ended."""

    tensors: int  # the parameters and buffers that moved after the resume
    schedule: int
    average_lost: bool = False  # a bare copy of the weights went on from other values than it had at the kill
    draws: bool = False  # its steps take torch's random numbers


@dataclass(frozen=True)
class JobResumed:
    step: int  # the job's number for the trace's step 0


@dataclass(frozen=True)
class Compiled:
    graphs: int
    modules: dict[str, str]  # the class of each module within the compiled ones, by its path


@dataclass(frozen=True)
class Finished:
    bits: str  # eight digits for the last parameters and buffers, and eight for the losses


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
    "file": FileAccess,
    "warning": ProbeWarning,
    "symptom": SymptomSeen,
    "replica": ReplicaChecksums,
    "ending": Ending,
    "discarded": DiscardedPasses,
    "summed-loss": SummedLoss,
    "weights": LastWeights,
    "interrupted": KilledAfterCheckpoint,
    "not-interrupted": NotInterrupted,
    "resumed": Resumed,
    "resumed-state": ResumedState,
    "job-resumed": JobResumed,
    "compiled": Compiled,
    "end": Finished,
}
