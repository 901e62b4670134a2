"""Tests a contrast against seed noise.

A term's error comes from how the term itself varies from seed to seed. Copies and near-copies along other axes are
averaged before that, so they add no degrees of freedom. There are two estimates of it. The unpaired one takes each
level's seeds apart, and is the stronger where a change of level is like a change of seed. The paired one takes seeds as
blocks, and is the stronger where a seed leaves its mark on every level. The two split the false alarms.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from orchestrator.analysis.verdict.contrasts import Contrast, group_sums
from orchestrator.analysis.verdict.layout import Array

UNPAIRED_PART = 0.75


class Sample:
    """One value for each configuration and seed: the mean of its repeats."""

    def __init__(self, values: Array, configuration: Array, seed: Array, *, binary: bool = False) -> None:
        seed = np.unique(seed, return_inverse=True)[1]
        width = seed.max() + 1
        keys, unit = np.unique(configuration * width + seed, return_inverse=True)
        self.binary = binary
        self.configuration, self.seed = np.divmod(keys, width)
        self.values = _means(values, unit)
        self.counts = np.bincount(self.configuration)
        self.freedom = int((self.counts - 1).sum())  # of the seed deviation
        self.means = _means(self.values, self.configuration)
        self.residuals = self.values - self.means[self.configuration]
        self.independent = bool(width == len(keys))
        self._squares = np.bincount(self.configuration, self.residuals**2)
        self._repeat_variance = _means((values - self.values[unit]) ** 2, configuration)
        self.crossed = not self.independent and len(keys) >= 0.6 * width * len(self.counts)
        self.unblocked = self._less_seed_effects() if self.crossed else self.values
        self.block_residuals = self.unblocked - _means(self.unblocked, self.configuration)[self.configuration]

    def deviation(self, among: Array | slice = slice(None)) -> float:
        """The standard deviation of single runs across seeds, pooled over configurations; NaN with one seed."""
        freedom = (self.counts[among] - 1).sum()
        if not freedom:
            return math.nan
        return math.sqrt(self._squares[among].sum() / freedom + self._repeat_variance[among].mean())

    def _less_seed_effects(self) -> Array:
        values = self.values
        for _ in range(50):
            effects = _means(values - _means(values, self.configuration)[self.configuration], self.seed)
            values = values - effects[self.seed]
            if len(values) == len(effects) * len(self.counts) or np.abs(effects).max() <= 1e-4 * self.deviation():
                break
        return values


def _means(values: Array, groups: Array) -> Array:
    return np.bincount(groups, values) / np.bincount(groups)


@dataclass(frozen=True)
class Spread:
    """An estimate's squared length beside what noise alone would give."""

    signal: float
    noise: float
    numerator: float  # degrees of freedom
    denominator: float

    @property
    def p(self) -> float:
        if self.noise <= 0:
            return 0.0 if self.signal > 0 else 1.0
        return float(special.fdtrc(self.numerator, self.denominator, self.signal / self.noise))

    def reach(self, alpha: float, power: float = 0.5) -> float:
        """The gap that is found that often; at one half, the half-width of an interval."""
        quantiles = special.stdtrit(self.denominator, [1 - alpha / 2, power])
        return float(quantiles.sum() * math.sqrt(self.noise))


@dataclass(frozen=True)
class Errors:
    unpaired: Spread
    paired: Spread | None

    @property
    def unpaired_p(self) -> float:
        return min(1.0, self.unpaired.p / UNPAIRED_PART) if self.paired else self.unpaired.p

    @property
    def p(self) -> float:
        return min(self.unpaired_p, self.paired.p / (1 - UNPAIRED_PART)) if self.paired else self.unpaired.p

    @property
    def standard_error(self) -> float:
        return math.sqrt((self.paired or self.unpaired).noise)

    def reach(self, alpha: float, power: float = 0.5) -> float:
        if not self.paired:
            return self.unpaired.reach(alpha, power)
        return min(
            self.unpaired.reach(alpha * UNPAIRED_PART, power), self.paired.reach(alpha * (1 - UNPAIRED_PART), power)
        )


@dataclass(frozen=True)
class Estimate:
    """A term's largest gap, and its test."""

    contrast: Contrast
    coefficients: Array  # by group
    effect: float
    sides: tuple[int, ...]  # the groups that the gap is between
    seeds: tuple[int, int]  # the fewest and the most that those have
    deviation: float
    term_errors: Errors | None  # None without replicates
    gap_errors: Errors | None


def estimate(sample: Sample, contrast: Contrast) -> Estimate:
    coefficients = contrast.solver @ (sample.means - sample.means[contrast.involved].mean())
    gaps = np.abs(coefficients[contrast.gaps] @ contrast.signs)
    # What the arithmetic leaves of an exact zero is no effect.
    span = np.ptp(sample.means[contrast.involved])
    gaps[(gaps <= 1e-12 * span) | (span == 0)] = 0.0
    seeds = _seed_counts(sample, contrast.groups, contrast.involved)
    # A level with a single run can prove nothing, so it is shown only if its gap dwarfs the others and the noise.
    replicated = seeds[contrast.gaps].min(axis=1) > 1
    dwarfs = gaps.max() > 4 * max(sample.deviation(), gaps[replicated].max(initial=0.0))
    widest = int(np.argmax(gaps if dwarfs or not replicated.any() else np.where(replicated, gaps, -1.0)))
    sides = contrast.gaps[widest]
    weights = contrast.signs @ contrast.solver[sides]
    is_pair = len(sides) == 4
    gap_errors = _errors(sample, weights[:, None], contrast.groups, is_pair)
    term_errors = gap_errors if contrast.rank == 1 else _errors(sample, contrast.basis, contrast.groups, is_pair)
    counts = (int(seeds[sides].min()), int(seeds[sides].max()))
    deviation = sample.deviation(np.abs(weights) > 1e-7)
    effect = float(gaps[widest])
    return Estimate(contrast, coefficients, effect, tuple(sides.tolist()), counts, deviation, term_errors, gap_errors)


def _seed_counts(sample: Sample, groups: Array, involved: Array) -> Array:
    used = involved[sample.configuration]
    width = sample.seed.max() + 1
    pairs = np.unique(groups[sample.configuration[used]] * width + sample.seed[used])
    return np.bincount(pairs // width, minlength=groups.max() + 1)


def _errors(sample: Sample, basis: Array, groups: Array, is_pair: bool) -> Errors | None:
    involved = np.abs(basis).max(axis=1) > 1e-7
    replicated = involved & (sample.counts > 1)
    if not replicated.any():
        return None
    rank = basis.shape[1]
    loads = (basis**2).sum(axis=1) / sample.counts
    signal = float(((basis.T @ (sample.means - sample.means[involved].mean())) ** 2).sum())
    if sample.independent:
        noise = sample.deviation(involved) ** 2 * loads.sum()
        return Errors(Spread(signal, noise, rank, (sample.counts[involved] - 1).sum()), None)

    counts = sample.counts[sample.configuration]
    weights = basis[sample.configuration] / counts[:, None]
    parts = weights * (sample.residuals * np.sqrt(counts / np.maximum(counts - 1, 1)))[:, None]
    owners, clusters = np.unique(groups[sample.configuration] * len(counts) + sample.seed, return_inverse=True)
    scatter = (group_sums(parts, clusters) ** 2).sum(axis=1)
    noise = float(scatter.sum()) * loads.sum() / loads[replicated].sum()
    seeds = _seed_counts(sample, groups, replicated)
    group_loads = np.bincount(groups, loads * replicated)
    freedom = _freedom(group_loads, seeds)
    if is_pair and noise:
        # One axis of a pair may be a culprit that changes the spread too, as when one side is stuck at chance.
        freedom = min(freedom, _freedom(np.bincount(owners // len(counts), scatter, len(seeds)) / noise, seeds))
    by_seed = group_sums(weights * sample.block_residuals[:, None], sample.seed)
    dimensions = _dimensions(by_seed) if sample.crossed else rank
    if sample.binary:
        # Zeros and ones tie by chance, so a contrast's own scatter can be too small.
        noise = max(noise, sample.deviation() ** 2 * loads.sum())
    unpaired = Spread(signal, noise, dimensions, freedom * (dimensions + 1) / (rank + 1))
    if sample.binary or not sample.crossed:
        return Errors(unpaired, None)
    return Errors(unpaired, _paired(sample, weights, groups, involved, by_seed, dimensions))


def _freedom(variances: Array, seeds: Array) -> float:
    """Satterthwaite's degrees of freedom for a sum of the groups' variances."""
    return float(variances.sum() ** 2 / (variances**2 / np.maximum(seeds - 1, 1)).sum())


def _paired(
    sample: Sample, weights: Array, groups: Array, involved: Array, by_seed: Array, dimensions: float
) -> Spread | None:
    used = involved[sample.configuration]
    present = np.zeros((len(by_seed), groups.max() + 1), dtype=bool)
    present[sample.seed[used], groups[sample.configuration[used]]] = True
    blocks = min(int((present.sum(axis=1) > 1).sum()), int(present.sum(axis=0)[groups[involved]].min()))
    if blocks < 2:
        return None
    # Seeds that lack a partner count in the means and add nothing to the scatter.
    unpartnered = max(1.0, sample.counts[involved].mean() / blocks) ** 2
    noise = float((by_seed**2).sum()) * blocks / (blocks - 1) * unpartnered
    signal = float(((weights.T @ (sample.unblocked - sample.unblocked[used].mean())) ** 2).sum())
    return Spread(signal, noise, dimensions, dimensions * (blocks - 1))


def _dimensions(by_seed: Array) -> float:
    """In how many directions the noise really varies (Huynh and Feldt): fewer where levels are copies."""
    seeds, rank = by_seed.shape
    largest = np.abs(by_seed).max()
    if rank == 1 or seeds < 3 or not largest:
        return 1.0
    spectrum = np.linalg.svd(by_seed / largest, compute_uv=False) ** 2
    plain = spectrum.sum() ** 2 / (spectrum**2).sum()
    return float(np.clip((seeds * plain - 2) / max(seeds - 1 - plain, 1e-9), 1, rank))
