"""Finds the levels of an axis that change nothing, or only rounding."""

import math
from collections.abc import Mapping
from itertools import combinations

import numpy as np

from orchestrator.analysis.verdict.contrasts import Codes, Factor, cells, contrast_for
from orchestrator.analysis.verdict.inference import Sample
from orchestrator.analysis.verdict.layout import numbered

_MOST_LEVELS = 40


def merge_copies(sample: Sample, codes: Codes, others: tuple[Codes, ...], near: float) -> Codes:
    """Gives one code to levels whose runs lie, seed for seed, within `near` seed deviations of each other."""
    count, width = max(codes) + 1, sample.seed.max() + 1
    contrast = contrast_for((codes,), others)
    if not sample.crossed or count > _MOST_LEVELS or contrast is None or not contrast.matched:
        return codes
    levels, strata = np.array(codes), cells(others, len(codes))
    grid = np.full(((strata.max() + 1) * width, count), np.nan)
    grid[strata[sample.configuration] * width + sample.seed, levels[sample.configuration]] = sample.values
    merged = list(range(count))
    for one, other in combinations(range(count), 2):
        if merged[one] == one and merged[other] == other:
            differences = grid[:, one] - grid[:, other]
            differences = differences[~np.isnan(differences)]
            deviation = sample.deviation(contrast.involved & ((levels == one) | (levels == other)))
            if len(differences) > 1 and math.sqrt((differences**2).mean()) <= near * deviation:
                merged[other] = one
    return tuple(numbered(merged[code] for code in codes).tolist())


def classes_of_copies(merged: Mapping[Factor, Codes]) -> Codes:
    """Numbers the configurations, with one number for those that a chain of copies links."""
    size = len(next(iter(merged)).codes)
    links = [
        cells([codes, *(other.codes for other in merged if other is not factor)], size)
        for factor, codes in merged.items()
        if codes != factor.codes
    ]
    classes = np.arange(size)
    while True:
        before = classes
        for groups in links:
            lowest = np.full(size, size)
            np.minimum.at(lowest, groups, classes)
            classes = lowest[groups]
        if np.array_equal(classes, before):
            return tuple(numbered(classes.tolist()).tolist())
