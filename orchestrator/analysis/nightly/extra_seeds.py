"""Settles a doubtful shift with more of tonight's seeds.

One odd seed in a baseline of five widens its band so far that five of five failing to learn is still not clear.
Twenty of twenty is. The two sides are then of unequal size, where a t-test trusts the noise's shape too much, so the
test is an exact one.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from orchestrator.analysis.nightly.regression import describe_shift, finite_values
from orchestrator.analysis.nightly.shifts import SeedSets, permutation_p
from orchestrator.records.nights import Configuration, Judgement, Reading
from orchestrator.records.notes import Note

SEEDS = 20  # of a doubtful configuration, tonight's first ones included
_FALSE_ALARMS = 0.003  # on top of the first round's
_WORTH_A_WARNING = 0.005  # uncorrected

MoreSeeds = Callable[[Sequence[Configuration]], Sequence[Configuration]]


def look_again(
    judgement: Judgement, baseline: Iterable[Configuration], tonight: Sequence[Configuration], more_seeds: MoreSeeds
) -> tuple[Judgement, tuple[Configuration, ...]]:
    """`more_seeds` brings configurations up to SEEDS samples. Returns the judgement, and tonight with those added."""
    doubtful = [reading for reading in judgement.readings if reading.doubtful]
    if judgement.status == "regressed" or not doubtful:
        return judgement, tuple(tonight)
    before, after = ({each.key: each for each in side} for side in (baseline, tonight))
    hopeful = {_key(each) for each in doubtful if _could_be_settled(each, before[_key(each)])}
    if wanted := [each for each in tonight if each.key in hopeful and len(each.samples) < SEEDS]:
        after |= {each.key: each for each in more_seeds(wanted)}
    readings = [
        _settled(each, before[_key(each)], after[_key(each)]) if each.doubtful else each for each in judgement.readings
    ]
    warnings = [
        Note("shift-unsettled", axes=each.axes, metric=each.metric, before=each.baseline, after=each.tonight)
        for each in readings
        if each.doubtful
    ]
    judgement = replace(judgement, readings=tuple(readings), warnings=(*judgement.warnings, *warnings))
    return replace(judgement, status="regressed") if judgement.regressions else judgement, tuple(after.values())


def _key(reading: Reading) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(reading.axes.items()))


def _could_be_settled(reading: Reading, before: Configuration) -> bool:
    seeds = len(finite_values(before.values(reading.metric)))
    return reading.comparisons / math.comb(seeds + SEEDS, seeds) <= _FALSE_ALARMS


def _settled(reading: Reading, before: Configuration, after: Configuration) -> Reading:
    pair = SeedSets(*(finite_values(side.values(reading.metric)) for side in (before, after)))
    if len(pair.after) < SEEDS / 2:
        return reading
    same_way = pair.shift * ((reading.tonight or 0) - (reading.baseline or 0)) > 0
    p = permutation_p(pair) if same_way and abs(pair.shift) > reading.least_shift else 1.0
    reading = replace(reading, tonight=fmean(pair.after.values()), p=min(1.0, p * reading.comparisons))
    if p * reading.comparisons > _FALSE_ALARMS:
        return replace(reading, doubtful=p <= _WORTH_A_WARNING)
    description = Note("shift-over-more-seeds", shift=describe_shift(reading), seeds=len(pair.after))
    return replace(reading, verdict="worse", doubtful=False, description=description)
