"""What a following replay takes from the leading one, and what the two then show."""

from dataclasses import dataclass, field
from typing import Literal

from orchestrator.records.differences import Difference
from orchestrator.records.explanations import Explanation
from orchestrator.records.notes import Note

SEED = frozenset({"init", "random"})
STATE = frozenset({"parameters", "buffers", "optimizer"})
TOLERANCE, BUDGET = 1e-3, 60.0


@dataclass(frozen=True, kw_only=True)
class Question:
    """How far and how closely two runs are to be compared."""

    steps: int | None = None  # None for as far as the budget goes
    budget: float = BUDGET  # seconds of the first side's replay, from its first call of a model
    tolerance: float = TOLERANCE  # the largest `could_miss` that is still `same`


@dataclass(frozen=True, kw_only=True)
class Sharing:
    """`init` and `random` are shared for the whole run. `parameters`, `buffers`, `optimizer`, `schedule`, `gradients`
    and `batches` are shared in `steps`, which must be watched closely.

    With `gradients`, parameters and optimizer are shared only where a window of steps starts. With `copies`,
    a copy of a model is watched and shared even if the script never calls it. With `results`, what the script prints
    and saves is watched too.
    """

    kinds: frozenset[str] = SEED
    steps: tuple[tuple[int, int], ...] = ()  # first and last
    names: dict[str, str] = field(default_factory=dict)  # the leader's name for each of the follower's tensors
    without_dropout: bool = False  # on both sides, where its masks can't be shared
    lifted: bool = False  # bf16, fp16 and TF32 become float32
    lean: bool = False  # a lift leaves frozen weights as they are, and widens each while it is used
    copied: frozenset[str] = frozenset()  # of a large model, the initial tensors that the leader hands over
    ample: bool = False  # a large model's gradients are handed over too, as far as there is room
    nudge: float = 0.0  # a control's weights are moved by about this share of their size
    shortened: tuple[int, int] | None = None  # the samples of an epoch, and about how many of them are kept

    @classmethod
    def at(cls, step: int) -> "Sharing":
        return cls(kinds=SEED | STATE, steps=((step, step),))


@dataclass(frozen=True, kw_only=True)
class LockstepResult:
    verdict: Literal["same", "different", "inconclusive"]
    steps: int = 0  # how many were compared
    first_difference: Difference | None = None
    stepped_over: tuple[Note, ...] = ()
    gradient_scale: float | None = None  # where the second side's gradient is a plain multiple of the first's
    could_miss: float | None = None  # the relative difference that would have passed as rounding
    phases: tuple[str, ...] = ()  # those of the run that were reached
    training_same: bool | None = None
    notes: tuple[Note, ...] = ()
    sharing: Sharing = field(default_factory=Sharing)  # under which the first difference shows
    is_of_programs: bool = False  # a side doesn't train, so the two were compared by what leaves them
    first_seen: Explanation | None = None  # where the values of such programs first differ
