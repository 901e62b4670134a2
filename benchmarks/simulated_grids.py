"""Simulated grids of many axes, whose runs are made only when they are asked for. Effects are in seed deviations."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import product

import numpy as np

from orchestrator.analysis.design.budget import Wanted, screen_runs
from orchestrator.analysis.design.search import search
from orchestrator.analysis.metrics import BY_NAME, MetricRules
from orchestrator.records.design import Combination, DesignLog
from orchestrator.records.runs import Curve, Run, Table

LOSS, DEVIATION = 0.5, 0.025
STEPS = np.arange(30)
SEEDS = (0, 1, 2, 3, 4)
AXES = "abcdefghijkl"

_screens: dict[object, Wanted] = {}


@cache
def _grid(levels: tuple[int, ...], allowed: Callable[[Combination], bool] | None) -> list[Combination]:
    values = product(*([str(level) for level in range(count)] for count in levels))
    return list(filter(allowed, (dict(zip(AXES, each, strict=False)) for each in values)))


@dataclass(frozen=True, kw_only=True)
class World:
    """A training script and its axes."""

    levels: tuple[int, ...] = (2,) * 6
    number: int = 0
    culprits: tuple[str, ...] = ()
    effect: Callable[[Combination], float] = lambda at: 0.0
    onset: float = 0.0  # the part of the run that goes by before the effect starts
    creeping: bool = False  # it starts at the size of rounding, and grows step by step
    inert: str = ""  # axes along which runs are copies; the others draw the noise anew
    shared: float = 0.0  # the part of the noise's variance that a seed keeps everywhere
    spread: Callable[[Combination], float] = lambda at: 1.0
    stuck: float = 0.0  # the chance that a run fails to learn
    failure: Callable[[Combination, float], str | None] = lambda at, luck: None
    allowed: Callable[[Combination], bool] | None = None

    @cached_property
    def axes(self) -> tuple[str, ...]:
        return tuple(AXES[: len(self.levels)])

    @property
    def grid(self) -> list[Combination]:
        return _grid(self.levels, self.allowed)

    def offsets(self, seed: int) -> np.ndarray:
        """The noise in each combination's final loss."""
        random = np.random.default_rng([self.number, seed])
        shape = [1 if axis in self.inert else count for axis, count in zip(self.axes, self.levels, strict=True)]
        own = np.sqrt(self.shared) * random.normal() + np.sqrt(1 - self.shared) * random.normal(size=shape)
        return np.broadcast_to(own, self.levels)

    def run(self, at: Combination, seed: int) -> Run:
        stream = "".join(value for axis, value in at.items() if axis not in self.inert)
        random = np.random.default_rng([self.number, seed, zlib.crc32(stream.encode())])
        jitter, luck = random.normal(size=len(STEPS)), random.random()
        tail = len(STEPS) // 5
        jitter -= jitter[-tail:].mean()  # so that the final value's deviation is exactly one
        course = 10.0 ** np.minimum(0, (STEPS - len(STEPS) + tail) / 4) if self.creeping else 1.0
        effect = self.effect(at) * course * (self.onset * len(STEPS) <= STEPS)
        offset = self.offsets(seed)[tuple(map(int, at.values()))] * self.spread(at)
        losses = LOSS + (np.exp(-STEPS / 2) if luck >= self.stuck else 0.5) + DEVIATION * (offset + jitter + effect)
        curves = {"loss": Curve(STEPS, losses)}
        return Run(id=f"{at}{seed}", axes=at, seed=str(seed), curves=curves, failure=self.failure(at, luck))


@dataclass
class SimulatedSweeper:
    world: World
    runs: dict[object, Run] = field(default_factory=dict)
    rounds: list[int] = field(default_factory=list)  # how many runs each had

    def run(self, log: DesignLog, wanted: Wanted) -> Table:
        new = {key: (at, seed) for at, seed in wanted if (key := (*at.values(), seed)) not in self.runs}
        self.runs |= {key: self.world.run(*each) for key, each in new.items()}
        self.rounds.append(len(new))
        return self.table

    @property
    def table(self) -> Table:
        return Table(tuple(self.runs.values()), self.world.axes, whole=True)


def searched(
    world: World, seeds: Sequence[int] = SEEDS, rules: MetricRules = BY_NAME
) -> tuple[SimulatedSweeper, DesignLog]:
    if (key := (world.levels, world.allowed, tuple(seeds))) not in _screens:
        _screens[key] = screen_runs(world.grid, seeds)
    sweeper = SimulatedSweeper(world)
    return sweeper, search(sweeper, world.grid, seeds, _screens[key], rules)
