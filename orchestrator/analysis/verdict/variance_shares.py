"""Splits an outcome's sum of squares among the axes and their pairs."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from orchestrator.analysis.verdict.contrasts import MOST_PAIR_CELLS, Factor, cells, indicators, orthonormal
from orchestrator.analysis.verdict.layout import Array

_MOST_PAIRED_AXES = 12


def split_variance(values: Array, configuration: Array, factors: Sequence[Factor]) -> dict[tuple[Factor, ...], float]:
    """Sequential sums of squares, as shares: ANOVA's in a balanced design.

    Elsewhere the strongest axis goes first, so that an innocent one doesn't take what the two have in common.
    """
    deviations = values - values.mean()
    total = float(deviations @ deviations) if np.ptp(values) else np.inf
    roots = np.sqrt(np.bincount(configuration))
    target = np.bincount(configuration, deviations) / roots
    taken = (roots / np.linalg.norm(roots))[:, None]

    def new_directions(term: tuple[Factor, ...]) -> Array:
        columns = indicators(cells([factor.codes for factor in term], len(roots))) * roots[:, None]
        return orthonormal(columns - taken @ (taken.T @ columns))

    def strength(factor: Factor) -> float:
        sums = np.bincount(factor.codes, target * roots)
        return round(float((sums**2 / np.bincount(factor.codes, roots**2)).sum()) / total / (len(sums) - 1), 12)

    ordered = sorted(factors, key=strength, reverse=True)
    terms: list[tuple[Factor, ...]] = [(factor,) for factor in ordered]
    for pair in combinations(ordered[:_MOST_PAIRED_AXES], 2):
        if len(pair[0].labels) * len(pair[1].labels) <= MOST_PAIR_CELLS:
            terms.append(tuple(sorted(pair, key=factors.index)))
    shares = {}
    for term in terms:
        directions = new_directions(term)
        shares[term] = round(float(((directions.T @ target) ** 2).sum()) / total, 15)
        taken = np.hstack([taken, directions])
    return shares
