"""`design: auto` on simulated sweeps, beside the full grid and, on its own budget, a factorial and Optuna's fANOVA."""

import argparse
import math
import random
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations, count, islice
from statistics import fmean

import numpy as np
from scipy import special

from benchmarks.calibration import TREES
from benchmarks.simulated_grids import AXES, DEVIATION, LOSS, SEEDS, World, searched
from orchestrator.analysis.design.budget import screen_runs
from orchestrator.analysis.design.review import Review
from orchestrator.analysis.metrics import BY_NAME, final_value
from orchestrator.analysis.verdict.assessment import assess
from orchestrator.analysis.verdict.contrasts import indicators, orthonormal
from orchestrator.analysis.verdict.layout import Layout, numbered
from orchestrator.analysis.verdict.measures import Measure
from orchestrator.analysis.verdict.terms import ALPHA
from orchestrator.records.design import Combination

EFFECT = 3.0
NONE = "No culprit"
# Each gives the effect from whether a run has the faulty value of two axes, and says how many of the two take part.
KINDS: dict[str, tuple[Callable[[bool, bool], float], int, dict[str, float]]] = {
    NONE: (lambda one, other: 0, 0, {}),
    "One axis": (lambda one, other: one, 1, {}),
    "One axis, in the last third": (lambda one, other: one, 1, {"onset": 2 / 3}),
    "One axis, grown from rounding": (lambda one, other: one, 1, {"creeping": True}),
    "Two axes of opposite effect": (lambda one, other: one - other, 2, {}),
    "Either of two axes, but not both": (lambda one, other: one != other, 2, {}),
    "Only two axes together": (lambda one, other: one and other, 2, {}),
}
_DRAWN_KINDS = [NONE, NONE, NONE, "One axis", *list(KINDS)[1:]]
_DRAWN_AXES = [*range(3, 9)] * 6 + [9, 10, 11, 12]  # the largest grids take seconds to judge
_WEIGHT_OF_FINAL = 0.86  # as `judge` gives it


def world(number: int) -> tuple[str, World]:
    draw = random.Random(number)
    kind, width = _DRAWN_KINDS[number % len(_DRAWN_KINDS)], draw.choice(_DRAWN_AXES)
    many = draw.choice([(), (), (3,), (4, 3)][: 4 if width < 8 else 3 if width < 11 else 1])
    levels, axes = (*many, *[2] * (width - len(many))), AXES[:width]
    faulty = [(axes[at], str(draw.randrange(1, levels[at]))) for at in draw.sample(range(width), 2)]
    rule, taking_part, timing = KINDS[kind]
    culprits = tuple(sorted(axis for axis, _ in faulty[:taking_part]))
    copies = "".join(axis for axis in axes if axis not in culprits and draw.random() < 0.5)
    noise = draw.choice([{}, {}, {"shared": 0.8}, {"inert": copies}])

    def effect(at: Combination) -> float:
        return EFFECT * rule(*(at[axis] == value for axis, value in faulty))

    return kind, replace(World(levels=levels, number=number, culprits=culprits, effect=effect), **timing, **noise)


def by_search(world: World) -> tuple[set[str], int, int]:
    """Whom it blames, and its runs and rounds."""
    sweeper, log = searched(world)
    return set(Review(sweeper.table, log, world.grid, None, BY_NAME).blamed), len(sweeper.runs), len(sweeper.rounds)


@cache
def _whole(levels: tuple[int, ...]) -> tuple[list[Combination], Layout]:
    blank = World(levels=levels)
    runs = np.arange(len(blank.grid) * len(SEEDS))
    seed, configuration = np.divmod(runs, len(blank.grid))
    return blank.grid, Layout((), blank.axes, tuple(tuple(at.values()) for at in blank.grid), configuration, seed, ())


def by_full_grid(world: World) -> set[str]:
    """orch's own test of the final loss. Millions of whole curves would take hours."""
    grid, layout = _whole(world.levels)
    effects = np.array([world.effect(at) for at in grid])
    finals = LOSS + DEVIATION * np.concatenate([effects + world.offsets(seed).ravel() for seed in SEEDS])
    return set(assess(layout, Measure("loss", "final", finals, _WEIGHT_OF_FINAL)).suspects)


@cache
def _fraction(levels: tuple[int, ...]) -> list[Combination]:
    return [at for at, _ in screen_runs(_whole(levels)[0], SEEDS)]


def _folded(world: World) -> Iterator[Combination]:
    """The search's own fraction, and then more like it, with some axes' values shifted."""
    draw, shifts = random.Random(0), [0] * len(world.levels)
    for _ in count():
        for at in _fraction(world.levels):
            values = zip(at.items(), shifts, world.levels, strict=True)
            yield {axis: str((int(value) + shift) % levels) for (axis, value), shift, levels in values}
        shifts = [draw.randrange(levels) for levels in world.levels]


def by_factorial(world: World, budget: int) -> set[str]:
    """A seed for each run, and forward selection among axes and pairs, by F tests that share orch's allowance."""
    runs = list(islice(_folded(world), budget))
    losses = np.array([final_value(world.run(at, seed).curves["loss"]) for seed, at in enumerate(runs)])
    terms = [*combinations(world.axes, 1), *combinations(world.axes, 2)]
    columns = {term: indicators(numbered(tuple(at[axis] for axis in term) for at in runs)) for term in terms}
    burden = sum(1 / len(term) for term in terms)

    @cache
    def fit(model: frozenset[tuple[str, ...]]) -> tuple[float, int]:
        basis = orthonormal(np.hstack([np.ones((budget, 1)), *(columns[term] for term in model)]))
        return float(((losses - basis @ (basis.T @ losses)) ** 2).sum()), basis.shape[1]

    def corrected_p(model: frozenset[tuple[str, ...]], term: tuple[str, ...]) -> float:
        (before, few), (after, many) = fit(model), fit(model | {term})
        if not few < many < budget:
            return math.inf
        return (
            float(special.betainc((budget - many) / 2, (many - few) / 2, min(after / before, 1))) * burden * len(term)
        )

    model: frozenset[tuple[str, ...]] = frozenset()
    while corrected_p(model, best := min(terms, key=lambda term: corrected_p(model, term))) <= ALPHA:
        # One axis of a pair may be all that there is to it.
        enough = [(axis,) for axis in best if len(best) == 2 and corrected_p(model | {(axis,)}, best) > ALPHA]
        model |= {min(enough, key=lambda term: corrected_p(model, term), default=best)}
    return {axis for term in model for axis in term}


def by_fanova(world: World, budget: int) -> set[str]:
    """Random cells of the grid. fANOVA gives no verdict, so an axis counts if it outranks the seed."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    draw, study = random.Random(world.number), optuna.create_study()
    choices = {axis: list(map(str, range(levels))) for axis, levels in zip(world.axes, world.levels, strict=True)}
    choices["seed"] = list(map(str, SEEDS))
    distributions = {name: optuna.distributions.CategoricalDistribution(values) for name, values in choices.items()}
    for _ in range(budget):
        at, seed = {axis: draw.choice(choices[axis]) for axis in world.axes}, draw.choice(SEEDS)
        loss = final_value(world.run(at, seed).curves["loss"])
        trial = optuna.trial.create_trial(params=at | {"seed": str(seed)}, distributions=distributions, value=loss)
        study.add_trial(trial)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=TREES, seed=world.number)
        importances = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {name for name, importance in importances.items() if importance > importances["seed"]}


PEERS: dict[str, Callable[[World, int], set[str]]] = {
    "grid": lambda world, budget: by_full_grid(world),
    "factorial": by_factorial,
    "fANOVA": by_fanova,
}


def main(words: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=1000)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    options = parser.parse_args(words)
    rows = defaultdict(list)
    # Grids of one shape share their contrasts, which are cached.
    for kind, each in sorted(map(world, range(options.sweeps)), key=lambda drawn: drawn[1].levels):
        blamed, runs, rounds = by_search(each)
        named = [blamed, *(PEERS[peer](each, runs) for peer in options.peers)]
        scores = [bool(own) if kind == NONE else own == set(each.culprits) for own in named]
        for row in (kind, *(["Any culprit"] if each.culprits else [])):
            rows[row].append([*scores, runs, rounds, math.prod(each.levels) * len(SEEDS)])
    print("False alarms with no culprit; otherwise, how often exactly the culprits are named.\n")
    print(f"| | sweeps | auto | {' | '.join(options.peers)} | runs | rounds | runs of the grid |")
    print(f"|---|{'--:|' * (len(options.peers) + 5)}")
    for kind in (*KINDS, "Any culprit"):
        *rates, runs, rounds, grid = map(fmean, zip(*rows[kind], strict=True))
        shown = " | ".join(f"{rate:.1%}" for rate in rates)
        print(f"| {kind} | {len(rows[kind])} | {shown} | {runs:.0f} | {rounds:.1f} | {grid:,.0f} |")


if __name__ == "__main__":
    import sys

    main(sys.argv[1:])
