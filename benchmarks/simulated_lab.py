"""A lab with no processes: a function of the versions gives each run's loss, and seeded noise is added."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from orchestrator.analysis.bisect.lab import Landmark, PointRun
from orchestrator.records.bisection import Change, Outcome, Point, Trial, Unbuildable
from orchestrator.records.differences import Difference
from orchestrator.records.runs import Curve, Run

Versions = Mapping[str, int]
_POINTS = 20
_GLANCE = 0.004  # of a run


@dataclass(kw_only=True)
class SimulatedLab:
    """Releases are numbered from 0. The seed deviation is 1."""

    shift: Callable[[Versions, int], float]  # of the loss, by versions and seed; NaN is an outcome
    crash: Callable[[Versions], str] = lambda versions: ""
    stream: Callable[[Versions], object] = lambda versions: tuple(sorted(versions.items()))  # equal: the same noise
    first_steps: Callable[[Versions], object] | None = None  # what a glance sees
    # With an onset a run has a whole curve, on which the shift and the noise have their full size from there on.
    onset: float | None = None
    delay: Callable[[Versions], float] = lambda versions: 0  # a shift that fades before the last fifth
    late_shift: Callable[[Versions], float] = lambda versions: 0  # one that only the last fifth has
    mishap: tuple[float, float] = (0, 0)  # the chance that a run fails to learn, and the shift if it does
    metric: str = "loss"
    needs: Callable[[Versions], Versions] = lambda versions: {}  # the versions that those of others force
    newest_release: int = 0
    salt: int = 0
    slots: int = 1
    full_runs: int = 0
    glances: int = 0
    spent: float = 0  # in full runs' worth
    ran: set[Point] = field(default_factory=set)

    def move(self, base: Point, moves: Mapping[str, str | None], toward: Point) -> Point | Unbuildable:
        point = base.with_values(moves)
        forced = {
            name: str(version) for name, version in self.needs({n: int(v) for n, v in moves.items() if v}).items()
        }
        if any(moves.get(name, version) != version for name, version in forced.items()):
            return Unbuildable(point, "the versions conflict")
        return point.with_values(forced)

    def run(self, wanted: Sequence[tuple[Point, int]], part: float = 1.0) -> list[PointRun]:
        self.spent += part * len(wanted)
        if part == 1:
            self.full_runs += len(wanted)
            self.ran |= {point for point, _ in wanted}
        return [self._sample(versions_of(point), seed, part) for point, seed in wanted]

    def _sample(self, versions: Versions, seed: int, part: float) -> PointRun:
        if reason := self.crash(versions):
            return PointRun(Run(id="", axes={}, failure="crash"), reason)
        chance = random.Random(repr((self.salt, self.stream(versions), seed)))
        shift = self.shift(versions, seed) + chance.gauss(0, 1) + self.mishap[1] * (chance.random() < self.mishap[0])
        values = np.array([50 + shift])
        if self.onset is not None:
            done = np.arange(1, math.ceil(part * _POINTS) + 1) / _POINTS
            values = 10 + shift * np.minimum(done / self.onset, 1) ** 2 + self.late_shift(versions) * (done > 0.8)
            values += self.delay(versions) * np.maximum(1 - done / 0.8, 0)
        return PointRun(Run(id="", axes={}, curves={self.metric: Curve(np.arange(len(values)), values)}))

    def landmark(self, good: Point, bad: Point, seed: int) -> Landmark | None:
        if not self.first_steps or self.first_steps(versions_of(good)) == self.first_steps(versions_of(bad)):
            return None
        return Landmark(good, bad, seed, Difference(step=0, stage="data", where="input", kind="material"), early=True)

    def glance(self, points: Sequence[Point], landmark: Landmark) -> list[Outcome]:
        assert self.first_steps
        self.glances += len(points)
        self.spent += _GLANCE * len(points)
        sides: dict[object, Outcome] = {
            self.first_steps(versions_of(landmark.good)): "good",
            self.first_steps(versions_of(landmark.bad)): "bad",
        }
        seen = [math.nan if self.crash(v) else self.first_steps(v) for v in map(versions_of, points)]
        return [sides.get(sight, "unclear") for sight in seen]

    def between(self, change: Change, base: Point) -> list[str]:
        good, bad = int(change.good or 0), int(change.bad or 0)
        step = 1 if bad > good else -1
        return [str(release) for release in range(good + step, bad, step)]

    def inside(self, change: Change) -> list[str]:
        return []

    def newest(self, change: Change, base: Point) -> list[str]:
        later = max(int(change.good or 0), int(change.bad or 0))
        return [str(release) for release in range(max(later, self.newest_release), later - 1, -1)]

    def tried(self, trial: Trial) -> None:
        pass

    def closing(self, suspects: Sequence[Change], between: int) -> None:
        pass


def versions_of(point: Point) -> dict[str, int]:
    return {name: int(value) for name, value in point.items}


def all_at(release: int, packages: int) -> Point:
    return Point.of({package(number): str(release) for number in range(packages)})


def package(number: int) -> str:
    return f"pkg.p{number:02}"
