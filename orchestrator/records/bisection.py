"""What a bisection is asked, and what it answers. The answer's field names are the keys of the JSON result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from orchestrator.records.differences import Difference
from orchestrator.records.explanations import Explanation
from orchestrator.records.notes import NOTHING, Note
from orchestrator.records.plain import strict_json

Outcome = Literal["good", "bad", "unclear", "untestable"]
# What is left of an environment besides its versions. Points may differ in it, but no search can move it.
ORIGIN = "environment"


@dataclass(frozen=True, kw_only=True)
class Side:
    """One end of a search. What it leaves out comes from the matrix."""

    axes: dict[str, str] = field(default_factory=dict)
    environment: Path | None = None  # an environment file or folder
    packages: dict[str, str] = field(default_factory=dict)  # a whole resolved environment, in place of the matrix's
    python: str | None = None
    revision: str | None = None  # None: the workdir as it stands


@dataclass(frozen=True, kw_only=True)
class Change:
    """An axis on which the two ends differ. None is a package that is absent, or a setting that is left alone."""

    name: str
    good: str | None
    bad: str | None


@dataclass(frozen=True)
class Point:
    """All that a trial runs with, by axis name: versions of every package, Python, the revision and settings."""

    items: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, values: Mapping[str, str | None]) -> "Point":
        return cls(tuple(sorted((name, value) for name, value in values.items() if value is not None)))

    @property
    def values(self) -> dict[str, str]:
        return dict(self.items)

    def get(self, name: str) -> str | None:
        return self.values.get(name)

    def with_values(self, values: Mapping[str, str | None]) -> "Point":
        return Point.of({**self.values, **values})

    def changes_to(self, other: "Point") -> list[Change]:
        here, there = self.values, other.values
        names = sorted((here.keys() | there.keys()) - {ORIGIN})
        return [Change(name=n, good=here.get(n), bad=there.get(n)) for n in names if here.get(n) != there.get(n)]


@dataclass(frozen=True)
class Unbuildable:
    asked: Point
    reason: str


@dataclass(frozen=True, kw_only=True)
class Culprit:
    name: str
    last_good: str | None
    first_bad: str | None
    untested: tuple[str, ...] = ()  # what lies between the two and could not be judged
    together_with: tuple[str, ...] = ()  # the fault needs these other culprits too
    moved_with: tuple[Change, ...] = ()  # what had to cross the boundary with it, and so isn't cleared
    first_difference: Difference | None = None
    explanation: Explanation | None = None
    explanation_notes: tuple[Note, ...] = ()
    newest: str | None = None  # the newest release that could be tried
    newest_outcome: Outcome | None = None
    pin: str | None = None  # the requirement or setting that works around it
    reproduce: str | None = None  # the path of a matrix of the two sides of the boundary
    detail: Note = NOTHING  # a commit's subject, or that the release was yanked


@dataclass(frozen=True, kw_only=True)
class Trial:
    stage: str  # ends, narrowing, releases, proof, put back or newest
    base: Literal["good", "bad"]  # the end that `changes` were made to
    changes: dict[str, str | None]
    outcome: Outcome
    quick: bool = False  # judged at the first difference, without a full run
    part: float = 1.0  # of a full run, where it was stopped once it had shown its side
    metric: str | None = None
    values: tuple[float, ...] = ()  # of the metric, one a seed
    seeds: int = 0
    reason: Note = NOTHING


@dataclass(frozen=True, kw_only=True)
class Bisection:
    verdict: Literal["found", "no-difference", "inconclusive"]
    summary: Note = NOTHING
    evidence: Note = NOTHING  # how the ends differ
    culprits: tuple[Culprit, ...] = ()
    mended: bool | None = None  # whether the bad end is good with the culprits put back; None if that couldn't run
    suspects: tuple[Change, ...] = ()  # what an unfinished search had not cleared
    changes: tuple[Change, ...] = ()  # all that differs between the ends
    metric: str | None = None
    seeds: int | None = None  # how many might settle whether the ends differ
    first_difference: Difference | None = None
    explanation: Explanation | None = None  # the first culprit's that has one
    runs: int = 0  # full or cut short, and whether run now or found in the store
    steps: int = 0
    full_run_steps: int = 0
    reused: int = 0
    trials: tuple[Trial, ...] = ()
    warnings: tuple[Note, ...] = ()
    next_step: str | None = None
    sweep: str | None = None
    reproduce: str | None = None  # the first culprit's
    tracking_uri: str | None = None
    experiment: str | None = None
    report: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The JSON result, with null for what isn't finite."""
        return {"format": 1, **strict_json(self)}
