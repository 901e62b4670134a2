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
class CurveSeparation:
    metric: str
    step: int | None  # from which the gap stays beyond the noise; None if it doesn't
    gap: float  # at the end
    noise: float  # from one logged step to the next, at the end
    ratio: float  # of the two
    logged: bool  # noise and ratio are those of the logarithms
    equal_until: int | None  # the last step up to which the numbers are the same


def separation_of(table: Table, metric: str | None, rules: MetricRules) -> CurveSeparation | None:
    """Of two runs, in `loss` if it separates, and else in the metric whose gap is the largest beside its noise."""
    if len(table.runs) != 2 or table.runs[0].axes == table.runs[1].axes:
        return None
    names = [metric] if metric else outcome_metrics(table.runs, rules)
    pairs = {name: [run.curves[name] for run in table.runs if name in run.curves] for name in names}
    found = [separation for name, pair in pairs.items() if len(pair) == 2 and (separation := _separation(name, *pair))]
    return max(found, key=lambda one: (one.metric == "loss" and one.step is not None, one.ratio), default=None)


def _separation(metric: str, one: Curve, other: Curve) -> CurveSeparation | None:
    steps = shared_steps({0: one, 1: other}, np.arange(2))
    if steps is None:
        steps = min(one.steps, other.steps, key=len)
        steps = steps[(steps >= max(one.steps[0], other.steps[0])) & (steps <= min(one.steps[-1], other.steps[-1]))]
    values = np.array([at_steps(curve, steps).values for curve in (one, other)])
    finite = (np.abs(values) < 1e100).all(axis=0)
    steps, values = steps[finite], values[:, finite]
    if len(steps) < _FEWEST_POINTS or not values.any():
        return None
    # A loss that falls by orders of magnitude has noise in proportion.
    logged = bool(values.min() > 0 and values.max() > 10 * values.min())
    scaled = np.log(values) if logged else values
    gaps, noise = scaled[1] - scaled[0], _noise(scaled, logged)
    gap, last_noise = final_value(Curve(steps, gaps)), final_value(Curve(steps, noise))
    ratio = abs(gap) / last_noise
    bar = min(2.0, ratio / 2)
    beyond = np.clip(np.sign(gap) * gaps / noise - bar, -2, 2)
    start = int(np.argmin(np.concatenate([[0], np.cumsum(beyond)])))
    is_apart = ratio > (1 if len(steps) > 3 * _STRETCH else 2) and start < len(steps)
    equal = int(np.argmax(gaps != 0)) if gaps.any() else len(gaps)
    shown = abs(final_value(Curve(steps, values[1] - values[0])))
    step, equal_until = int(steps[start]) if is_apart else None, int(steps[equal - 1]) if equal > 1 else None
    return CurveSeparation(metric, step, shown, last_noise, ratio, logged, equal_until)


def _noise(values: Array, logged: bool) -> Array:
    """At each step, the noisier curve's deviation about its own trend, from second differences."""
    stretches = np.array_split(values, max(1, values.shape[1] // _STRETCH), axis=1)
    deviations = [np.median(np.abs(np.diff(part, 2)), axis=1).max() * 1.4826 / np.sqrt(6) for part in stretches]
    noise = np.repeat(deviations, [part.shape[1] for part in stretches])
    level = 1.0 if logged else np.abs(values).min(axis=0) + 1e-3 * np.abs(values).mean()
    return np.asarray(np.maximum(noise, _SMOOTHEST * level))
