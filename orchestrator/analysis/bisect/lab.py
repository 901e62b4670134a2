"""What the search needs of the world: points to try, and a lab that runs them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from orchestrator.records.bisection import Change, Outcome, Point, Trial, Unbuildable
from orchestrator.records.differences import Difference
from orchestrator.records.notes import Note
from orchestrator.records.runs import Run


@dataclass(frozen=True)
class PointRun:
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
    """The search can go no further."""

    def __init__(self, code: str, /, **fields: object) -> None:
        self.reason = Note(code, **fields)


class Lab(Protocol):
    """Seeds are counted from 0, whichever seeds they stand for. A lab that is out of time raises `Stuck`."""

    @property
    def slots(self) -> int:
        """How many runs can go at once."""

    def move(self, base: Point, moves: Mapping[str, str | None], toward: Point) -> Point | Unbuildable:
        """`base` with `moves` made, and with what must move along taken from `toward` where that fits."""

    def run(self, wanted: Sequence[tuple[Point, int]], part: float = 1.0) -> list[PointRun]:
        """A run for each point and seed, stopped after that part of a full run's steps."""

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
