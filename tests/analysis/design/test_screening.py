import random
from collections import Counter
from itertools import combinations

import pytest

from benchmarks.simulated_grids import SEEDS, World
from orchestrator.analysis.design.budget import is_worth_searching, screen_runs, usual_runs
from orchestrator.analysis.design.coverage import never_together


def pairs_in(grid):
    return {pair for at in grid for pair in combinations(at.items(), 2)}


def test_each_seed_of_the_screen_has_every_value_equally_often():
    runs = screen_runs(World().grid, SEEDS)
    assert len(runs) == 20 and usual_runs(World().grid, 5) == 30
    assert set(Counter((seed, *value) for at, seed in runs for value in at.items()).values()) == {2}


def test_no_two_axes_of_the_screen_go_together():
    runs = screen_runs(World().grid, SEEDS)
    met = Counter(pair for at, _ in runs for pair in combinations(at.items(), 2))
    assert len(met) == 60 and set(met.values()) <= {4, 5, 6}


@pytest.mark.parametrize("number", range(12))
def test_any_two_values_meet_whatever_is_excluded_or_included(number):
    draw = random.Random(number)
    whole = World(levels=tuple(draw.choice([2, 2, 3, 5]) for _ in range(draw.randint(3, 5)))).grid
    grid = [at for at in whole if draw.random() < 0.6] + [{"a": "included", "z": "1"}]
    runs = screen_runs(grid, (7, 3))
    assert all(at in grid for at, _ in runs) and runs[0][1] == 7
    assert pairs_in(at for at, _ in runs) == pairs_in(grid)
    assert len({(*at.items(), seed) for at, seed in runs}) == len(runs)
    assert runs == screen_runs(grid, (7, 3))


@pytest.mark.parametrize(
    ("levels", "seeds", "worth"), [((2, 2), 50, False), ((2, 2, 2), 3, False), ((30,), 5, False), ((2, 2, 2), 5, True)]
)
def test_a_grid_no_larger_than_a_search_is_run_whole(levels, seeds, worth):
    assert is_worth_searching(World(levels=levels).grid, seeds) is worth


def test_the_fewest_values_that_never_met_are_listed():
    grid = World(levels=(2, 2, 2)).grid
    assert never_together(grid, grid) == []
    assert never_together(grid, grid[:4]) == [{"a": "1"}]
    assert never_together(grid, grid[:6]) == [{"a": "1", "b": "1"}]
    assert never_together(grid, grid[:7]) == [{"a": "1", "b": "1", "c": "1"}]
