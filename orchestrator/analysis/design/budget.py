"""Which runs a search starts with, and how many it takes. All of this is known before any has run."""

from collections.abc import Iterable, Sequence
from itertools import count, islice

from orchestrator.analysis.design.screening import FEWEST_BLOCKS, screen, screen_shape
from orchestrator.records.design import Combination

Wanted = list[tuple[Combination, int]]  # runs, by combination and seed

_FIRST_LOOK = 3


def looks_for(seeds: int) -> tuple[int, ...]:
    usual = max(seeds, FEWEST_BLOCKS)
    return _FIRST_LOOK, usual, 2 * usual


def usual_runs(grid: Sequence[Combination], seeds: int, repeats: int = 1) -> int:
    """The screen and one confirmation, which is what one culprit or none takes."""
    blocks, size = screen_shape(grid, seeds)
    return blocks * size + 2 * looks_for(seeds)[1] * repeats


def is_worth_searching(grid: Sequence[Combination], seeds: int) -> bool:
    return len(grid) > 4 and usual_runs(grid, seeds) < len(grid) * seeds


def screen_runs(grid: Sequence[Combination], seeds: Sequence[int]) -> Wanted:
    """On the matrix's own seeds as far as they go, so that these are cells of the full grid."""
    blocks, size = screen_shape(grid, len(seeds))
    own = [*seeds, *unused_seeds(seeds, blocks - len(seeds))]
    return [(grid[place], seed) for seed, block in zip(own, screen(grid, blocks, size), strict=True) for place in block]


def unused_seeds(seeds: Iterable[int], amount: int) -> tuple[int, ...]:
    used = set(seeds)
    return tuple(islice((seed for seed in count() if seed not in used), amount))
