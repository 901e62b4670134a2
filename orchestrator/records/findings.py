"""The verdict and its evidence. Field names are the keys of the JSON result."""

from dataclasses import dataclass, field
from typing import Any, Literal

from orchestrator.records.design import Coverage
from orchestrator.records.differences import Comparison, Difference, Reproducibility, Symptom
from orchestrator.records.environments import SideValues
from orchestrator.records.explanations import Explanation
from orchestrator.records.notes import NOTHING, Note
from orchestrator.records.plain import strict_json
from orchestrator.records.recordings import RecordingSummary

Verdict = Literal["diverged", "within-noise", "identical", "inconclusive"]


@dataclass(frozen=True, kw_only=True)
class Term:
    """An axis, or a pair written `a:b`."""

    term: str
    share: float
    effect: float | None = None  # in the metric's unit
    interval: tuple[float, float] | None = None
    p: float | None = None
    adjusted_p: float | None = None  # corrected for the number of terms and outcomes
    culprit: bool = False
    levels: dict[str, float] = field(default_factory=dict)  # the mean outcome at each level
    odd_level: str | None = None


@dataclass(frozen=True, kw_only=True)
class MetricFindings:
    """The ranking for one outcome."""

    metric: str
    aspect: str = "final"  # or failure, non-finite, length, learners, spikes, speed or spread
    verdict: Verdict
    culprits: tuple[str, ...] = ()
    ranking: tuple[Term, ...] = ()
    noise_share: float | None = None
    seed_deviation: float | None = None


@dataclass(frozen=True, kw_only=True)
class NextStep:
    """What would settle an open verdict."""

    reason: Note
    seeds: int | None = None  # the count to run
    cells: tuple[dict[str, str], ...] = ()  # configurations that would untie axes
    command: str | None = None  # to paste; filled in where the matrix is known


@dataclass(frozen=True, kw_only=True)
class CellCounts:
    done: int = 0
    failed: int = 0
    skipped: int = 0
    reused: int = 0


@dataclass(frozen=True, kw_only=True)
class Spent:
    """The training that a sweep's cells took, whenever they ran. Replays aren't cells."""

    runs: int
    steps: int


@dataclass(frozen=True, kw_only=True)
class Findings:
    sweep: str | None = None
    verdict: Verdict
    summary: Note = NOTHING  # the verdict in a sentence
    evidence: Note = NOTHING  # a second sentence, with the numbers
    metric: str | None = None
    aspect: str = "final"
    culprits: tuple[str, ...] = ()
    confounded: tuple[tuple[str, ...], ...] = ()
    ranking: tuple[Term, ...] = ()
    noise_share: float | None = None
    seed_deviation: float | None = None
    detectable_effect: float | None = None  # a smaller effect could have been missed
    separation_step: int | None = None
    metrics: tuple[MetricFindings, ...] = ()  # every outcome that was judged
    costs: tuple[MetricFindings, ...] = ()  # step time and memory
    next_steps: tuple[NextStep, ...] = ()
    reproducible: bool | None = None
    reproducibility: Reproducibility | None = None
    first_difference: Difference | None = None
    first_bit_difference: Difference | None = None
    comparison: Comparison | None = None  # the pair of runs behind those two
    explanation: Explanation | None = None
    explanation_notes: tuple[Note, ...] = ()  # why there is none, or only a coarse one
    lost: tuple[str, ...] = ()  # what the resumed run of that pair didn't get back
    symptoms: tuple[Symptom, ...] = ()
    printed_lines: tuple[Note, ...] = ()  # where each printed metric was read
    warnings: tuple[Note, ...] = ()
    recordings: tuple[RecordingSummary, ...] = ()
    suspects: tuple[SideValues, ...] = ()  # what differs between two recordings' environments; `good` is the first's
    cells: CellCounts = field(default_factory=CellCounts)
    spent: Spent | None = None  # None for runs that orch didn't make
    search: Coverage | None = None  # under `design: auto`
    tracking_uri: str | None = None
    experiment: str | None = None
    report: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The JSON result, with null for what isn't finite."""
        return {"format": 1, **strict_json(self)}
