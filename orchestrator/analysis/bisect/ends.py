"""Whether two ends differ by more than seed noise, and in what."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import Literal

import numpy as np

from orchestrator.analysis.bisect.contrast import EndContrast, PointReading
from orchestrator.analysis.bisect.lab import PointRun, Stuck
from orchestrator.analysis.bisect.trials import Ends, Trials
from orchestrator.analysis.metrics import MISSING_DATA, MetricRules, outcome_metrics
from orchestrator.analysis.verdict.judging import judge
from orchestrator.records.bisection import Point
from orchestrator.records.findings import Findings, MetricFindings
from orchestrator.records.notes import NOTHING, Note
from orchestrator.records.runs import Curve, Table

# The ends are looked at several times, so one look must be this clear. A weaker one must hold at the last look too.
_CLEAR = 0.005
_PLAIN_DELAY = 3  # seed deviations
_FEWEST_SEEDS = 3
_MOST_SEEDS = 10


@dataclass(frozen=True, kw_only=True)
class Criteria(MetricRules):
    seeds: int = 5  # with fewer, the ends aren't said to be alike
    metric: str | None = None
    shortcut: bool = True  # benchmarks turn it off, to compare

    @property
    def is_cost(self) -> bool:
        return self.describe(self.metric or "").kind == "cost"

    @property
    def is_time(self) -> bool:
        return self.is_cost and self.describe(self.metric or "").summary != "peak"


@dataclass(frozen=True)
class Undecided:
    verdict: Literal["no-difference", "inconclusive"]
    summary: Note
    evidence: Note = NOTHING
    seeds: int | None = None


def confirm(trials: Trials, good: Point, bad: Point, criteria: Criteria, stage: str = "ends") -> Ends | Undecided:
    """Adds seeds until the two are clearly apart or clearly alike."""
    if good == bad:
        return Undecided("no-difference", Note("ends-same"))
    counts = _seed_counts(criteria, trials.lab.slots)
    for count in counts:
        trials.run((point, seed) for seed in range(count) for point in (good, bad))
        samples = [tuple(trials.samples(point)[seed] for seed in range(count)) for point in (good, bad)]
        _check_that_they_ran(*samples)
        findings = _judged(samples[0], samples[1], criteria)
        # Where seeds change nothing, more of them tell nothing.
        dead_seeds = all(_same_curves(sample, end[0], criteria) for end in samples for sample in end)
        alike = _same_curves(samples[0][0], samples[1][0], criteria)
        if dead_seeds and alike and _is_open(findings) and not findings.culprits:
            findings = replace(findings, verdict="identical")
        contrast = _clearest(findings, criteria, *samples, settle=dead_seeds or count == counts[-1])
        silent = not any(
            sample.run.failure or outcome_metrics([sample.run], criteria) for end in samples for sample in end
        )
        if (
            contrast
            or dead_seeds
            or (silent and not criteria.metric)
            or (count >= criteria.seeds and not _is_open(findings))
        ):
            break
    shown = contrast or EndContrast(findings.metric, "final", samples[0], samples[1], criteria)
    if stage == "ends":
        trials.warnings += findings.warnings
        trials.record(good, stage, PointReading("good"), shown)
    trials.record(bad, stage, PointReading("bad" if contrast else "unclear" if _is_open(findings) else "good"), shown)
    return Ends(good, bad, contrast, evidence_of(contrast)) if contrast else _undecided(findings, shown)


def clear_contrast(good: tuple[PointRun, ...], bad: tuple[PointRun, ...], criteria: Criteria) -> EndContrast | None:
    """How two sets of finished runs differ at their end, if one look at them is clear enough."""
    findings = _judged(good, bad, criteria)
    finals = tuple(found for found in findings.metrics if found.aspect == "final")
    return _clearest(replace(findings, metrics=finals), criteria, good, bad, settle=False)


def remaining_fault(trials: Trials, ends: Ends, rest: Point, criteria: Criteria) -> Ends | None:
    """The ends of a search for another cause, or None if `rest` is good. Being nearer the good end isn't enough."""
    if rest == ends.good:
        return None
    trials.run((rest, seed) for seed in ends.contrast.seeds(len(ends.contrast.good))[:2])
    outcome = trials.read([rest], ends, "put back", proof=True)[0].outcome
    if outcome == "good" and _like_the_good_end(trials, ends, rest):
        return None
    again = confirm(trials, ends.good, rest, criteria, stage="put back")
    if isinstance(again, Ends) and _is_worse(again.contrast, ends.contrast, criteria):
        return again
    if outcome == "good" or isinstance(again, Ends) or again.verdict == "no-difference":
        trials.record(rest, "put back", PointReading("good"), ends.contrast)
        return None
    raise Stuck("put-back-unclear")


def _seed_counts(criteria: Criteria, slots: int) -> list[int]:
    first = max(_FEWEST_SEEDS, min(criteria.seeds, slots // 2))
    return sorted({count for count in (first, 4, 5, criteria.seeds, _MOST_SEEDS) if count >= first})


def _judged(good: Sequence[PointRun], bad: Sequence[PointRun], criteria: Criteria) -> Findings:
    table, name = _table(good, bad), criteria.metric or ""
    if not criteria.is_cost or not any(name in run.curves for run in table.runs):
        return judge(table, metric=criteria.metric, rules=criteria)
    # A cost stands in for the only outcome: runs with equal numbers aren't alike if their times differ.
    cost, runs = criteria.describe(name), []
    for run in table.runs:
        values = np.array([cost.value(run.curves[name])] if name in run.curves else [])
        runs.append(replace(run, curves={"cost": Curve(np.arange(len(values)), values)}, bits=None))
    rules = MetricRules(tolerance={} if cost.tolerance is None else {"cost": cost.tolerance})
    findings = judge(replace(table, runs=tuple(runs)), rules=rules)
    return replace(findings, metric=name, metrics=tuple(replace(m, metric=name) for m in findings.metrics), warnings=())


def _table(good: Sequence[PointRun], bad: Sequence[PointRun]) -> Table:
    runs = [
        replace(sample.run, id=f"{end}-{seed}", axes={"end": end}, seed=str(seed))
        for end, samples in (("good", good), ("bad", bad))
        for seed, sample in enumerate(samples)
    ]
    return Table(tuple(runs), ("end",), whole=True)


def _same_curves(one: PointRun, other: PointRun, criteria: Criteria) -> bool:
    names = [criteria.metric or ""] if criteria.is_cost else outcome_metrics([one.run, other.run], criteria)
    pairs = [(one.run.curves.get(name), other.run.curves.get(name)) for name in names]
    alike = all(a and b and np.array_equal(a.values, b.values) for a, b in pairs)
    return bool(pairs) and alike and not (one.run.failure or other.run.failure)


def _check_that_they_ran(good: Sequence[PointRun], bad: Sequence[PointRun]) -> None:
    for end, samples in (("good", good), ("bad", bad)):
        if unbuilt := next((sample for sample in samples if sample.run.failure in MISSING_DATA), None):
            raise Stuck("end-unbuildable", end=end, reason=unbuilt.reason)
    if all(sample.run.failure for sample in good):
        raise Stuck(
            "both-ends-fail" if all(each.run.failure for each in bad) else "good-end-fails", reason=good[0].reason
        )


def _clearest(
    findings: Findings, rules: MetricRules, good: tuple[PointRun, ...], bad: tuple[PointRun, ...], *, settle: bool
) -> EndContrast | None:
    """Of the outcomes that diverged, the one that tells a trial's side with the fewest seeds."""
    if findings.verdict != "diverged":
        return None
    diverged = [
        (found, EndContrast(found.metric, found.aspect, good, bad, rules))
        for found in findings.metrics
        if found.culprits and found.aspect in ("failure", "non-finite", "final", "speed")  # what one trial can show
    ]
    for aspect in ("failure", "non-finite"):
        for _, contrast in diverged:
            if contrast.aspect == aspect:
                return _checked(replace(contrast, metric=None) if aspect == "failure" else contrast)
    diverged = [(found, contrast) for found, contrast in diverged if settle or not _is_slight_delay(contrast)]
    clear = any(_p(found) <= _CLEAR for found, _ in diverged)
    contrasts = [contrast for _, contrast in diverged if contrast.separation > 0]
    return max(contrasts, key=lambda contrast: contrast.separation, default=None) if clear or settle else None


def _is_slight_delay(contrast: EndContrast) -> bool:
    """A change of speed counts from one deviation of the final value, which a few seeds may put far too low."""
    gap = abs(contrast.means[1] - contrast.means[0]) if contrast.separation > 0 else 0.0
    return contrast.aspect == "speed" and gap < _PLAIN_DELAY * replace(contrast, aspect="final").deviation


def _checked(contrast: EndContrast) -> EndContrast:
    if sum(map(contrast.shows_fault, contrast.bad)) <= sum(map(contrast.shows_fault, contrast.good)):
        raise Stuck("ends-swapped", aspect=contrast.aspect)
    return contrast


def _p(found: MetricFindings) -> float:
    return min((term.p for term in found.ranking if term.p is not None), default=1.0)


def _is_open(findings: Findings) -> bool:
    return findings.verdict not in ("identical", "within-noise")


def _undecided(findings: Findings, shown: EndContrast) -> Undecided:
    evidence = evidence_of(shown) if shown.separation >= 0 else NOTHING
    if not _is_open(findings):
        summary = Note("ends-identical" if findings.verdict == "identical" else "ends-within-noise")
        return Undecided("no-difference", summary, evidence)
    seeds = next((step.seeds for step in findings.next_steps if step.seeds), None)
    reasons = tuple(step.reason for step in findings.next_steps if not step.seeds)
    return Undecided("inconclusive", Note("ends-unclear", reasons=reasons), evidence, seeds)


def evidence_of(contrast: EndContrast) -> Note:
    facts = {"metric": contrast.metric, "seeds": len(contrast.good)}
    if contrast.numeric:
        good, bad = contrast.means
        return Note("end-means", good=good, bad=bad, deviation=contrast.deviation, aspect=contrast.aspect, **facts)
    good, bad = (sum(map(contrast.shows_fault, end)) for end in (contrast.good, contrast.bad))
    if contrast.aspect == "failure":
        reason = next(sample.reason or sample.run.failure for sample in contrast.bad if sample.run.failure)
        return Note("end-failures", good=good, bad=bad, reason=reason, **facts)
    return Note("end-non-finite", good=good, bad=bad, **facts)


def _like_the_good_end(trials: Trials, ends: Ends, rest: Point) -> bool:
    """A screen on every metric, which spares most searches a second comparison with many seeds."""
    samples, good = trials.samples(rest), ends.contrast.good
    metrics = outcome_metrics((sample.run for sample in good), ends.contrast.rules)
    for metric in dict.fromkeys([*metrics, *filter(None, [ends.contrast.metric])]):
        value = replace(ends.contrast, metric=metric, aspect="final").value
        theirs = [value(sample) for sample in good if math.isfinite(value(sample))]
        ours = [value(sample) for sample in samples.values()]
        if len(theirs) < 2:
            continue
        spread = stdev(theirs)
        copies = all(
            seed < len(good) and abs(value(s) - value(good[seed])) <= spread / 10 for seed, s in samples.items()
        )
        if not copies and not abs(fmean(ours) - fmean(theirs)) <= 2 * spread * math.sqrt(
            1 / len(ours) + 1 / len(theirs)
        ):
            return False
    return True


def _is_worse(remaining: EndContrast, fault: EndContrast, criteria: Criteria) -> bool:
    """False where the other changes only improve on the good end."""
    if not remaining.numeric:
        return True
    shift = remaining.means[1] - remaining.means[0]
    if remaining.metric == fault.metric and fault.numeric:
        return shift * (fault.means[1] - fault.means[0]) > 0
    return shift * criteria.describe(remaining.metric or "").direction <= 0
