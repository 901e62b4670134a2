"""The screen: a fractional factorial with one block of runs for each seed. Nothing here looks at an outcome.

Regular fractions exist only for whole grids of equal axes, and tie pairs of axes to each other. So the runs are chosen
to minimise generalised aberration (Xu and Wu, 2001), which is a sum over every two runs of how alike they are.
"""

import math
import random
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from orchestrator.analysis.verdict.contrasts import MOST_PAIR_CELLS
from orchestrator.analysis.verdict.layout import UNSET, Array, numbered
from orchestrator.records.design import Combination

FEWEST_BLOCKS = 5
_DECAY = 0.25  # how much less it matters to keep three axes apart than two, and four than three
_WITHIN_BLOCK = 2.0  # the weight of each axis's balance within a seed
_MOST_CANDIDATES = 2048
_LARGEST_POLISHED = 8  # runs in a block
_STARTS = 4


def axes_of(grid: Sequence[Combination]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(axis for combination in grid for axis in combination))


def coded(grid: Sequence[Combination], axes: Sequence[str]) -> Array:
    """A row for each combination, with the number of its value on each axis."""
    columns = [numbered(combination.get(axis, UNSET) for combination in grid) for axis in axes]
    return np.array(columns, dtype=np.intp).reshape(len(axes), len(grid)).T


def screen_shape(grid: Sequence[Combination], seeds: int) -> tuple[int, int]:
    """How many blocks, and how many runs in each."""
    levels = sorted((coded(grid, axes_of(grid)).max(axis=0) + 1).tolist(), reverse=True) or [1]
    size = min(6 if levels[0] == 3 else max(4, levels[0]), len(grid))
    for_each_effect = 3 * sum(count - 1 for count in levels) + 2
    for_each_pair = 2 * min(math.prod(levels[:2]), MOST_PAIR_CELLS)
    return max(FEWEST_BLOCKS, seeds, math.ceil(max(for_each_effect, for_each_pair) / size)), size


def screen(grid: Sequence[Combination], blocks: int, size: int) -> list[list[int]]:
    """Each block's places in the grid. Any two values that the grid has together meet in some run."""
    codes = coded(grid, axes_of(grid))
    levels = codes.max(axis=0) + 1
    draw = random.Random(0)
    places = {row.tobytes(): place for place, row in enumerate(codes)}
    designs = []
    for _ in range(_STARTS):
        pool = np.array(sorted(range(len(grid)), key=lambda _: draw.random())[:_MOST_CANDIDATES])
        rows = _greedy(codes[pool], levels, blocks, min(size, len(grid)))
        designs.append(_polished(rows, levels, places) if size <= _LARGEST_POLISHED else rows)
    best = min(designs, key=lambda rows: _aberration(rows, levels))
    chosen = [[places[row.tobytes()] for row in block] for block in best]
    for number, place in enumerate(_for_missing_pairs(codes, levels, [place for block in chosen for place in block])):
        chosen[number % blocks].append(place)
    return chosen


def _likeness(one: Array, other: Array, levels: Array) -> tuple[Array, Array]:
    """Of each row of `one` to each of `other`: what it costs to have both in the screen, and both in one block."""
    agreement = (one[:, None] == other[None]) * levels - 1.0
    overall = (1 + _DECAY * agreement).prod(axis=2)
    return overall, _WITHIN_BLOCK * _DECAY * agreement.sum(axis=2) + _DECAY * overall


def _aberration(rows: Array, levels: Array) -> float:
    flat = rows.reshape(-1, len(levels))
    within = sum(_likeness(block, block, levels)[1].sum() for block in rows)
    return round(float(_likeness(flat, flat, levels)[0].sum() + within), 6)


def _greedy(pool: Array, levels: Array, blocks: int, size: int) -> Array:
    rows, overall = [], np.zeros(len(pool))
    for _ in range(blocks):
        within = np.zeros(len(pool))
        for _ in range(size):
            # Rounded, so that ties fall the same way on every machine.
            pick = int(np.argmin((overall + within).round(6)))
            costs = _likeness(pool, pool[[pick]], levels)
            overall, within = overall + costs[0][:, 0], within + costs[1][:, 0]
            within[pick] = np.inf
            rows.append(pool[pick])
    return np.array(rows).reshape(blocks, size, len(levels))


def _polished(rows: Array, levels: Array, places: dict[bytes, int]) -> Array:
    """Swaps one axis's values between two runs of a block, which keeps its balance, for as long as that helps."""
    blocks, size, width = rows.shape
    flat = rows.reshape(-1, width).copy()
    block = np.repeat(np.arange(blocks), size)
    pairs = [(start + i, start + j) for start in range(0, len(flat), size) for i, j in combinations(range(size), 2)]
    improved = True
    while improved:
        improved = False
        for pair in pairs:
            own, rest = flat[list(pair)], np.delete(flat, pair, axis=0)
            mates = np.delete(block, pair) == block[pair[0]]
            options = np.where(np.eye(width + 1, width, -1, dtype=bool)[:, None], own[::-1], own)  # the first: no swap
            overall, within = _likeness(options.reshape(-1, width), rest, levels)
            costs = (overall + within * mates).reshape(width + 1, -1).sum(axis=1).round(6)
            for choice in np.argsort(costs, kind="stable"):
                if costs[choice] >= costs[0]:
                    break
                taken = {row.tobytes() for row in rest[mates]}
                if all(row.tobytes() in places and row.tobytes() not in taken for row in options[choice]):
                    flat[list(pair)], improved = options[choice], True
                    break
    return flat.reshape(rows.shape)


def _for_missing_pairs(codes: Array, levels: Array, chosen: Sequence[int]) -> list[int]:
    """`exclude` and `include` can leave two values so few combinations that a balanced screen has none."""
    groups = [*combinations(range(len(levels)), 1), *combinations(range(len(levels)), 2)]
    keys = [
        keys_of(codes, group) for group in groups if len(group) == 1 or levels[list(group)].prod() <= MOST_PAIR_CELLS
    ]
    added: list[int] = []
    while (missing := np.sum([~np.isin(key, key[[*chosen, *added]]) for key in keys], axis=0)).any():
        added.append(int(np.argmax(missing)))
    return added


def keys_of(codes: Array, columns: Sequence[int]) -> Array:
    """One number for each row's values in these columns."""
    own = codes[:, list(columns)]
    return np.asarray(np.ravel_multi_index(tuple(own.T), tuple(own.max(axis=0) + 1)))
