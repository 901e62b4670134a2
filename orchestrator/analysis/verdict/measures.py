"""Turns curves into the numbers that are judged: one a run, for each aspect of each metric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.analysis.metrics import Metric, MetricRules, early_mean, final_value
from orchestrator.analysis.verdict.layout import Array, Layout
from orchestrator.records.runs import Curve, Run

_SPEED_WEIGHT = 0.15  # of a metric's part of the false alarms
_SHORTEST_FOR_SPEED = 5
_ROUNDING = 2e-6  # relative: some float32 epsilons


@dataclass(frozen=True, eq=False)
class Measure:
    metric: str
    aspect: str  # final, speed, non-finite or failure
    values: Array  # by run; NaN where the run has none
    weight: float = 1.0  # its part of the false alarms allowed
    floor: float = 0.0  # a smaller gap never counts
    tolerance: float | None = None
    horizon: int | None = None  # the step at which curves of unequal length were cut
    too_short: int = 0  # runs left out because they end before it
    with_non_finite: bool = False  # a failure measure that counts those ends too
    direction: int = -1  # as a metric's; fewer mishaps are better

    @property
    def is_binary(self) -> bool:
        return self.aspect in ("non-finite", "failure")


def measure_outcomes(layout: Layout, metrics: Sequence[str], rules: MetricRules) -> list[Measure]:
    """The first metric gets half of the false alarms allowed, so that a long list of others can't drown it."""
    measures = _mishaps(layout.runs, metrics)
    for metric in metrics:
        weight = 1.0 if len(metrics) == 1 else 0.5 if metric == metrics[0] else 0.5 / (len(metrics) - 1)
        measures += _curve_measures(layout, rules.describe(metric), weight)
    return measures


def measure_costs(layout: Layout, rules: MetricRules) -> list[Measure]:
    names = sorted({name for run in layout.runs for name in run.curves})
    costs = [metric for metric in map(rules.describe, names) if metric.kind == "cost"]
    measures = []
    for cost in costs:
        curves = [_finished_curve(run, cost.name) for run in layout.runs]
        values = np.array([cost.value(curve) if curve else np.nan for curve in curves])
        if np.isfinite(values).any():
            # Timings are steady enough to show differences of a few percent that nobody cares about.
            measures.append(_final(cost, values, 1 / len(costs), floor=0.05 * _typical(values)))
    return measures


def _final(metric: Metric, values: Array, weight: float, floor: float) -> Measure:
    return Measure(metric.name, "final", values, weight, floor, metric.tolerance, direction=metric.direction)


def _mishaps(runs: Sequence[Run], metrics: Sequence[str]) -> list[Measure]:
    """Failure and non-finite ends as outcomes of 0 or 1, each distinct pattern once."""
    failed = np.array([run.failure is not None for run in runs], dtype=float)
    candidates = [Measure(metrics[0] if metrics else "", "failure", failed)]
    candidates += [Measure(name, "non-finite", np.array([_went_bad(run, name) for run in runs])) for name in metrics]
    # One fault may crash some seeds and turn the others to NaN.
    either = np.any([measure.values == 1 for measure in candidates[:2]], axis=0).astype(float)
    if failed.any():
        candidates.append(replace(candidates[0], values=either, with_non_finite=True))
    distinct: dict[bytes, Measure] = {}
    for measure in candidates:
        if (measure.values == 1).any() and (measure.values == 0).any():
            distinct.setdefault(measure.values.tobytes(), measure)
    return [replace(measure, weight=0.5 / len(distinct)) for measure in distinct.values()]


def _went_bad(run: Run, metric: str) -> float:
    curve = run.curves.get(metric)
    if curve is None or not len(curve.values):
        return np.nan
    return 1.0 if np.isnan(final_value(curve)) else np.nan if run.failure else 0.0


def _finished_curve(run: Run, metric: str) -> Curve | None:
    curve = run.curves.get(metric)
    return None if run.failure or curve is None or not len(curve.values) else curve


def _curve_measures(layout: Layout, metric: Metric, weight: float) -> list[Measure]:
    whole = {
        index: curve
        for index, run in enumerate(layout.runs)
        if (curve := _finished_curve(run, metric.name)) and not np.isnan(metric.value(curve))
    }
    if not whole:
        return []
    horizon = _horizon(whole, layout.configuration)
    curves = whole if horizon is None else _cut(whole, horizon)
    # A script that stops early has its outcome where it stops. A run from elsewhere may only have been cut off.
    ending, end = (whole, None) if layout.whole else (curves, horizon)
    finals, areas, starts = np.full((3, len(layout.runs)), np.nan)
    for index, curve in ending.items():
        finals[index], starts[index] = metric.value(curve), curve.values[0]
    for index, curve in curves.items():
        if len(curve.values) >= _SHORTEST_FOR_SPEED:
            areas[index] = early_mean(curve)
    if np.isnan(finals).all():
        return []
    floor = max(_ROUNDING * _typical(finals), 1e-9 * _typical(starts))
    final = replace(_final(metric, finals, weight, floor), horizon=end, too_short=len(whole) - len(ending))
    if np.isfinite(areas).sum() < len(curves):
        return [final]
    speed = replace(final, aspect="speed", values=areas, weight=weight * _SPEED_WEIGHT, horizon=horizon)
    return [replace(final, weight=weight - speed.weight), replace(speed, floor=max(floor, _ROUNDING * _typical(areas)))]


def _typical(values: Array) -> float:
    finite = np.abs(values[np.isfinite(values)])
    return float(np.quantile(finite, 0.25, method="lower")) if len(finite) else 0.0


def _horizon(curves: Mapping[int, Curve], configuration: Array) -> int | None:
    """The last step that every configuration reached, if they differ. The odd short run doesn't set it."""
    ends = np.array([curve.steps[-1] for curve in curves.values()])
    if ends.min() == ends.max() or any(curve.redrawn for curve in curves.values()):
        return None
    owners = configuration[list(curves)]
    reached = []
    for owner in np.unique(owners):
        own = np.sort(ends[owners == owner])
        reached.append(own[max(len(own) // 5, int((own < np.median(own) / 2).sum()))])
    horizon = int(ends.min() if ends.min() >= 0.9 * min(reached) else min(reached))
    # A number that is printed once, at the end, is compared as it is.
    lengths = [len(curve.steps) for curve in curves.values()]
    return None if np.median(lengths) < 2 or any(curve.steps[0] > horizon for curve in curves.values()) else horizon


def _cut(curves: Mapping[int, Curve], horizon: int) -> dict[int, Curve]:
    kept = {}
    for index, curve in curves.items():
        if curve.steps[-1] >= horizon:
            count = np.searchsorted(curve.steps, horizon, side="right")
            kept[index] = Curve(curve.steps[:count], curve.values[:count])
    return kept
