"""Whether two sets of seeds differ by more than seeds do: the numerics behind a nightly comparison."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
from scipy.optimize import brentq
from scipy.special import digamma, polygamma, stdtr, stdtrit

# Configurations share their seeds, so twenty of them may know no more about the noise than two do.
_MOST_BORROWED_FREEDOM = 10.0
_FEWEST_LENDERS = 4
# Each of the four tests gets a part of the false-alarm rate.
_POOLED_WEIGHT, _ALONE_WEIGHT, _PAIRED_WEIGHT, _NEAREST_WEIGHT = 0.7, 0.15, 0.1, 0.05
# In seed deviations. Coarse metrics give equal differences by chance, which would look like certainty.
_LEAST_PAIRED_DEVIATION = 0.3
_MOST_PARTITIONS = 200_000


def variance(values: Sequence[float]) -> float:
    if min(values) == max(values):
        return 0.0
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


@dataclass(frozen=True)
class SeedNoise:
    variance: float = 0.0
    freedom: float = 0.0

    def steadied_by(self, prior: "SeedNoise") -> "SeedNoise":
        """Never less than its own variance: one wild seed must keep widening its configuration's band."""
        freedom = self.freedom + prior.freedom
        blend = (self.freedom * self.variance + prior.freedom * prior.variance) / freedom
        return SeedNoise(max(blend, self.variance), freedom)


@dataclass(frozen=True)
class SeedSets:
    """One metric of one configuration, by seed, in the baseline and tonight. Neither side is empty."""

    before: Mapping[int, float]
    after: Mapping[int, float]

    @cached_property
    def shift(self) -> float:
        return fmean(self.after.values()) - fmean(self.before.values())

    @cached_property
    def baseline_noise(self) -> SeedNoise:
        return SeedNoise(variance(list(self.before.values())), len(self.before) - 1)

    @cached_property
    def noise(self) -> SeedNoise:
        freedom = len(self.before) + len(self.after) - 2
        squares = sum(variance(list(side.values())) * (len(side) - 1) for side in (self.before, self.after))
        return SeedNoise(squares / freedom if freedom else 0.0, freedom)

    @property
    def error_factor(self) -> float:
        return math.sqrt(1 / len(self.before) + 1 / len(self.after))


def shared_noise(noises: Sequence[SeedNoise]) -> SeedNoise:
    """What the configurations' variances have in common, by empirical Bayes on their logarithms.

    The more the variances differ beyond chance, the fewer degrees of freedom the result is worth.
    """
    lenders = list({noise for noise in noises if noise.variance > 0})  # a set: exact copies count once
    if len(lenders) < _FEWEST_LENDERS:
        return SeedNoise()
    halves = [noise.freedom / 2 for noise in lenders]
    logs = [math.log(noise.variance) for noise in lenders] - digamma(halves) + [math.log(half) for half in halves]
    excess = logs.var(ddof=1) - polygamma(1, halves).mean()
    half = min(_MOST_BORROWED_FREEDOM, len(lenders)) / 2
    if excess > polygamma(1, half):
        half = brentq(lambda trial: polygamma(1, trial) - excess, 1e-4, half, xtol=1e-3)
        return SeedNoise(math.exp(logs.mean() + digamma(half) - math.log(half)), 2 * half)
    return SeedNoise(math.exp(logs.mean()), 2 * half)


def _tail(distance: float, error: float, freedom: float) -> float:
    if distance <= 0:
        return 1.0
    return float(stdtr(freedom, -distance / error)) if error > 0 else 0.0


def _means_p(pair: SeedSets, noise: SeedNoise) -> float:
    return _tail(abs(pair.shift), math.sqrt(noise.variance) * pair.error_factor, noise.freedom)


def _paired_p(pair: SeedSets) -> float:
    """Sees a small shift that every seed shares, as when the random numbers stayed as they were."""
    gaps = [
        (pair.after[seed] - value) * math.copysign(1, pair.shift)
        for seed, value in pair.before.items()
        if seed in pair.after
    ]
    if len(gaps) < 2 or pair.noise.variance == 0:
        return 1.0
    spread = max(variance(gaps), _LEAST_PAIRED_DEVIATION**2 * pair.noise.variance)
    return _tail(fmean(gaps), math.sqrt(spread / len(gaps)), len(gaps) - 1)


def _nearest_p(pair: SeedSets) -> float:
    """Judges by tonight's mildest seed. Runs that blow up scatter so widely that a test of means sees nothing."""
    noise = pair.baseline_noise
    if noise.variance == 0 or len(pair.after) < 2:
        return 1.0
    sign, centre = math.copysign(1, pair.shift), fmean(pair.before.values())
    nearest = min(sign * (value - centre) for value in pair.after.values())
    return _tail(nearest, math.sqrt(noise.variance) * pair.error_factor, noise.freedom)


def shift_p(pair: SeedSets, prior: SeedNoise) -> float:
    """The one-sided chance of such a shift, had only the random numbers changed. Needs three values or more."""
    return min(
        1.0,
        _means_p(pair, pair.noise.steadied_by(prior)) / _POOLED_WEIGHT,
        _means_p(pair, pair.noise) / _ALONE_WEIGHT,  # for a quiet configuration among noisy ones
        _paired_p(pair) / _PAIRED_WEIGHT,
        _nearest_p(pair) / _NEAREST_WEIGHT,
    )


def permutation_p(pair: SeedSets) -> float:
    """The one-sided chance of such a shift, whatever the noise's shape. Past a limit, partitions are sampled."""
    size = len(pair.before)
    values = np.array([*pair.before.values(), *pair.after.values()]) * math.copysign(1, pair.shift)
    values -= values.mean()
    if math.comb(len(values), size) <= _MOST_PARTITIONS:
        sums = [np.zeros(1), *[np.zeros(0)] * size]  # of every subset of the values so far, by its size
        for value in values:
            sums[1:] = [np.concatenate([sums[count + 1], sums[count] + value]) for count in range(size)]
        totals = sums[size]
    else:
        random = np.random.default_rng(0)
        batches = (random.permuted(np.tile(values, (_MOST_PARTITIONS // 20, 1)), axis=1) for _ in range(20))
        totals = np.concatenate([[values[:size].sum()], *(batch[:, :size].sum(axis=1) for batch in batches)])
    return float(np.mean(totals <= values[:size].sum() + 1e-9 * np.abs(values).max()))


def detectable_shift(pair: SeedSets, prior: SeedNoise, level: float) -> float:
    """The shift that would have been called half of the time, had the random numbers changed too."""
    return pair.error_factor * min(
        -float(stdtrit(noise.freedom, level * weight)) * math.sqrt(noise.variance)
        for noise, weight in ((pair.noise.steadied_by(prior), _POOLED_WEIGHT), (pair.noise, _ALONE_WEIGHT))
    )
