"""What the search needs of the world: points to try, and a lab that runs them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from orchestrator.records.bisection import Change, Outcome, Trial
from orchestrator.records.differences import Difference
from orchestrator.records.runs import Run

# What is left of an environment besides its versions. Points may differ in it, but no search can move it.
ORIGIN = "environment"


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


@dataclass(frozen=True)
class PointRun:
    """One full run."""

    run: Run
    reason: str = ""  # why it failed


@dataclass(frozen=True)
class Landmark:
    """The first difference between two points, at one seed."""

    good: Point
    bad: Point
    seed: int
    difference: Difference
    early: bool  # a run that stops there costs much less than a full one


class Stuck(Exception):
    """The search can go no further. The text says why, as a sentence."""


class Lab(Protocol):
    """Seeds are counted from 0, whichever seeds they stand for. A lab that is out of time raises `Stuck`."""

    @property
    def slots(self) -> int:
        """How many runs can go at once."""

    def move(self, base: Point, moves: Mapping[str, str | None], toward: Point) -> Point | Unbuildable:
        """`base` with `moves` made, and with what must move along taken from `toward` where that fits."""

    def run(self, wanted: Sequence[tuple[Point, int]]) -> list[PointRun]:
        """A full run for each point and seed."""

    def landmark(self, good: Point, bad: Point, seed: int) -> Landmark | None:
        """None where the runs don't differ, or can't be watched."""

    def glance(self, points: Sequence[Point], landmark: Landmark) -> list[Outcome]:
        """The side that each point takes at the landmark; unclear for neither."""

    def between(self, change: Change, base: Point) -> list[str]:
        """The releases or commits strictly between a change's two values, from the good one on."""

    def inside(self, change: Change) -> list[str]:
        """Where a merge lies between two neighbours: the merged branch from its fork on, ordered from good to bad."""

    def newest(self, change: Change, base: Point) -> list[str]:
        """The releases from the newest back to the later of a change's two values."""

    def tried(self, trial: Trial) -> None:
        """Hears of each trial when it has been judged."""

    def closing(self, suspects: Sequence[Change], between: int) -> None:
        """Hears of what is still suspect, and of how many releases or commits lie in its range."""
