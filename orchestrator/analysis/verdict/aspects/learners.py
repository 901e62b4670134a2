"""Tells the runs that learnt from those that didn't, where some seeds fail whatever the configuration."""

import math

import numpy as np

from orchestrator.analysis.verdict.layout import Array, Layout

# The gap between the worst that learnt and the best that didn't, in deviations, by the deviation's degrees of freedom.
_DEVIATIONS = {2: 20, 3: 12, 4: 6}
_PART_OF_VALUE = 0.1
_MOST_CUTS = 8


def among_learners(layout: Layout, finals: Array, direction: int) -> Array | None:
    """The final values, with NaN for the runs beyond a wide gap on the worse side. None if there is no such gap."""
    for sign in (-direction,) if direction else (1, -1):
        badness = sign * np.clip(finals, -1e60, 1e60)
        ordered = np.unique(badness[~np.isnan(badness)])
        gaps = np.diff(ordered)
        for cut in np.sort(np.argsort(gaps)[-_MOST_CUTS:]):
            learnt, failed = badness <= ordered[cut], badness > ordered[cut]
            least = max(_least_gap(layout, badness, learnt), _PART_OF_VALUE * abs(ordered[cut]))
            if gaps[cut] > least and _by_seed(layout, learnt, failed):
                return np.where(learnt, finals, np.nan)
    return None


def _least_gap(layout: Layout, values: Array, chosen: Array) -> float:
    """Infinite where too few runs are left to say, or they tie as whole numbers do."""
    owners = layout.configuration[chosen]
    counts = np.bincount(owners)
    squares = ((values[chosen] - (np.bincount(owners, values[chosen]) / np.maximum(counts, 1))[owners]) ** 2).sum()
    freedom = len(owners) - np.count_nonzero(counts)
    if freedom < min(_DEVIATIONS) or squares <= 1e-20 * (values[chosen] ** 2).sum():
        return math.inf
    return _DEVIATIONS[min(int(freedom), max(_DEVIATIONS))] * math.sqrt(squares / freedom)


def _by_seed(layout: Layout, learnt: Array, failed: Array) -> bool:
    """Whether it is luck that fails a run: a level that mostly fails is a plain difference in the mean."""
    if not np.isin(layout.configuration[failed], layout.configuration[learnt]).any():
        return False
    for axis in layout.axes:
        levels = np.array(layout.level(axis))
        for level in np.unique(levels[learnt | failed]):
            own = levels == level
            kept, lost = (len(set(layout.seed[own & part])) for part in (learnt, failed))
            if kept < 2 or lost > (1 if kept == 2 else 2 * kept):
                return False
    return True
