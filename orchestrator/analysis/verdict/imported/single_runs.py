"""One run a side proves nothing, but its curves can still say where to look."""

from dataclasses import dataclass

import numpy as np

from orchestrator.analysis.metrics import MetricRules, final_value, outcome_metrics
from orchestrator.analysis.verdict.aspects.steps import at_steps, shared_steps
from orchestrator.analysis.verdict.layout import Array
from orchestrator.records.runs import Curve, Table

_FEWEST_POINTS = 5
_STRETCH = 50  # points, over which a curve's noise is taken to be steady
_SMOOTHEST = 1e-3  # of a curve's values: no curve's noise counts as less


@dataclass(frozen=True)
class Parting:
    metric: str
    step: int | None  # from which the gap stays beyond the noise; None if it doesn't
    gap: float  # at the end
    noise: float  # from one logged step to the next, at the end
    equal_until: int | None  # the last step up to which the numbers are the same


def parting_of(table: Table, metric: str | None, rules: MetricRules) -> Parting | None:
    """Of two runs, in the metric whose gap is the largest beside its noise."""
    if len(table.runs) != 2 or table.runs[0].axes == table.runs[1].axes:
        return None
    names = [metric] if metric else outcome_metrics(table.runs, rules)
    pairs = {name: [run.curves[name] for run in table.runs if name in run.curves] for name in names}
    found = [parting for name, pair in pairs.items() if len(pair) == 2 and (parting := _parting(name, *pair))]
    return max(found, key=lambda parting: parting.gap / parting.noise, default=None)


def _parting(metric: str, one: Curve, other: Curve) -> Parting | None:
    steps = shared_steps({0: one, 1: other}, np.arange(2))
    if steps is None:
        steps = min(one.steps, other.steps, key=len)
        steps = steps[(steps >= max(one.steps[0], other.steps[0])) & (steps <= min(one.steps[-1], other.steps[-1]))]
    values = np.array([at_steps(curve, steps).values for curve in (one, other)])
    finite = (np.abs(values) < 1e100).all(axis=0)
    steps, values = steps[finite], values[:, finite]
    if len(steps) < _FEWEST_POINTS or not values.any():
        return None
    gaps, noise = values[1] - values[0], _noise(values)
    gap, last_noise = final_value(Curve(steps, gaps)), final_value(Curve(steps, noise))
    bar = min(2.0, max(1.0, abs(gap) / last_noise / 2))
    beyond = np.clip(np.sign(gap) * gaps / noise - bar, -bar, bar)
    start = int(np.argmin(np.concatenate([[0], np.cumsum(beyond)])))
    equal = int(np.argmax(gaps != 0)) if gaps.any() else len(gaps)
    step = int(steps[start]) if abs(gap) > 2 * last_noise and start < len(steps) else None
    return Parting(metric, step, abs(gap), last_noise, int(steps[equal - 1]) if equal > 1 else None)


def _noise(values: Array) -> Array:
    """At each step, the noisier curve's deviation about its own trend, from second differences."""
    stretches = np.array_split(values, max(1, values.shape[1] // _STRETCH), axis=1)
    deviations = [np.median(np.abs(np.diff(part, 2)), axis=1).max() * 1.4826 / np.sqrt(6) for part in stretches]
    noise = np.repeat(deviations, [part.shape[1] for part in stretches])
    return np.asarray(np.maximum(noise, _SMOOTHEST * (np.abs(values).min(axis=0) + 1e-3 * np.abs(values).mean())))
