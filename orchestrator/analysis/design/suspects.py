"""What the runs so far point at, once the axes already blamed are allowed for. It chooses runs, and blames nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from orchestrator.analysis.design.splits import Split
from orchestrator.analysis.metrics import MetricRules
from orchestrator.analysis.verdict.aspects.learners import among_learners
from orchestrator.analysis.verdict.contrasts import centred, indicators, orthonormal
from orchestrator.analysis.verdict.layout import Array, Layout, configuration_of, numbered
from orchestrator.analysis.verdict.measures import Measure, measure_outcomes

_SUSPECTED = 0.15  # corrected p. Lenient, as a wrong suspect costs a few runs and a missed one costs the answer
_PLAIN = 0.002
_NEARLY = 0.8  # of the size that counts
_ODD = 0.1  # how often noise alone may leave some run that far out
_UNEVEN = 3.0
_LARGEST = 1e60


@dataclass(frozen=True)
class Suspect:
    split: Split
    surprise: float  # the logarithm of one over its corrected p, roughly
    significant: bool
    plain: bool  # hardly in doubt
    size: float  # in seed deviations
    telling: tuple[int, ...]  # runs, those that lie furthest out first


@dataclass(frozen=True)
class OddRun:
    run: int
    unlike: int  # the one that lies furthest the other way
    excess: float  # over 1 where seeds don't account for it


def projected(layout: Layout, axes: Sequence[str]) -> Layout:
    """The same runs, as if there were no other axis."""
    levels = [configuration_of(run, axes) for run in layout.runs]
    return replace(
        layout, axes=tuple(axes), configurations=tuple(dict.fromkeys(levels)), configuration=numbered(levels)
    )


def screened_measures(
    layout: Layout, metrics: Sequence[str], rules: MetricRules, blamed: Sequence[str]
) -> list[Measure]:
    """A screen repeats no combination, so the runs that fail to learn are told among those alike in what is blamed."""
    measures = [one for one in measure_outcomes(layout, metrics, rules) if one.aspect not in ("spread", "learners")]
    alike = projected(layout, blamed)
    for final in [measure for measure in measures if measure.aspect == "final"]:
        if (values := among_learners(alike, final.values, final.direction)) is not None:
            measures.append(replace(final, aspect="learners", values=values, weight=final.weight / 2))
    return measures


def blamed_terms(layout: Layout, blamed: Sequence[str], runs: Array) -> Array:
    """Columns for all that these axes do together; or, with too few runs for that, for what each does alone."""
    cells = numbered(projected(layout, blamed).configuration[runs].tolist())
    if 3 * (cells.max() + 1) <= len(runs) or len(blamed) < 2:
        return indicators(cells)
    return np.hstack([indicators(numbered(layout.level(axis))[runs]) for axis in blamed])


def less(values: Array, columns: Array) -> Array:
    """What the columns can't account for."""
    basis = orthonormal(columns)
    left = values - basis @ (basis.T @ values)
    return np.where(np.abs(left) > 1e-11 * np.abs(values).max(axis=0), left, 0.0)


def less_blamed(values: Array, layout: Layout, blamed: Sequence[str], runs: Array) -> Array:
    """Cell by cell where that can be done, so that a side which blew up takes no digits from the other."""
    terms = blamed_terms(layout, blamed, runs)
    if terms.sum() > len(runs):
        return less(values, terms)
    left = centred(values, terms.argmax(axis=1))
    return np.where(np.abs(left) > 1e-11 * np.abs(values), left, 0.0)


class Leftover:
    """One measure, less the effects of the blamed axes. Repeats are left out."""

    def __init__(self, layout: Layout, measure: Measure, blamed: Sequence[str]) -> None:
        self._measure = measure
        self._runs = runs = np.flatnonzero(~np.isnan(measure.values) & [not run.repeat for run in layout.runs])
        if not len(runs):
            return
        raw = np.clip(measure.values[runs], -_LARGEST, _LARGEST)
        spans_orders = raw.min() > 0 and raw.max() > 10 * raw.min()
        own = np.log(raw) if spans_orders else raw
        scaled = own if measure.logarithms is None else measure.logarithms[runs]
        self._known, self._seed = blamed_terms(layout, blamed, runs), numbered(layout.seed[runs].tolist())
        self._cell = numbered(projected(layout, blamed).configuration[runs].tolist())
        self._raw, left = (less_blamed(values, layout, blamed, runs) for values in (raw, scaled))
        self._owner = numbered(layout.configuration[runs].tolist())
        self._values = left if measure.is_binary else left / _unevenness(left, self._cell, self._owner)

    def suspect(self, splits: Sequence[Split], sides: Array, priors: Array) -> Suspect | None:
        """The split that best accounts for what is left, if it is large enough to count. Some `priors` may be 0."""
        if len(self._runs) < 4 or not self._values.any():
            return None
        measure, sides = self._measure, sides[self._runs]
        known = self._unblocked(self._known)
        freedom = len(self._runs) - orthonormal(known).shape[1] - 1
        columns, values = less(self._unblocked(sides), known), less(self._unblocked(self._values), known)
        if freedom < 1 or not values.any():
            return None
        lengths = np.maximum((columns**2).sum(axis=0), 1e-9)
        effects = values @ columns / lengths
        unexplained = np.clip(1 - effects**2 * lengths / (values @ values), 1e-12, 1.0)
        chance = np.maximum(priors, 1e-300) * measure.weight
        p = special.betainc(freedom / 2, 0.5, unexplained) / chance
        # Seeds are part of the yardstick, though not of the test.
        rest = self._values[:, None] - less(sides, self._known) * effects
        deviations = np.sqrt((rest**2).sum(axis=0) / freedom)
        sizes, gaps = (
            np.abs(effects) / np.maximum(deviations, 1e-300),
            np.abs(self._unblocked(self._raw) @ columns / lengths),
        )
        if measure.tolerance is None:
            worth = (p <= _SUSPECTED) & (sizes > _NEARLY)
        else:
            # A gap over the tolerance is never put down to noise without a look.
            alone = np.array([len(split.chosen) == 1 for split in splits]) & (measure.aspect == "final")
            worth = ((p <= _SUSPECTED) & (gaps > _NEARLY * measure.tolerance)) | (alone & (gaps > measure.tolerance))
        worth &= (priors > 0) & (lengths > 0.1) & (gaps > measure.floor)
        if not worth.any():
            return None
        surprises = np.log(chance) - freedom / 2 * np.log(unexplained)
        best = int(np.argmax(np.where(worth, surprises.round(6), -np.inf)))
        order = self._runs[np.argsort(-np.abs(self._departures()), kind="stable")]
        evidence = (bool(p[best] <= _SUSPECTED), bool(p[best] <= _PLAIN))
        return Suspect(splits[best], float(surprises[best]), *evidence, float(sizes[best]), tuple(order.tolist()))

    def _unblocked(self, columns: Array) -> Array:
        """Less as much of each seed's mean as makes the runs independent, by generalised least squares."""
        return np.asarray(columns - ((columns - centred(columns, self._seed)).T * self._seed_weights).T)

    @cached_property
    def _seed_weights(self) -> Array:
        counts = np.bincount(self._seed)
        if len(counts) < 2 or counts.max() < 2:
            return np.zeros(len(self._runs))
        means = np.bincount(self._seed, self._values) / counts
        within = (centred(self._values, self._seed) ** 2).sum() / (counts - 1).sum()
        between = max(0.0, (counts @ means**2 / (len(counts) - 1) - within) / counts.mean())
        return np.asarray(1 - np.sqrt(np.maximum(within / (within + counts * between), 1e-6)))[self._seed]

    def odd_run(self) -> OddRun | None:
        """The run that lies furthest out, of those whose combination has had no second seed on its own."""
        if len(self._runs) < 2:
            return None
        measure, departures = self._measure, self._departures()
        owner = self._owner
        counts = np.bincount(owner)
        lone = np.flatnonzero(counts[owner] < 3)
        if not len(lone):
            return None
        odd = lone[np.argmax(np.abs(departures[lone]))]
        others = np.flatnonzero((self._cell == self._cell[odd]) & (owner != owner[odd]))
        if not len(others):
            return None
        unlike = others[np.argmin(departures[others] * (np.sign(departures[odd]) or 1.0))]
        excess, replicated = 0.0, counts[owner] >= 3
        if replicated.any() and abs(self._raw[odd] - self._raw[unlike]) > max(measure.floor, measure.tolerance or 0.0):
            freedom = int(replicated.sum() - (counts >= 3).sum())
            deviation = math.sqrt((centred(self._values, owner)[replicated] ** 2).sum() / freedom)
            limit = deviation * special.stdtrit(freedom, 1 - _ODD * measure.weight / len(lone) / 2)
            excess = abs(departures[odd]) / max(limit, 1e-300)
        return OddRun(int(self._runs[odd]), int(self._runs[unlike]), float(excess))

    def _departures(self) -> Array:
        """From the middle run, after half of what the other runs of the same seed have in common."""
        values = self._values - np.median(self._values)
        middles = np.array([np.median(values[self._seed == seed]) for seed in range(self._seed.max() + 1)])
        return np.asarray(values - middles[self._seed] / 2 * (np.bincount(self._seed)[self._seed] > 2))


def _unevenness(left: Array, cell: Array, owner: Array) -> Array:
    """A culprit's bad side is often far noisier, which would hide all else on the good side and frame it on the bad."""
    counts = np.bincount(cell)
    deviations = np.sqrt(np.bincount(cell, left**2) / np.maximum(counts - 1, 1))
    measured = (counts >= 5) & (deviations > 0)
    if not measured.any():
        return np.ones(len(left))
    # Only what seeds do to one combination is noise. The rest may be another axis that acts on that side alone.
    freedom = np.bincount(cell, 1 - 1 / np.bincount(owner)[owner])
    by_seeds = np.sqrt(np.bincount(cell, centred(left, owner) ** 2) / np.maximum(freedom, 1))
    deviations = np.clip(np.where(freedom > 1.5, 2 * by_seeds, np.inf), deviations[measured].min(), deviations)
    if deviations[measured].max() <= _UNEVEN * deviations[measured].min():
        return np.ones(len(left))
    return np.where(measured, deviations, deviations[measured].max())[cell]
