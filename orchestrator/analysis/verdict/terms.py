"""Decides of each term whether it is clear and large, open, or quiet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import special

from orchestrator.analysis.verdict.contrasts import Codes, Contrast, Factor, contrast_for
from orchestrator.analysis.verdict.copies import classes_of_copies, merge_copies
from orchestrator.analysis.verdict.inference import Estimate, Sample, estimate
from orchestrator.analysis.verdict.measures import Measure

# Below the 5% that is promised, which leaves room for noise that isn't normal.
ALPHA = 0.04
# Five seeds need all of that to find three deviations 19 times in 20. More seeds do so with far fewer false alarms.
_MANY_SEEDS, _PART_WITH_MANY_SEEDS = 8, 0.4
LEAST_FREEDOM = 4  # of the seed deviation, for `within-noise`: two configurations of three seeds
_SUGGESTIVE = 0.1
_WORTH_A_LOOK = {"spikes": 0.05, "length": 0.05, "spread": 0.02}  # uncorrected: a few runs seldom prove these
_NEAR_COPY = 0.3  # seed deviations
_MOST_COMPARED = 300  # configurations, in the test of all against all


@dataclass(frozen=True)
class TermTest:
    """One term under test. With no factors, it asks whether the configurations differ at all."""

    factors: tuple[Factor, ...]
    shown: Estimate  # in the metric's unit, with every level
    tested: Estimate  # with copied levels merged, and perhaps on a log scale
    weight: float
    correction: float = 1.0  # for the number of terms and outcomes
    p: float | None = None
    clear: bool = False
    open: bool = False

    @property
    def matched(self) -> bool:
        return bool(self.factors) and self.shown.contrast.matched

    @property
    def is_main(self) -> bool:
        """One axis, or all of them where they can't be compared one by one."""
        return self.weight == 1

    @property
    def adjusted_p(self) -> float | None:
        return None if self.p is None else min(1.0, self.p * self.correction)


class Examiner:
    """Tests the terms of one measure. `spend` is the part of the false alarms that this look at the data may use."""

    def __init__(self, measure: Measure, raw: Sample, logged: Sample | None, factors: Sequence[Factor], spend: float):
        self.measure, self.raw, self.scaled, self.factors, self.spend = measure, raw, logged or raw, factors, spend
        near = _NEAR_COPY if measure.tolerance is None else 0.0
        self._merged = {
            factor: merge_copies(self.scaled, factor.codes, _others((factor,), factors), near) for factor in factors
        }
        self._burden = 0.0

    def examine(self, terms: Sequence[tuple[Factor, ...]]) -> list[TermTest]:
        trials = [trial for term in terms if (trial := self._trial(term, self.factors))]
        trials += self._overall(trials)
        self._burden = sum(trial.weight for trial in trials if self._could_mislead(trial))
        return [self._decide(trial) for trial in trials]

    def examine_within(self, factors: Sequence[Factor]) -> list[TermTest]:
        """The terms of these factors, as if there were no others."""
        terms = [*combinations(factors, 1), *combinations(factors, 2)]
        return [self._decide(trial) for term in terms if (trial := self._trial(term, factors))]

    def alpha(self, trial: TermTest) -> float:
        plenty = trial.tested.seeds[0] >= _MANY_SEEDS and self.measure.aspect in ("final", "speed", "learners")
        return ALPHA * self.spend / trial.correction * (_PART_WITH_MANY_SEEDS if plenty else 1.0)

    def threshold(self, shown: Estimate) -> float:
        """The gap, in the metric's unit, above which a term counts."""
        if self.measure.tolerance is not None:
            return max(self.measure.tolerance, self.measure.floor)
        return max(0.0 if math.isnan(shown.deviation) else shown.deviation, self.measure.floor)

    def _could_mislead(self, trial: TermTest) -> bool:
        """A term whose error is far below the size that counts raises no false alarm, and costs the others nothing."""
        errors = trial.tested.gap_errors
        is_live = all(max(self._merged[factor]) for factor in trial.factors)
        return is_live and errors is not None and errors.standard_error > self._size(trial.tested) / 8

    def _size(self, tested: Estimate) -> float:
        return self.threshold(tested) if self.scaled is self.raw else tested.deviation

    def _trial(self, term: tuple[Factor, ...], among: Sequence[Factor]) -> TermTest | None:
        others = _others(term, among)
        contrast = contrast_for(tuple(factor.codes for factor in term), others)
        if contrast is None:
            return None
        fewer = self._merged_contrast(term, among) or contrast
        shown = estimate(self.raw, contrast)
        tested = shown if fewer is contrast and self.scaled is self.raw else estimate(self.scaled, fewer)
        return TermTest(term, shown, tested, 1 / len(term))

    def _merged_contrast(self, term: tuple[Factor, ...], among: Sequence[Factor]) -> Contrast | None:
        merged = tuple(self._merged[factor] for factor in term)
        return contrast_for(merged, _others(term, among)) if all(map(max, merged)) else None

    def _overall(self, trials: Sequence[TermTest]) -> list[TermTest]:
        """Covers what no term can: axes that are partly tied, lone configurations, three axes together."""
        groups = classes_of_copies(self._merged)
        contrast = contrast_for((groups,), ()) if max(groups) < _MOST_COMPARED else None
        covered = {
            trial.factors: own.rank for trial in trials if (own := self._merged_contrast(trial.factors, self.factors))
        }
        if contrast is None or (sum(covered.values()) >= contrast.rank and all(trial.matched for trial in trials)):
            return []
        tied = not covered or any(covered.get((factor,), 0) < max(codes) for factor, codes in self._merged.items())
        return [TermTest((), estimate(self.raw, contrast), estimate(self.scaled, contrast), 1.0 if tied else 0.25)]

    def _decide(self, trial: TermTest) -> TermTest:
        shown, tested, errors = trial.shown, trial.tested, trial.tested.term_errors
        if errors is None or tested.seeds[0] < 2:
            return replace(trial, open=trial.is_main or not tested.effect <= 4 * self.scaled.deviation())
        if not tested.effect:
            return replace(trial, p=1.0)
        large = self._is_large(trial)
        among = slice(None) if self.measure.is_binary else shown.contrast.involved
        if self.raw.deviation(among) <= 1e-12 * shown.effect:
            # No spread at all. The most that chance can do is to toss a coin for each run.
            p = 2.0 ** (1 - 2 * tested.seeds[0]) if shown.effect > self.measure.floor else 1.0
            return replace(trial, p=p, clear=large and p <= ALPHA, open=large and p > ALPHA)
        trial = replace(trial, p=errors.p, correction=max(self._burden / trial.weight, 1.0) / self.measure.weight)
        alpha = self.alpha(trial)
        steady = errors.p <= alpha and (self.measure.tolerance is not None or self._outgrows_seeds(tested))
        enough = tested.seeds[0] >= (
            3 if self.measure.is_binary else _MANY_SEEDS if self.measure.aspect == "spread" else 2
        )
        clear = large and enough and (errors.unpaired_p <= alpha or steady)
        return replace(trial, clear=clear, open=not clear and self._is_open(trial))

    def _is_large(self, trial: TermTest) -> bool:
        if self.measure.tolerance is not None:
            return trial.shown.effect > self.threshold(trial.shown)
        return trial.shown.effect > self.measure.floor and trial.tested.effect > self._size(trial.tested)

    def _is_open(self, trial: TermTest) -> bool:
        measure, tested = self.measure, trial.tested
        suggestive = (trial.adjusted_p or 0.0) <= _SUGGESTIVE or measure.tolerance is not None
        if self._is_large(trial) and (suggestive or (measure.is_binary and trial.is_main)):
            return True
        if measure.aspect in _WORTH_A_LOOK:
            unlikely = trial.is_main and (trial.p or 0.0) <= _WORTH_A_LOOK[measure.aspect]
            return unlikely and (
                self._is_large(trial) or (measure.aspect == "spread" and trial.shown.effect > measure.floor)
            )
        if not trial.is_main or tested.gap_errors is None or measure.aspect != "final":
            return False
        if tested.seeds[0] >= 3 and self.raw.freedom < LEAST_FREEDOM:
            return True
        # Two seeds clear only an axis that changes next to nothing.
        if tested.seeds[0] < 3 and tested.effect + tested.gap_errors.reach(0.05) > self._size(tested):
            return True
        return measure.tolerance is None and trial.matched and self._hidden_by_outliers(trial)

    def _outgrows_seeds(self, tested: Estimate) -> bool:
        """Whether a steady shift of half a deviation would seldom look this large because a few seeds fell close."""
        freedom = tested.seeds[1] - 1
        chance = special.chdtr(freedom, freedom * (tested.deviation / tested.effect / 2) ** 2)
        return bool(chance <= ALPHA * self.spend * self.measure.weight)

    def _hidden_by_outliers(self, trial: TermTest) -> bool:
        """Whether typical runs lie far apart, and only the odd seed's distance from them hides it."""
        contrast, owner = trial.shown.contrast, self.raw.configuration
        used = contrast.involved[owner]
        one, other = (self.raw.values[used & (contrast.groups[owner] == side)] for side in trial.shown.sides)
        centres = [np.sort(side)[len(side) // 2] for side in (one, other)]
        distances = np.sort(np.abs(np.concatenate([one - centres[0], other - centres[1]])))
        spread = distances[int(0.75 * len(distances))]
        gap = abs(centres[0] - centres[1])
        return bool(gap > max(4 * spread, self.measure.floor) and trial.shown.deviation > 2 * spread)


def _others(term: tuple[Factor, ...], among: Sequence[Factor]) -> tuple[Codes, ...]:
    return tuple(factor.codes for factor in among if factor not in term)
