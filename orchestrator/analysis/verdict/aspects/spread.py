"""The spread between seeds, as each run's distance from the other seeds of its configuration."""

import numpy as np

from orchestrator.analysis.verdict.layout import Array, Layout

FEWEST_SEEDS = 5
_WIDER = 2


def seed_distances(layout: Layout, finals: Array) -> Array:
    """From the nearest middle seed, so that seeds which fail to learn move no other's. NaN with too few seeds."""
    distances = np.full(len(finals), np.nan)
    present = np.flatnonzero(~np.isnan(finals))
    present = present[np.argsort(layout.configuration[present], kind="stable")]
    for runs in np.split(present, np.flatnonzero(np.diff(layout.configuration[present])) + 1):
        seeds = np.unique(layout.seed[runs], return_inverse=True)[1]
        if (count := seeds.max(initial=-1) + 1) >= FEWEST_SEEDS:
            values = np.bincount(seeds, np.clip(finals[runs], -1e60, 1e60)) / np.bincount(seeds)
            ordered, low, high = np.sort(values), (count - 1) // 2, count // 2
            apart = np.minimum(np.abs(ordered - ordered[low]), np.abs(ordered - ordered[high]))
            for middle in (low, high):
                apart[middle] = np.diff(ordered[middle - 1 : middle + 2]).min()
            distances[runs] = apart[np.argsort(np.argsort(values))][seeds]
    return distances


def is_uneven(layout: Layout, distances: Array) -> bool:
    """Whether the seeds of some level lie over twice as far apart as those of another."""
    present = ~np.isnan(distances)
    for axis in layout.axes:
        levels = np.unique(np.array(layout.level(axis))[present], return_inverse=True)[1]
        means = np.bincount(levels, distances[present]) / np.bincount(levels)
        if means.max() > _WIDER * means.min():
            return True
    return False
