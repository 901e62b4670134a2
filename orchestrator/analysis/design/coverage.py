"""What a search never tried."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from orchestrator.analysis.design.screening import axes_of, coded, keys_of
from orchestrator.analysis.verdict.layout import UNSET, Layout
from orchestrator.analysis.verdict.measures import Measure
from orchestrator.records.design import Combination

_FEWEST_SEEDS = 3
_MOST_TOGETHER = 3


def never_together(grid: Sequence[Combination], tried: Sequence[Combination]) -> list[Combination]:
    """The smallest sets of values that some combination of the grid has, and none that was tried."""
    axes = axes_of(grid)
    codes = coded([*grid, *tried], axes)
    for size in range(1, _MOST_TOGETHER + 1):
        missing = []
        for columns in combinations(range(len(axes)), size):
            keys = keys_of(codes, columns)
            wanted, places = np.unique(keys[: len(grid)], return_index=True)
            for place in places[~np.isin(wanted, keys[len(grid) :])]:
                missing.append({axes[column]: grid[place].get(axes[column], UNSET) for column in columns})
        if missing:
            return missing
    return []


def thin_values(layout: Layout, measures: Sequence[Measure], axis: str) -> list[str]:
    """The values that ran, but ended with an outcome in too few seeds for the screen to say anything of them."""
    has_outcome = np.zeros(len(layout.runs), dtype=bool)
    for measure in measures:
        has_outcome |= ~np.isnan(measure.values) & (measure.aspect == "final")
    seeds: dict[str, set[int]] = defaultdict(set)
    for value, seed, counts in zip(layout.level(axis), layout.seed.tolist(), has_outcome, strict=True):
        seeds[value] |= {seed} if counts else set()
    return [value for value, own in seeds.items() if len(own) < _FEWEST_SEEDS]
