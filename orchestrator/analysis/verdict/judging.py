"""Is the difference real, and which axis explains it?"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress

import numpy as np

from orchestrator.analysis.metrics import BY_NAME, MISSING_DATA, MetricRules, outcome_metrics
from orchestrator.analysis.verdict import next_steps as advice
from orchestrator.analysis.verdict import summaries
from orchestrator.analysis.verdict.assessment import Assessment, assess
from orchestrator.analysis.verdict.attribution import mimicking_pair
from orchestrator.analysis.verdict.caveats import caveats_of, lost_levels, uneven_spread
from orchestrator.analysis.verdict.contrasts import Factor, factors_of
from orchestrator.analysis.verdict.layout import Layout, configuration_of, lay_out
from orchestrator.analysis.verdict.measures import Measure, measure_costs, measure_outcomes
from orchestrator.analysis.verdict.separation import first_non_finite_step, separation_step
from orchestrator.analysis.verdict.terms import LEAST_FREEDOM
from orchestrator.errors import InputError, suggestion
from orchestrator.records.findings import CellCounts, Findings, NextStep
from orchestrator.records.notes import Note
from orchestrator.records.runs import Run, Table

# With no seed spread to measure by, only a gap of this part of the value is beyond what a seed might have done.
_GAP_WITHOUT_SEEDS = 0.25
SEEDS_FOR_UNEVEN_SPREAD = 20  # enough to show a level that fails in two seeds of five
_ASPECT_ORDER = ("failure", "non-finite", "final", "length", "learners", "spikes", "speed", "spread")


def judge(table: Table, *, metric: str | None = None, rules: MetricRules = BY_NAME, spend: float = 1.0) -> Findings:
    """Judges `metric`, or else every outcome.

    `spend` is the part of the 5% of false alarms that this call may use, for callers that make several.
    """
    metric = metric or rules.deciding
    runs = [run for run in table.runs if run.failure not in MISSING_DATA]
    failed = sum(run.failure is not None for run in table.runs)
    counts = CellCounts(done=len(table.runs) - failed, failed=failed)
    lost = lost_levels(table, runs)
    if not runs:
        blank = Findings(verdict="inconclusive", metric=metric, cells=counts, warnings=lost)
        return _stuck(blank, "no-run-started", "mend-what-stopped-runs")
    layout = lay_out(runs, table.axes, whole=table.whole, rules=rules)
    metrics = chosen_metrics(runs, metric, rules)
    dead_seeds = layout.seeds_change_nothing() and bool(metrics)
    measures = measure_outcomes(layout, metrics, rules)
    assessments = _assess_all(layout, measures, table.bystanders, spend, dead_seeds)
    costs = [assess(layout, cost).findings for cost in measure_costs(layout, rules) if cost.metric != metric]
    factors = factors_of(layout, range(len(layout.configurations)))
    findings = Findings(
        verdict="inconclusive",
        metric=metrics[0] if metrics else None,
        confounded=tuple(factor.axes for factor in factors if len(factor.axes) > 1),
        metrics=tuple(assessment.findings for assessment in assessments),
        costs=tuple(costs),
        reproducible=layout.repeats_match(),
        cells=counts,
        warnings=lost
        + caveats_of(layout, metrics, assessments)
        + ((Note("seed-noise-unknown"),) if dead_seeds else ()),
    )
    if any(assessment.suspects for assessment in assessments):
        return _diverged(findings, layout, factors, assessments, rules)
    if len(layout.configurations) == 1 < len({configuration_of(run, table.axes) for run in table.runs}):
        return _stuck(findings, "one-configuration-started", "mend-what-stopped-runs")
    return _not_diverged(findings, layout, assessments, dead_seeds)


def chosen_metrics(runs: Sequence[Run], metric: str | None, rules: MetricRules) -> list[str]:
    if metric is None:
        return outcome_metrics(runs, rules)
    known = sorted({name for run in runs for name in run.curves})
    if known and metric not in known:
        raise InputError(f"No run recorded '{metric}'. They have: {', '.join(known)}.{suggestion(metric, known)}")
    return [metric]


def _assess_all(
    layout: Layout, measures: Sequence[Measure], bystanders: Sequence[str], spend: float, dead_seeds: bool
) -> list[Assessment]:
    assessments: list[Assessment] = []
    for measure in measures:
        if dead_seeds and not measure.is_binary and measure.aspect != "length" and measure.tolerance is None:
            measure = replace(measure, floor=_GAP_WITHOUT_SEEDS * float(np.nanmax(np.abs(measure.values))))
        if measure.aspect == "speed":
            # A mean over many steps can be far steadier than the outcome, which is the yardstick that matters.
            final = assessments[-1]
            if measure.tolerance is None and not final.logged:
                measure = replace(measure, floor=max(measure.floor, final.findings.seed_deviation or 0.0))
        assessments.append(assess(layout, measure, bystanders=bystanders, spend=spend))
    return assessments


def _led_by(findings: Findings, lead: Assessment) -> Findings:
    return replace(
        findings,
        metric=lead.measure.metric or None,
        aspect=lead.measure.aspect,
        ranking=lead.findings.ranking,
        noise_share=lead.findings.noise_share,
        seed_deviation=lead.findings.seed_deviation,
        detectable_effect=lead.detectable,
    )


def _diverged(
    findings: Findings, layout: Layout, factors: Sequence[Factor], assessments: Sequence[Assessment], rules: MetricRules
) -> Findings:
    guilty = [assessment for assessment in assessments if assessment.suspects]
    lead = min(guilty, key=lambda one: _lead_order(one, findings.metric, rules))
    guilty.sort(key=lambda assessment: assessment is not lead)
    culprits = tuple(dict.fromkeys(axis for assessment in guilty for axis in assessment.findings.culprits))
    causes = [group for assessment in guilty for group in assessment.confounded if not set(group) & set(culprits)]
    causes = _distinct(causes)
    axes = [axis for axis in lead.suspects if axis in layout.axes]
    clear = [trial for trial in lead.trials if trial.clear and set(summaries.axes_of(trial, layout)) <= set(axes)]
    trial = min(clear or lead.trials, key=lambda trial: 1.0 if trial.adjusted_p is None else trial.adjusted_p)
    sides = summaries.sides_of(layout, lead.measure, axes, trial)
    # A metric that is printed once has no step to give, and the loss may.
    losses = [one.measure for one in guilty[1:] if (one.measure.metric, one.measure.aspect) == ("loss", "final")]
    partings = chain(
        [_separation(layout, lead.measure, sides)],
        (
            _separation(layout, loss, summaries.sides_of(layout, loss, axes))
            for loss in losses
            if rules.is_own(lead.measure.metric)
        ),
    )
    mimicked = [(axis, pair) for axis in culprits if (pair := mimicking_pair(factors, axis, culprits))]
    steps = [advice.untie(layout, group) for group in causes] + [advice.rule_out(layout, *each) for each in mimicked]
    return replace(
        _led_by(findings, lead),
        verdict="diverged",
        summary=summaries.divergence(layout, lead, culprits, causes, lasts=_lasts(lead, assessments)),
        evidence=summaries.gap(layout, lead, sides, trial),
        culprits=culprits,
        confounded=tuple(_distinct([*causes, *findings.confounded])),
        separation_step=next((step for step in partings if step is not None), None),
        next_steps=tuple(steps),
    )


def _lasts(lead: Assessment, assessments: Sequence[Assessment]) -> bool:
    """A mean over many steps shows a steady gap with fewer seeds than the end does. That is no change of speed."""
    early = next((term for term in lead.findings.ranking if term.culprit and term.effect), None)
    ends = [a.findings for a in assessments if (a.measure.metric, a.measure.aspect) == (lead.measure.metric, "final")]
    late = next((term for end in ends for term in end.ranking if early and term.term == early.term), None)
    if not (early and early.effect and late and late.effect and late.p is not None):
        return False
    same_order = sorted(early.levels, key=early.levels.__getitem__) == sorted(late.levels, key=late.levels.__getitem__)
    return same_order and late.p < 0.05 and late.effect >= early.effect / 2


def _lead_order(assessment: Assessment, primary: str | None, rules: MetricRules) -> tuple[float, ...]:
    """A crash, then the user's own metric, the fuller answer, and the first metric unless another is far plainer."""
    found = assessment.findings
    noise = round(found.noise_share or 0.0, 9) - (0.25 if found.metric == primary else 0.0)
    standing = 0 if assessment.measure.is_binary else 1 if rules.is_own(found.metric) else 2
    return (not found.culprits, standing, _ASPECT_ORDER.index(found.aspect), -len(found.culprits), noise)


def _distinct(groups: Sequence[tuple[str, ...]]) -> list[tuple[str, ...]]:
    return [group for group in dict.fromkeys(groups) if not any(set(group) < set(other) for other in groups)]


def _separation(
    layout: Layout, measure: Measure, sides: tuple[summaries.ComparedSide, summaries.ComparedSide]
) -> int | None:
    if measure.aspect in ("failure", "length", "spread"):
        return None
    lower, higher = sorted(sides, key=lambda side: side.mean)
    if measure.aspect == "spikes":
        return min((step for index in higher.runs for step in measure.spikes[index].steps), default=None)
    if measure.aspect == "non-finite":
        bad = [index for index in higher.runs if measure.values[index]]
        return first_non_finite_step([layout.runs[index].curves[measure.metric] for index in bad])
    return separation_step(*([layout.runs[i].curves[measure.metric] for i in side.runs] for side in (lower, higher)))


def _not_diverged(findings: Findings, layout: Layout, assessments: Sequence[Assessment], dead_seeds: bool) -> Findings:
    finals = [assessment for assessment in assessments if assessment.measure.aspect == "final"]
    unsettled = [assessment for assessment in assessments if assessment.open_trials]
    if unsettled and not layout.is_identical() and not (dead_seeds and not unsettled[0].measure.is_binary):
        return _open(findings, layout, min(unsettled, key=lambda one: _ASPECT_ORDER.index(one.measure.aspect)))
    if not finals:
        return _without_outcome(findings, layout)
    lead = next((assessment for assessment in finals if assessment.trials), finals[0])
    findings = _led_by(findings, lead)
    if dead_seeds:
        stuck = _stuck(findings, "seeds-changed-nothing", "use-the-seed")
        if lead.trials and lead.trials[0].shown.effect:
            sides = summaries.sides_of(layout, lead.measure, summaries.axes_of(lead.trials[0], layout), lead.trials[0])
            return replace(stuck, evidence=summaries.gap(layout, lead, sides, lead.trials[0]))
        return stuck
    if unseen := _unmeasured_levels(layout, finals):
        return _stuck(findings, "levels-without-outcome", "read-those-logs", levels=unseen)
    axes = summaries.varying_axes(layout)
    if layout.is_identical():
        return replace(
            findings,
            verdict="identical",
            summary=Note("no-number-changes", axes=axes),
            evidence=Note("same-bits-by-seed", runs=len(layout.runs), seeds=layout.seed_count),
            metrics=tuple(replace(found, verdict="identical") for found in findings.metrics),
            detectable_effect=None,
        )
    if not lead.trials:
        return _one_configuration(findings, layout, lead)
    judged = [assessment.measure.metric for assessment in finals if assessment.trials]
    summary = Note("no-axis-matters", axes=axes, metrics=judged, tolerance=lead.measure.tolerance)
    uneven = list(filter(None, (uneven_spread(layout, assessment.measure, len(finals)) for assessment in finals)))
    if uneven and layout.seed_count < SEEDS_FOR_UNEVEN_SPREAD:
        step = advice.run_seeds(SEEDS_FOR_UNEVEN_SPREAD)
        summary = Note("level-unsteady", remedy=step.reason)
        return replace(findings, summary=summary, evidence=uneven[0], next_steps=(step,))
    findings = replace(findings, warnings=(*findings.warnings, *uneven))
    return replace(findings, verdict="within-noise", summary=summary, evidence=summaries.power(layout, lead))


def _unmeasured_levels(layout: Layout, finals: Sequence[Assessment]) -> list[str]:
    measured = np.any([~np.isnan(assessment.measure.values) for assessment in finals], axis=0)
    unseen = []
    for axis in layout.axes:
        levels = layout.level(axis)
        seen = set(compress(levels, measured))
        unseen += [f"{axis}={level}" for level in dict.fromkeys(levels) if level not in seen]
    return unseen


def _open(findings: Findings, layout: Layout, lead: Assessment) -> Findings:
    trial = min(lead.open_trials, key=lambda trial: (trial.adjusted_p or 1.0, len(trial.factors) != 1))
    axes = summaries.axes_of(trial, layout)
    steps = [advice.more_seeds(layout, lead), *(advice.untie(layout, group) for group in findings.confounded)]
    summary = Note("gap-may-be-chance", axes=axes, remedy=steps[0].reason)
    if (count := trial.shown.seeds[0]) < 3:
        summary = Note("too-few-replicates", **summary.fields, **summaries.replicates(layout, count))
    elif (repeated := len(layout.runs) - len(layout.configurations)) < LEAST_FREEDOM:
        summary = Note("noise-barely-measured", repeated=repeated, remedy=steps[0].reason)
    return replace(
        _led_by(findings, lead),
        summary=summary,
        evidence=summaries.gap(layout, lead, summaries.sides_of(layout, lead.measure, axes, trial), trial),
        next_steps=tuple(steps),
    )


def _one_configuration(findings: Findings, layout: Layout, lead: Assessment) -> Findings:
    if len(layout.configurations) > 1:
        return _stuck(findings, "one-configuration-finite", "read-other-logs", metric=findings.metric)
    if findings.reproducible is None:
        values = [float(value) for value in lead.measure.values if math.isfinite(value)]
        ending = {"metric": lead.measure.metric, "value": statistics.fmean(values or [math.nan]), "runs": len(values)}
        stuck = _stuck(findings, "one-configuration", "add-axis-or-repeats", **ending, symptoms=())
        stuck = replace(stuck, next_steps=(NextStep(reason=Note("check-your-script")), *stuck.next_steps))
        return replace(stuck, evidence=summaries.power(layout, lead)) if findings.seed_deviation else stuck
    if layout.seed_count < 2:
        step = advice.run_seeds(advice.USUAL_SEEDS)
        return replace(findings, summary=Note("repeats-differ-in-one-seed"), evidence=step.reason, next_steps=(step,))
    summary = Note("only-repeats-differ")
    return replace(findings, verdict="within-noise", summary=summary, evidence=summaries.power(layout, lead))


def _stuck(findings: Findings, why: str, remedy: str, **facts: object) -> Findings:
    """`why` and `remedy` are the codes of notes."""
    step = NextStep(reason=Note(remedy))
    return replace(findings, summary=Note(why, **facts), evidence=step.reason, next_steps=(step,))


def _without_outcome(findings: Findings, layout: Layout) -> Findings:
    if all(run.failure for run in layout.runs):
        return _stuck(findings, "every-run-failed", "read-a-log")
    if any(findings.metric in run.curves for run in layout.runs if not run.failure):
        return _stuck(findings, "every-run-non-finite", "add-working-configuration", metric=findings.metric)
    return _stuck(findings, "no-outcome-recorded", "name-a-printed-metric")
