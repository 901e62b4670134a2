"""How often a nightly comparison cries wolf, and how often it misses, in seeded simulations.

Every night draws its seeds afresh, as after a release that changes the random numbers. That is the hard case: a night
on which they stay as they were repeats the baseline's numbers.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from orchestrator.analysis.nightly.extra_seeds import SEEDS, look_again
from orchestrator.analysis.nightly.regression import Rules, judge_night
from orchestrator.records.nights import Configuration, SeedResult

Values = NDArray[np.float64]
Shape = tuple[int, ...]  # configurations, seeds, metrics
METRICS = ("loss", "val_loss", "test_loss", "error", "nll")


def normal(random: Generator, shape: Shape) -> Values:
    return random.normal(size=shape)


def skewed(random: Generator, shape: Shape) -> Values:
    return random.lognormal(size=shape) / np.sqrt(np.e * (np.e - 1))


def heavy_tailed(random: Generator, shape: Shape) -> Values:
    return random.standard_t(3, size=shape) / np.sqrt(3)


def odd_seed(random: Generator, shape: Shape) -> Values:
    return (random.normal(size=shape) + 30 * (random.random(shape) < 0.1)) / np.sqrt(82)


def lucky_seed(random: Generator, shape: Shape) -> Values:
    return -odd_seed(random, shape)


def coarse(random: Generator, shape: Shape) -> Values:
    return np.round(random.normal(size=shape) / 2) * 2 / 1.14


def shared_seeds(random: Generator, shape: Shape) -> Values:
    return np.sqrt(0.9) * random.normal(size=(1, *shape[1:])) + np.sqrt(0.1) * random.normal(size=shape)


def copies(random: Generator, shape: Shape) -> Values:
    return np.broadcast_to(random.normal(size=(1, *shape[1:])), shape)


@dataclass(frozen=True)
class Scenario:
    name: str
    noise: Callable[[Generator, Shape], Values] = normal  # with a deviation of 1
    configurations: int = 20
    seeds: int = 5
    metrics: int = 1
    widest: float = 1.0  # the noisiest configuration's deviation over the quietest's

    def draw(self, random: Generator, shift: float = 0.0) -> Values:
        """All that one night could run, with one configuration's first metric worse by `shift` seed deviations."""
        noise = self.noise(random, (self.configurations, SEEDS, self.metrics)).copy()
        noise[random.integers(self.configurations), :, 0] += shift
        return 1 + 0.01 * noise * np.geomspace(1, self.widest, self.configurations)[:, None, None]

    def judge(self, before: Values, after: Values) -> str:
        def more_seeds(chosen: Sequence[Configuration]) -> list[Configuration]:
            return [_configuration(after, int(each.axes["n"]), SEEDS) for each in chosen]

        numbers = range(self.configurations)
        baseline, tonight = ([_configuration(side, n, self.seeds) for n in numbers] for side in (before, after))
        return look_again(judge_night(baseline, tonight, Rules()), baseline, tonight, more_seeds)[0].status


def _configuration(values: Values, number: int, seeds: int) -> Configuration:
    rows = enumerate(values[number, :seeds].tolist())
    samples = tuple(SeedResult(seed=seed, values=dict(zip(METRICS, row, strict=False))) for seed, row in rows)
    return Configuration(axes={"n": str(number)}, samples=samples)


SCENARIOS = (
    Scenario("Normal noise"),
    Scenario("3 metrics", metrics=3),
    Scenario("Skewed (log-normal)", skewed),
    Scenario("Heavy tails (t, 3 degrees)", heavy_tailed),
    Scenario("1 seed in 10 fails to learn", odd_seed),
    Scenario("Only 1 seed in 10 learns", lucky_seed),
    Scenario("A coarse metric, with ties", coarse),
    Scenario("Configurations share 90% of their noise", shared_seeds),
    Scenario("Configurations are exact copies", copies),
    Scenario("Noise differs 3-fold between configurations", widest=3),
    Scenario("Noise differs 100-fold", widest=100),
    Scenario("1 configuration", configurations=1),
    Scenario("3 seeds", seeds=3),
    Scenario("10 seeds", seeds=10),
)


def statuses(scenario: Scenario, nights: int, shift: float = 0.0) -> list[str]:
    """Each night has a baseline of its own."""
    random = np.random.default_rng(20)
    return [scenario.judge(scenario.draw(random), scenario.draw(random, shift)) for _ in range(nights)]


def false_alarms(scenario: Scenario, nights: int) -> float:
    """`improved` counts as an alarm too."""
    return 1 - statuses(scenario, nights).count("ok") / nights


def caught(scenario: Scenario, nights: int, shift: float) -> float:
    return statuses(scenario, nights, shift).count("regressed") / nights


def false_alarms_by_baseline(baselines: int, nights: int) -> Values:
    """A baseline that was a lucky draw stays one, so its rate matters as well as the average."""
    random, scenario = np.random.default_rng(21), SCENARIOS[0]
    drawn = [scenario.draw(random) for _ in range(baselines)]
    alarms = [[scenario.judge(each, scenario.draw(random)) != "ok" for _ in range(nights)] for each in drawn]
    return np.mean(alarms, axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=2000, help="harmless nights a row; a fifth as many are shifted")
    nights = parser.parse_args().nights
    print("| 20 configurations, 5 seeds, 1 metric, unless stated | False alarms | 5 deviations caught | 3 caught |")
    print("|---|---|---|---|")
    for scenario in SCENARIOS:
        found = " | ".join(f"{caught(scenario, nights // 5, shift):.1%}" for shift in (5, 3))
        print(f"| {scenario.name} | {false_alarms(scenario, nights):.2%} | {found} |", flush=True)
    rates = false_alarms_by_baseline(100, nights // 25)
    print(
        f"\nOf 100 baselines, each kept for {nights // 25} harmless nights, the median raised an alarm on "
        f"{np.median(rates):.1%} of them and the worst on {rates.max():.1%}."
    )


if __name__ == "__main__":
    main()
