"""Compares a night's configurations with their baselines."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from orchestrator.analysis.metrics import MetricRules
from orchestrator.analysis.nightly.shifts import SeedNoise, SeedSets, detectable_shift, shared_noise, shift_p, variance
from orchestrator.records.nights import Configuration, Judgement, Reading, Status, Trouble
from orchestrator.records.notes import Note

# The chance, a night and matrix, of calling a harmless change worse, and of calling it better.
_FALSE_ALARMS = {"worse": 0.004, "better": 0.001}
_DOUBTFUL = 0.02  # uncorrected; a shift this clear is worth more seeds
# Least shifts, as fractions of the baseline's value.
_ROUNDING = 1e-5
_WITHOUT_SPREAD = 0.01
_COST_SHIFT = 0.25  # machines vary from night to night by more than seeds do within one
_FAR = 8  # seed deviations, beyond which a seed is worth a warning
_LARGEST = 1e100  # squares must not overflow


@dataclass(frozen=True, kw_only=True)
class Rules(MetricRules):
    gate: tuple[str, ...] = ()  # the costs that count towards the status


@dataclass(frozen=True)
class _Comparison:
    reading: Reading  # its verdict is still open
    pair: SeedSets


def judge_night(baseline: Iterable[Configuration], tonight: Sequence[Configuration], rules: Rules) -> Judgement:
    """A configuration or metric that the baseline lacks gives a `new` reading, and counts neither way."""
    known = {configuration.key: configuration for configuration in baseline}
    readings: list[Reading] = []
    troubles: list[Trouble] = []
    comparisons: list[_Comparison] = []
    for after in tonight:
        before = known.get(after.key)
        troubles += _troubles(before, after, rules)
        for metric in after.metrics:
            if outdated := _is_outdated(metric, before, after):
                description = Note("baseline-outdated", metric=metric)
                troubles.append(Trouble(axes=after.axes, kind="unjudged", description=description))
            reading, pair = _read(metric, None if outdated else before, after, rules)
            if pair is None:
                readings.append(reading)
            elif _lacks_a_yardstick(reading, pair, rules):
                readings.append(reading)
                troubles += [_one_seed(reading)] if reading.gates else []
            else:
                comparisons.append(_Comparison(reading, pair))
    warnings = []
    for gates in (True, False):
        family = [each for each in comparisons if each.reading.gates == gates]
        for comparison, reading in zip(family, _decide(family, rules), strict=True):
            readings.append(reading)
            warnings += _far_seeds(reading, comparison.pair, rules)
    compared = any(configuration.key in known for configuration in tonight)
    return Judgement(
        status=_status(readings, troubles, compared),
        readings=tuple(readings),
        troubles=tuple(troubles),
        warnings=tuple(warnings),
    )


def _status(readings: Sequence[Reading], troubles: Sequence[Trouble], compared: bool) -> Status:
    found = {reading.verdict for reading in readings if reading.gates} | {trouble.kind for trouble in troubles}
    if found & {"worse", "failure"}:
        return "regressed"
    if "unjudged" in found or not found:
        return "broken"
    if not compared:
        return "baseline"
    return "improved" if found & {"better", "recovery"} else "ok"


def _troubles(before: Configuration | None, after: Configuration, rules: Rules) -> Iterator[Trouble]:
    if before is None:
        if after.absent and after.absent.code == "no-environment":
            yield Trouble(axes=after.axes, kind="unjudged", description=after.absent)
        return
    if after.absent:
        yield Trouble(axes=after.axes, kind="unjudged", description=Note("baseline-not-run", reason=after.absent))
    finished_before = {sample.seed for sample in before.samples if not sample.failure}
    failed_before = {sample.seed for sample in before.samples if sample.failure}
    failed = [sample for sample in after.samples if sample.failure]
    newly_failed = [sample for sample in failed if sample.seed in finished_before or not failed_before]
    if newly_failed:
        first, seeds = newly_failed[0], len(after.samples)
        description = Note(
            "newly-failed", failed=len(newly_failed), seeds=seeds, failure=first.failure, reason=first.reason
        )
        yield Trouble(axes=after.axes, kind="failure", description=description)
    elif after.samples and not failed and not finished_before:
        yield Trouble(axes=after.axes, kind="recovery", description=Note("now-finishes"))
    for metric in _vanished(before, after, rules):
        yield Trouble(axes=after.axes, kind="unjudged", description=Note("metric-vanished", metric=metric))


def _is_outdated(metric: str, before: Configuration | None, after: Configuration) -> bool:
    """Whether the baseline took this number by a rule that gives another value for this script."""
    is_loss = re.fullmatch(r"loss(_\d+)?", metric)
    return bool(before and before.sums_discarded and after.discards and is_loss and metric in before.metrics)


def _vanished(before: Configuration, after: Configuration, rules: Rules) -> Iterator[str]:
    def missing(configuration: Configuration, metric: str) -> int:
        return sum(not sample.failure and metric not in sample.values for sample in configuration.samples)

    no_longer_asked = set(before.named) - set(after.named)
    for metric in before.metrics:
        gone = missing(after, metric) and (not missing(before, metric) or not after.values(metric))
        if gone and _gates(metric, rules) and metric.removeprefix("printed_") not in no_longer_asked:
            yield metric


def _gates(metric: str, rules: Rules) -> bool:
    return metric in rules.gate or rules.describe(metric).kind != "cost"


def finite_values(values: Mapping[int, float | None]) -> dict[int, float]:
    finite = {seed: value for seed, value in values.items() if value is not None and math.isfinite(value)}
    return {seed: max(-_LARGEST, min(value, _LARGEST)) for seed, value in finite.items()}


def _read(
    metric: str, before: Configuration | None, after: Configuration, rules: Rules
) -> tuple[Reading, SeedSets | None]:
    """The reading, with the pair of values if only a test can settle it."""
    old, new = before.values(metric) if before else {}, after.values(metric)
    pair = SeedSets(finite_values(old), finite_values(new))
    yardstick = list((pair.before if old else pair.after).values())
    reading = Reading(
        axes=after.axes,
        metric=metric,
        verdict="same" if old else "new",
        cost=rules.describe(metric).kind == "cost",
        gates=_gates(metric, rules),
        tonight=fmean(pair.after.values()) if pair.after else None,
        baseline=fmean(pair.before.values()) if pair.before else None,
        seed_deviation=math.sqrt(variance(yardstick)) if len(yardstick) > 1 else None,
    )
    lost_before, lost = len(old) - len(pair.before), len(new) - len(pair.after)
    # Where the odd seed already went non-finite, other random numbers pick other seeds, and a few more or fewer.
    if pair.before and lost and (not lost_before or not pair.after):
        description = Note("newly-non-finite", metric=metric, lost=lost, seeds=len(new), lost_before=lost_before)
        return replace(reading, verdict="worse", description=description), None
    if old and not pair.before and not lost:
        return replace(reading, verdict="better", description=Note("finite-again", metric=metric)), None
    return reading, pair if pair.before and pair.after else None


def _lacks_a_yardstick(reading: Reading, pair: SeedSets, rules: Rules) -> bool:
    stated = reading.cost or rules.describe(reading.metric).tolerance is not None
    return pair.noise.freedom == 0 and not stated and abs(pair.shift) > _ROUNDING * abs(reading.baseline or 0)


def _one_seed(reading: Reading) -> Trouble:
    description = Note("shift-of-one-seed", metric=reading.metric, before=reading.baseline, after=reading.tonight)
    return Trouble(axes=reading.axes, kind="unjudged", description=description)


def _least_shift(reading: Reading, pair: SeedSets, rules: Rules) -> float:
    size = abs(reading.baseline or 0)
    if (tolerance := rules.describe(reading.metric).tolerance) is not None:
        return tolerance
    if reading.cost:
        return _COST_SHIFT * size
    if pair.baseline_noise.variance == 0:
        return _WITHOUT_SPREAD * size
    return max(math.sqrt(pair.baseline_noise.variance), _ROUNDING * size)


def _decide(family: Sequence[_Comparison], rules: Rules) -> Iterator[Reading]:
    # Copies along an axis that changes nothing are one comparison, and what didn't move can raise no alarm.
    moved = {(*each.pair.before.values(), *each.pair.after.values()) for each in family if each.pair.shift}
    count = max(1, len(moved))
    priors = {
        metric: shared_noise([each.pair.noise for each in family if each.reading.metric == metric])
        for metric in {each.reading.metric for each in family}
    }
    for each in family:
        yield _test(each.reading, each.pair, priors[each.reading.metric], count, rules)


def _test(reading: Reading, pair: SeedSets, prior: SeedNoise, count: int, rules: Rules) -> Reading:
    least = _least_shift(reading, pair, rules)
    way = rules.describe(reading.metric).direction
    verdict: Literal["better", "worse"] = "better" if way * pair.shift > 0 else "worse"
    # Where no way is known to be better, both count as worse, and so they share that rate.
    count *= 1 if way else 2
    reading = replace(reading, least_shift=least, detectable=least, comparisons=count)
    p = 0.0  # with one seed a side, a stated tolerance is the only test
    if pair.noise.freedom:
        p = shift_p(pair, prior)
        detectable = detectable_shift(pair, prior, _FALSE_ALARMS["worse"] / count)
        reading = replace(reading, p=min(1.0, p * count), detectable=max(least, detectable))
    if abs(pair.shift) <= least:
        return reading
    if p * count > _FALSE_ALARMS[verdict]:
        return replace(reading, doubtful=verdict == "worse" and p <= _DOUBTFUL and not reading.cost)
    shift = describe_shift(reading)
    return replace(reading, verdict=verdict, description=shift if way else Note("shift-either-way", shift=shift))


def describe_shift(reading: Reading) -> Note:
    before, after = reading.baseline or 0.0, reading.tonight or 0.0
    if reading.cost and before:
        return Note("cost-shift", metric=reading.metric, before=before, after=after)
    return Note("metric-shift", metric=reading.metric, before=before, after=after, deviation=reading.seed_deviation)


def _far_seeds(reading: Reading, pair: SeedSets, rules: Rules) -> list[Note]:
    """A handful of seeds can't show that failing to learn became more common, but people should hear of it."""
    if reading.verdict != "same" or reading.cost or reading.doubtful:
        return []
    if not reading.seed_deviation or reading.baseline is None:
        return []
    way = rules.describe(reading.metric).direction
    limit = max(_FAR * reading.seed_deviation, reading.least_shift)
    gaps = [value - reading.baseline for value in pair.after.values()]
    far = sum(abs(gap) > limit and way * gap <= 0 for gap in gaps)
    return [Note("seeds-far-out", axes=reading.axes, metric=reading.metric, far=far, seeds=len(gaps))] if far else []
