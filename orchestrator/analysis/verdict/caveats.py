"""The warnings that go with a verdict: what it leaves out, and what it had to assume."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from orchestrator.analysis.verdict.assessment import Assessment
from orchestrator.analysis.verdict.layout import Layout
from orchestrator.phrases import counted, listed
from orchestrator.records.runs import Run, Table


def lost_levels(table: Table, runs: Sequence[Run]) -> tuple[str, ...]:
    missing = len(table.runs) - len(runs)
    if not missing:
        return ()
    kept = {level for run in runs for level in run.axes.items()}
    levels = [(axis, run.axes[axis]) for run in table.runs for axis in table.axes if axis in run.axes]
    lost = [f"{axis}={level}" for axis, level in dict.fromkeys(levels) if (axis, level) not in kept]
    untested = f" The verdict says nothing of {listed(lost, 'or')}." if lost and runs else ""
    return (f"{counted(missing, 'run')} never started, for want of an environment.{untested}",)


def caveats_of(layout: Layout, metrics: Sequence[str], assessments: Sequence[Assessment]) -> tuple[str, ...]:
    caveats = []
    jointly = any(assessment.suspects for assessment in assessments if assessment.measure.with_non_finite)
    for assessment in assessments:
        measure = assessment.measure
        if measure.is_binary and not measure.with_non_finite and not (assessment.suspects or jointly):
            event = "failed" if measure.aspect == "failure" else f"ended with a non-finite {measure.metric}"
            count = int(np.nansum(measure.values))
            caveats.append(f"{count} of {len(layout.runs)} runs {event}, and no axis is shown to be the cause.")
        if measure.aspect == "final" and measure.horizon is not None:
            short = f", without {counted(measure.too_short, 'run')} that ended sooner" if measure.too_short else ""
            caveats.append(f"Runs differ in length: {measure.metric} is compared up to step {measure.horizon}{short}.")
    caveats += _own_ends(layout, assessments)
    finished = [run for run in layout.runs if not run.failure]
    recorded = Counter(name for run in finished for name, curve in run.curves.items() if len(curve.values))
    judged = {assessment.measure.metric for assessment in assessments}
    for metric in metrics:
        if 0 < recorded[metric] < len(finished):
            caveats.append(f"{metric} is missing from {len(finished) - recorded[metric]} of {len(finished)} runs.")
        if recorded[metric] and metric not in judged:
            caveats.append(f"{metric} ends NaN or infinite in every run.")
    return tuple(caveats)


def _own_ends(layout: Layout, assessments: Sequence[Assessment]) -> list[str]:
    first = next((one.measure for one in assessments if one.measure.aspect == "final"), None)
    if not layout.whole or first is None:
        return []
    curves = [run.curves[first.metric] for run in layout.runs if not run.failure and first.metric in run.curves]
    steps = [curve.steps_run for curve in curves if curve.steps_run]
    if len(set(steps)) < 2:
        return []
    return [f"Runs end after {min(steps):,} to {max(steps):,} steps, and each one's outcome is taken at its own end."]
