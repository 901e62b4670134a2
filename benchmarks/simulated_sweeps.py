"""Simulated sweeps whose culprits are known. Effects are in seed deviations."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from orchestrator.records.runs import Curve, Run, Table

LOSS, DEVIATION = 0.5, 0.025
SPIKE = 1.0  # the mean height

Configuration = dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Scenario:
    name: str
    culprits: tuple[str, ...] = ()
    levels: dict[str, int] = field(default_factory=lambda: {"a": 2, "b": 2, "c": 2})
    effect: Callable[[Configuration], float] = lambda at: 0.0
    slowdown: Callable[[Configuration], float] = lambda at: 1.0
    reshuffling: str = "abc"  # axes that draw the noise anew; along the others, runs are copies
    shared: float = 0.0  # the part of the noise's variance that a seed keeps on every level
    skewed: bool = False
    stuck: float = 0.0  # the chance that a run fails to learn
    crashes: Callable[[Configuration], float] = lambda at: 0.0
    spikes: Callable[[Configuration], float] = lambda at: 0.0  # how many a run has, on average
    spread: Callable[[Configuration], float] = lambda at: 1.0  # of the seeds
    stops: Callable[[Configuration, float], float] = lambda at, luck: 1.0  # the part of the steps that a run logs
    interval: Callable[[Configuration], int] = lambda at: 1  # between logged steps
    steps: int = 30
    missing: float = 0.0
    sample: int | None = None
    extra_metrics: int = 0
    seeds: int = 5
    central: bool = False  # the slow methods run on these rows alone
    promised: bool = True  # False for a row that shows a limit

    def sweep(self, number: int, seeds: int | None = None) -> Table:
        """The same `number` gives the same runs, and more seeds only add to them."""
        key = [zlib.crc32(self.name.encode()), number]
        grid = [dict(zip(self.levels, at, strict=True)) for at in product(*map(range, self.levels.values()))]
        if self.sample:
            grid = [grid[index] for index in sorted(np.random.default_rng(key).permutation(len(grid))[: self.sample])]
        runs = [run for seed in range(seeds or self.seeds) for run in self._runs(grid, seed, [*key, seed + 1])]
        return Table(tuple(runs), tuple(self.levels))

    def _runs(self, grid: list[Configuration], seed: int, key: list[int]) -> list[Run]:
        random = np.random.default_rng(key)
        common = random.normal()
        draws: dict[tuple[int, ...], tuple[float, dict[str, np.ndarray]]] = {}
        runs, steps = [], np.arange(self.steps)
        for at in grid:
            stream = tuple(at[axis] for axis in self.reshuffling if axis in at)
            if stream not in draws:
                draws[stream] = random.random(), self._noise(random, common)
            luck, noise = draws[stream]
            if random.random() < self.missing:
                continue
            curves = {name: Curve(steps[-len(values) :], LOSS + DEVIATION * values) for name, values in noise.items()}
            learning = np.exp(-steps / (2 * self.slowdown(at))) if luck >= self.stuck else 0.5
            offset = (self.spread(at) - 1) * noise["loss"][-self.steps // 5 :].mean() + self.effect(at)
            losses = curves["loss"].values + learning + DEVIATION * offset + self._spikes(at, [*key, *stream])
            logged = slice(self.interval(at) - 1, round(self.stops(at, luck) * self.steps), self.interval(at))
            curves["loss"] = Curve(steps[logged], losses[logged])
            failure = "crash" if luck < self.crashes(at) else None
            axes = {axis: str(level) for axis, level in at.items()}
            runs.append(Run(id=f"{axes}{seed}", axes=axes, seed=str(seed), curves=curves, failure=failure))
        return runs

    def _spikes(self, at: Configuration, key: list[int]) -> np.ndarray | float:
        """They fall before the last fifth, so that the final value doesn't show them."""
        if not self.spikes(at):
            return 0.0
        random, heights = np.random.default_rng([*key, 1]), np.zeros(self.steps)
        places = random.integers(self.steps // 10, self.steps * 4 // 5, random.poisson(self.spikes(at)))
        heights[places] = SPIKE * random.uniform(0.5, 1.5, len(places))
        return heights

    def _noise(self, random: np.random.Generator, common: float) -> dict[str, np.ndarray]:
        offset = np.sqrt(self.shared) * common + np.sqrt(1 - self.shared) * random.normal()
        if self.skewed:
            offset = (np.exp(offset) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1))
        jitter = random.normal(size=self.steps)
        jitter -= jitter[-self.steps // 5 :].mean()  # so that the final value's deviation is exactly one
        extras = {f"score_{index}": random.normal(size=1) for index in range(self.extra_metrics)}
        return {"loss": offset + jitter, **extras}


_ONE_AXIS = {"a": 2}
_SIX_AXES = dict.fromkeys("abcdef", 2)

NO_EFFECT = (
    Scenario(name="One axis that reshuffles the noise", levels={"a": 2}),
    Scenario(name="Three axes that reshuffle the noise", central=True),
    Scenario(name="One reshuffles, two are inert", central=True, reshuffling="a"),
    Scenario(name="Seeds keep 80% of their noise", shared=0.8),
    Scenario(name="A steady shift of 0.3", central=True, reshuffling="", effect=lambda at: 0.3 * at["a"]),
    Scenario(name="Skewed noise", central=True, reshuffling="ab", skewed=True),
    Scenario(name="One run in ten fails to learn", central=True, reshuffling="ab", stuck=0.1),
    Scenario(name="One run in five crashes", reshuffling="a", crashes=lambda at: 0.2),
    Scenario(name="15% of cells missing", central=True, reshuffling="ab", missing=0.15),
    Scenario(name="Axes of 4 and 3 levels", levels={"a": 4, "b": 3}, reshuffling="a"),
    Scenario(name="Ten metrics", levels={"a": 2}, extra_metrics=9),
    Scenario(name="16 of 64 configurations", levels=_SIX_AXES, sample=16),
    Scenario(name="3 seeds", reshuffling="a", seeds=3),
    Scenario(name="Three spikes a run on both sides", levels=_ONE_AXIS, steps=300, spikes=lambda at: 3),
    Scenario(name="A spike in every other run", levels=_ONE_AXIS, steps=300, spikes=lambda at: 0.7),
    Scenario(name="The same spread, 20 seeds", levels=_ONE_AXIS, seeds=20),
    Scenario(name="The same skewed spread, 10 seeds", levels=_ONE_AXIS, seeds=10, skewed=True),
    Scenario(name="Runs stop anywhere after a third", levels=_ONE_AXIS, stops=lambda at, luck: (1 + 2 * luck) / 3),
    Scenario(name="One run in five stops early", levels=_ONE_AXIS, stops=lambda at, luck: 0.2 if luck < 0.2 else 1),
    Scenario(name="One run in five fails to learn, 20 seeds", levels=_ONE_AXIS, seeds=20, stuck=0.2),
    Scenario(
        name="Logged every 10 and every 50 steps",
        levels=_ONE_AXIS,
        steps=1000,
        slowdown=lambda at: 150,
        interval=lambda at: 10 + 40 * at["a"],
    ),
)
EFFECTS = (
    Scenario(
        name="Effect of 3, two inert axes",
        central=True,
        culprits=("a",),
        reshuffling="a",
        effect=lambda at: 3 * at["a"],
    ),
    Scenario(name="Effect of 3, two axes that reshuffle", culprits=("a",), effect=lambda at: 3 * at["a"]),
    Scenario(name="Effect of 3, 15% missing", culprits=("a",), missing=0.15, effect=lambda at: 3 * at["a"]),
    Scenario(name="Effect of 3, skewed noise", culprits=("a",), skewed=True, effect=lambda at: 3 * at["a"]),
    Scenario(
        name="Effect of 3 on one of 4 levels",
        culprits=("a",),
        levels={"a": 4, "b": 2},
        effect=lambda at: 3 * (at["a"] == 2),
    ),
    Scenario(
        name="Effect of 3, 16 of 64 configurations",
        culprits=("a",),
        levels=_SIX_AXES,
        sample=16,
        effect=lambda at: 3 * at["a"],
    ),
    Scenario(
        name="Pair at 5, one inert axis",
        central=True,
        culprits=("a", "b"),
        reshuffling="ab",
        effect=lambda at: 5 * at["a"] * at["b"],
    ),
    Scenario(name="Pair at 5, one axis that reshuffles", culprits=("a", "b"), effect=lambda at: 5 * at["a"] * at["b"]),
    Scenario(
        name="Pair at 5, 16 of 64 configurations",
        culprits=("a", "b"),
        levels=_SIX_AXES,
        sample=16,
        effect=lambda at: 5 * at["a"] * at["b"],
    ),
    Scenario(
        name="Twice as slow to the same end",
        promised=False,
        culprits=("a",),
        reshuffling="a",
        slowdown=lambda at: 1 + at["a"],
    ),
    Scenario(name="Effect of 6, 3 seeds", culprits=("a",), reshuffling="a", seeds=3, effect=lambda at: 6 * at["a"]),
    Scenario(name="One level always crashes, 3 seeds", culprits=("a",), seeds=3, crashes=lambda at: at["a"]),
    Scenario(
        name="Four spikes a run on one side",
        culprits=("a",),
        levels=_ONE_AXIS,
        steps=300,
        spikes=lambda at: 4 * at["a"],
    ),
    Scenario(
        name="Ten times the spread, 10 seeds",
        promised=False,
        culprits=("a",),
        levels=_ONE_AXIS,
        seeds=10,
        spread=lambda at: 1 + 9 * at["a"],
    ),
    Scenario(
        name="Five times the spread, 20 seeds",
        promised=False,
        culprits=("a",),
        levels=_ONE_AXIS,
        seeds=20,
        spread=lambda at: 1 + 4 * at["a"],
    ),
    Scenario(
        name="One side stops at a fifth",
        culprits=("a",),
        levels=_ONE_AXIS,
        stops=lambda at, luck: 0.2 if at["a"] else 1,
    ),
    Scenario(
        name="Effect of 3, one run in five fails to learn, 10 seeds",
        culprits=("a",),
        levels=_ONE_AXIS,
        seeds=10,
        stuck=0.2,
        effect=lambda at: 3 * at["a"],
    ),
)
