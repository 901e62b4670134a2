"""The warnings that go with a verdict: what it leaves out, and what it had to assume."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import special

from orchestrator.analysis.verdict.assessment import Assessment
from orchestrator.analysis.verdict.layout import Array, Layout
from orchestrator.analysis.verdict.measures import Measure
from orchestrator.records.notes import Note
from orchestrator.records.runs import Run, Table

_WIDER = 4
_BY_CHANCE = 0.005  # how often normal noise may give the ratio of two deviations
_FEWEST_SEEDS = 4


def lost_levels(table: Table, runs: Sequence[Run]) -> tuple[Note, ...]:
    missing = len(table.runs) - len(runs)
    if not missing:
        return ()
    kept = {level for run in runs for level in run.axes.items()}
    levels = [(axis, run.axes[axis]) for run in table.runs for axis in table.axes if axis in run.axes]
    lost = [f"{axis}={level}" for axis, level in dict.fromkeys(levels) if (axis, level) not in kept]
    return (Note("runs-never-started", count=missing, levels=lost if runs else []),)


def caveats_of(layout: Layout, metrics: Sequence[str], assessments: Sequence[Assessment]) -> tuple[Note, ...]:
    caveats = []
    jointly = any(assessment.suspects for assessment in assessments if assessment.measure.with_non_finite)
    for assessment in assessments:
        measure = assessment.measure
        if measure.is_binary and not measure.with_non_finite and not (assessment.suspects or jointly):
            code = "failures-unexplained" if measure.aspect == "failure" else "non-finite-unexplained"
            count = int(np.nansum(measure.values))
            caveats.append(Note(code, metric=measure.metric, count=count, runs=len(layout.runs)))
        if measure.aspect == "final" and (step := measure.horizon) is not None:
            caveats.append(Note("compared-up-to-step", metric=measure.metric, step=step, left_out=measure.too_short))
        if measure.aspect == "final" and measure.shared_steps:
            caveats.append(Note("compared-on-shared-steps", metric=measure.metric, count=measure.shared_steps))
    caveats += _own_ends(layout, assessments)
    finished = [run for run in layout.runs if not run.failure]
    recorded = Counter(name for run in finished for name, curve in run.curves.items() if len(curve.values))
    judged = {assessment.measure.metric for assessment in assessments}
    for metric in metrics:
        if 0 < recorded[metric] < len(finished):
            count = len(finished) - recorded[metric]
            caveats.append(Note("metric-missing-from-runs", metric=metric, count=count, runs=len(finished)))
        if recorded[metric] and metric not in judged:
            caveats.append(Note("metric-never-finite", metric=metric))
    return tuple(caveats)


def _own_ends(layout: Layout, assessments: Sequence[Assessment]) -> list[Note]:
    first = next((one.measure for one in assessments if one.measure.aspect == "final"), None)
    if not layout.whole or first is None:
        return []
    curves = [run.curves[first.metric] for run in layout.runs if not run.failure and first.metric in run.curves]
    steps = [curve.steps_run for curve in curves if curve.steps_run]
    return [Note("compared-at-own-ends", fewest=min(steps), most=max(steps))] if len(set(steps)) > 1 else []


def uneven_spread(layout: Layout, measure: Measure, outcomes: int) -> Note | None:
    """The axis whose levels differ most in their seed deviation, which a comparison of means can't show."""
    freedom = max(layout.seed_count, _FEWEST_SEEDS) - 1
    wider = max(_WIDER, math.sqrt(special.fdtri(freedom, freedom, 1 - _BY_CHANCE / 2 / outcomes)))
    found = []
    for axis in layout.axes:
        levels = np.array(layout.level(axis))
        spreads = sorted(
            (spread, level)
            for level in dict.fromkeys(levels.tolist())
            if (spread := _deviation(layout, measure.values, levels == level)) > measure.floor
        )
        if spreads and spreads[-1][0] > max(wider * spreads[0][0], measure.tolerance or 0.0):
            found.append((spreads[-1][0] / spreads[0][0], axis, spreads[0], spreads[-1]))
    if not found:
        return None
    _, axis, (narrow, steady), (wide, unsteady) = max(found)
    sides = {"steady": steady, "narrow": narrow, "unsteady": unsteady, "wide": wide}
    return Note("uneven-seed-spread", metric=measure.metric, axis=axis, **sides)


def _deviation(layout: Layout, values: Array, chosen: Array) -> float:
    """Within configurations; NaN if none has enough seeds."""
    chosen = chosen & ~np.isnan(values)
    groups = (chosen & (layout.configuration == own) for own in np.unique(layout.configuration[chosen]))
    with np.errstate(over="ignore", invalid="ignore"):
        variances = [values[group].var(ddof=1) for group in groups if len(set(layout.seed[group])) >= _FEWEST_SEEDS]
    return math.sqrt(sum(variances) / len(variances)) if variances else math.nan
