"""Where two runs first differ, and what ails a single run."""

from dataclasses import dataclass, field
from typing import Literal

from orchestrator.records.locations import Location
from orchestrator.records.notes import NOTHING, Note

Stage = Literal["init", "data", "forward", "gradients", "update", "evaluation", "reported"]


@dataclass(frozen=True, kw_only=True)
class TensorSummary:
    dtype: str
    shape: tuple[int, ...]
    minimum: float | None = None
    maximum: float | None = None
    mean: float | None = None
    norm: float | None = None
    non_finite: int = 0


@dataclass(frozen=True, kw_only=True)
class Difference:
    step: int
    stage: Stage
    where: Note
    location: Location | None = None  # what `where` words; None in results of format 1
    kind: Literal["material", "rounding"]
    description: Note = NOTHING  # a sentence, such as "the first input of Net has mean 0.08 here and 0.996 there"
    distance: float | None = None  # relative
    sides: tuple[TensorSummary | None, TensorSummary | None] = (None, None)
    notes: tuple[Note, ...] = ()  # optimizer settings or an RNG state that differ
    rank: int = 0

    @property
    def is_precision_lost(self) -> bool:
        """The sides agree in float32, and one loses too much as it ran."""
        return any(note.code == "precision-lost" for note in self.notes)


@dataclass(frozen=True, kw_only=True)
class LayerMap:
    """The relative distance between two runs, one row a layer and one column a step."""

    quantity: str  # "gradients" or "update"
    layers: tuple[str, ...]
    steps: tuple[int, ...]
    distances: tuple[tuple[float | None, ...], ...]
    norms: tuple[tuple[tuple[float | None, ...], ...], ...] = ()  # for each side, laid out as `distances`


@dataclass(frozen=True, kw_only=True)
class Comparison:
    cells: tuple[str, str]  # ids
    labels: tuple[str, str]  # what tells the two apart, such as "pkg.imageio=2.19.3"
    first_difference: Difference | None = None
    first_bit_difference: Difference | None = None
    layers: tuple[LayerMap, ...] = ()
    one_sided_warnings: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Python's, by label
    notes: tuple[Note, ...] = ()  # such as a run that didn't match its own replay
    differ: bool = False  # whether the stored runs differ at all, even where no place was found


@dataclass(frozen=True, kw_only=True)
class Reproducibility:
    summary: Note
    first_step: int | None = None
    gap: tuple[tuple[int, float], ...] = ()  # (step, gap between repeats), thinned
    changes_outcome: bool | None = None
    ended_by: tuple[str, ...] = ()  # settings such as "threads=1"
    operations: tuple[str, ...] = ()  # those that torch flags as nondeterministic


@dataclass(frozen=True, kw_only=True)
class Symptom:
    kind: str  # no-gradient, no-update, non-finite, memory-growth, out-of-memory or mixed-devices
    where: Note
    location: Location | None = None  # what `where` words; None in results of format 1
    step: int | None = None
    description: Note = NOTHING
    when: Note = NOTHING  # which cells show it, such as "precision=bf16" or "every cell"
    cells: int = 1
