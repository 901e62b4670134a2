"""What a design can tell about each axis and pair of axes. Nothing here looks at an outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations

import numpy as np

from orchestrator.analysis.verdict.layout import Array, Layout, numbered

Codes = tuple[int, ...]  # a factor's level in each configuration

MOST_PAIR_CELLS = 150
_ZERO = 1e-7


@dataclass(frozen=True)
class Factor:
    """An axis, or several that always moved together."""

    axes: tuple[str, ...]
    codes: Codes
    labels: tuple[str, ...]  # by level

    @property
    def name(self) -> str:
        return "+".join(self.axes)


def factors_of(layout: Layout, configurations: Sequence[int]) -> list[Factor]:
    """The axes that vary among these configurations."""
    columns = dict(zip(layout.axes, zip(*(layout.configurations[c] for c in configurations), strict=True), strict=True))
    tied: dict[Codes, list[str]] = {}
    for axis, levels in columns.items():
        if len(set(levels)) > 1:
            tied.setdefault(tuple(numbered(levels).tolist()), []).append(axis)
    factors = []
    for codes, axes in tied.items():
        labels = dict.fromkeys(zip(*(columns[axis] for axis in axes), strict=True))
        factors.append(Factor(tuple(axes), codes, tuple("+".join(label) for label in labels)))
    return factors


def cells(factors: Sequence[Codes], size: int) -> Array:
    """Numbers the combinations of these factors' levels."""
    return numbered(zip(*factors, strict=True)) if factors else np.zeros(size, dtype=np.intp)


def indicators(codes: Array | Codes) -> Array:
    return (np.asarray(codes)[:, None] == np.arange(np.max(codes) + 1)).astype(float)


def group_sums(values: Array, groups: Array) -> Array:
    sums = np.zeros((groups.max() + 1, *values.shape[1:]))
    np.add.at(sums, groups, values)
    return sums


def centred(values: Array, groups: Array) -> Array:
    """The values less their group's mean."""
    return values - (group_sums(values, groups)[groups].T / np.bincount(groups)[groups]).T


def orthonormal(columns: Array) -> Array:
    left, singular, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, singular > _ZERO]


@lru_cache(maxsize=64)
def additive_basis(factors: tuple[Codes, ...], size: int) -> Array:
    return orthonormal(np.hstack([np.ones((size, 1)), *map(indicators, factors)]))


@dataclass(frozen=True, eq=False)
class Contrast:
    """The comparisons among configurations that belong to one term."""

    groups: Array  # the term's level, or pair of levels, in each configuration
    basis: Array  # configurations x degrees of freedom
    solver: Array  # gives each group's coefficient from the configurations' means
    gaps: Array  # the groups in each difference (or difference of differences) that can be estimated
    matched: bool  # it compares only configurations that agree in all else, and so assumes no model

    @property
    def rank(self) -> int:
        return self.basis.shape[1]

    @property
    def signs(self) -> Array:
        return np.array([1.0, -1.0, -1.0, 1.0])[: self.gaps.shape[1]]

    @cached_property
    def involved(self) -> Array:
        return np.asarray(np.abs(self.basis).max(axis=1) > _ZERO)


@lru_cache(maxsize=256)
def contrast_for(term: tuple[Codes, ...], others: tuple[Codes, ...]) -> Contrast | None:
    """Matches on the other factors where that keeps most of the information, and else adjusts for them additively."""
    size = len(term[0])
    groups = cells(term, size)
    columns = indicators(groups)
    is_pair = len(term) == 2
    additive = additive_basis(tuple(sorted(others + term if is_pair else others)), size)
    adjusted = columns - additive @ (additive.T @ columns)
    rank = orthonormal(adjusted).shape[1]
    if not rank:
        return None
    within = _swept(columns, [cells((*others, own), size) for own in term] if is_pair else [cells(others, size)])
    matched = bool((within**2).sum() >= 0.5 * (adjusted**2).sum() and orthonormal(within).shape[1] == rank)
    left, singular, right = np.linalg.svd(within if matched else adjusted, full_matrices=False)
    left, singular, right = left[:, :rank], singular[:rank], right[:rank]
    gaps = _rectangles(term, groups) if is_pair else np.transpose(np.triu_indices(columns.shape[1], 1))
    signs = np.array([1.0, -1.0, -1.0, 1.0])[: gaps.shape[1]]
    kept = (right.T @ right)[gaps[:, :, None], gaps[:, None, :]] @ signs @ signs
    gaps = gaps[kept > len(signs) - 1e-6]
    return Contrast(groups, left, (right.T / singular) @ left.T, gaps, matched) if len(gaps) else None


def _swept(columns: Array, groupings: Sequence[Array]) -> Array:
    """Removes what the groupings explain, by alternating projections. A complete design needs one round."""
    for _ in range(2000):
        before = columns
        for groups in groupings:
            columns = centred(columns, groups)
        if np.abs(columns - before).max() < 1e-13:
            break
    return columns


def _rectangles(term: tuple[Codes, ...], groups: Array) -> Array:
    grid = np.full((max(term[0]) + 1, max(term[1]) + 1), -1)
    grid[term[0], term[1]] = groups
    corners = np.array(
        [
            (upper[left], upper[right], lower[left], lower[right])
            for upper, lower in combinations(grid.tolist(), 2)
            for left, right in combinations(range(grid.shape[1]), 2)
        ]
    )
    return corners[(corners >= 0).all(axis=1)]
