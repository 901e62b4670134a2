"""What a nightly sweep measured, and how that compares with its baseline."""

from dataclasses import dataclass, field
from typing import Literal

from orchestrator.records.bisection import Culprit
from orchestrator.records.differences import Difference
from orchestrator.records.notes import NOTHING, Note

Status = Literal["baseline", "ok", "regressed", "improved", "broken"]


def label_of(axes: dict[str, str]) -> str:
    return " ".join(f"{axis}={value}" for axis, value in axes.items()) or "the only configuration"


@dataclass(frozen=True, kw_only=True)
class SeedResult:
    """One seed of one configuration. Its repeats are averaged."""

    seed: int
    values: dict[str, float | None] = field(default_factory=dict)  # final values by metric; None is non-finite
    failure: str | None = None  # such as "crash" or "timeout"
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Configuration:
    """One combination of axis values, on one night."""

    axes: dict[str, str]
    night: str = ""
    samples: tuple[SeedResult, ...] = ()
    absent: Note | None = None  # why some or all of its cells had no chance to run
    facts: dict[str, str] = field(default_factory=dict)  # commit, command, node, driver and so on
    packages: dict[str, str] = field(default_factory=dict)  # canonical name -> version, indirect ones too
    dirty: bool = False  # tracked files differed from the commit
    named: tuple[str, ...] = ()  # the matrix's `metrics`
    summaries: dict[str, Literal["median", "peak"]] = field(default_factory=dict)  # where a value is no tail mean
    discards: bool = False  # the script threw backward passes away
    sums_discarded: bool = False  # its losses include any such passes, as only an old baseline's do

    @property
    def key(self) -> tuple[tuple[str, str], ...]:
        return tuple(sorted(self.axes.items()))

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(name for sample in self.samples if not sample.failure for name in sample.values))

    def values(self, metric: str) -> dict[int, float | None]:
        """By seed, for the seeds that finished and recorded the metric."""
        return {each.seed: each.values[metric] for each in self.samples if not each.failure and metric in each.values}


@dataclass(frozen=True, kw_only=True)
class Baseline:
    matrix: str
    night: str  # the first night, or the one that was accepted last
    configurations: tuple[Configuration, ...]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """One metric of one configuration, beside its baseline."""

    axes: dict[str, str]
    metric: str
    verdict: Literal["same", "worse", "better", "new"]
    cost: bool = False
    gates: bool = True  # whether it counts towards the status
    tonight: float | None = None  # means over seeds; None is non-finite
    baseline: float | None = None
    seed_deviation: float | None = None  # the baseline's; tonight's for a new reading
    detectable: float | None = None  # about the least shift that could have been called
    least_shift: float = 0.0  # a smaller one doesn't matter, however clear it is
    p: float | None = None  # corrected for the number of comparisons
    comparisons: int = 1
    doubtful: bool = False  # it looks worse, but isn't clear
    description: Note = NOTHING


@dataclass(frozen=True, kw_only=True)
class Trouble:
    """What happened to a configuration, other than a shift in a metric."""

    axes: dict[str, str]
    kind: Literal["failure", "recovery", "unjudged"]
    description: Note


@dataclass(frozen=True, kw_only=True)
class Judgement:
    status: Status
    readings: tuple[Reading, ...] = ()
    troubles: tuple[Trouble, ...] = ()
    warnings: tuple[Note, ...] = ()

    @property
    def regressions(self) -> list[Reading | Trouble]:
        """Failures first, then the metrics that got worse, the clearest first."""
        worse = [reading for reading in self.readings if reading.verdict == "worse" and reading.gates]
        failures = [trouble for trouble in self.troubles if trouble.kind == "failure"]
        return [*failures, *sorted(worse, key=lambda reading: (reading.cost, reading.p or 0))]


@dataclass(frozen=True)
class NightChange:
    name: str
    before: str | None  # None: it wasn't there
    after: str | None


@dataclass(frozen=True, kw_only=True)
class Cause:
    """What the search in one regressed configuration came to."""

    axes: dict[str, str]
    verdict: Literal["found", "no-difference", "inconclusive"]
    night: str  # the one that searched; later nights may reuse its answer
    summary: Note = NOTHING
    culprits: tuple[Culprit, ...] = ()
    first_difference: Difference | None = None
    sweep: str | None = None
    report: str | None = None  # relative to the store
    cost: str | None = None  # the metric, if the search was for time or memory


@dataclass(frozen=True, kw_only=True)
class Night:
    """One matrix on one night."""

    matrix: str
    id: str  # sorts by time
    started: str  # ISO 8601, in UTC
    judgement: Judgement
    source: str = ""  # the matrix file
    arguments: tuple[str, ...] = ()  # those of `orch nightly` that give this matrix
    invoked_in: str | None = None  # the folder in which they do
    seconds: float = 0.0
    baseline: str | None = None  # the night that it was compared with
    error: Note | None = None  # why it couldn't run
    changes: tuple[NightChange, ...] = ()  # since the baseline
    fresh_changes: tuple[NightChange, ...] = ()  # since the last night that ran
    causes: tuple[Cause, ...] = ()
    configurations: tuple[Configuration, ...] = ()
    sweep: str | None = None
    report: str | None = None  # relative to the store

    @property
    def status(self) -> Status:
        return self.judgement.status

    @property
    def culprits(self) -> list[Culprit]:
        found = [culprit for cause in self.causes for culprit in cause.culprits]
        return list({(culprit.name, culprit.first_bad): culprit for culprit in found}.values())


@dataclass(frozen=True)
class NightHistory:
    """All that the dashboard shows of one matrix."""

    matrix: str
    nights: tuple[Night, ...]  # oldest first
    baseline: str | None  # the night that it came from
