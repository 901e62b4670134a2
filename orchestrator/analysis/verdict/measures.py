"""Turns curves into the numbers that are judged: one a run, for each aspect of each metric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from orchestrator.analysis.metrics import Metric, MetricRules, early_mean, final_value
from orchestrator.analysis.verdict.aspects.learners import among_learners
from orchestrator.analysis.verdict.aspects.spikes import Spikes, find_spikes
from orchestrator.analysis.verdict.aspects.spread import is_uneven, seed_distances
from orchestrator.analysis.verdict.aspects.steps import at_steps, cut, horizon_of, longest_interval, shared_steps
from orchestrator.analysis.verdict.layout import Array, Layout
from orchestrator.records.runs import Curve, Run

# Of a metric's part of the false alarms.
_WEIGHTS = {"final": 0.86, "speed": 0.1, "spread": 0.04}
# What an aspect takes from the others where runs give cause to judge it. It spends half: such numbers aren't normal.
_TAKEN = {"spikes": 0.25, "learners": 0.4, "length": 0.2}
_LENGTH_SPENT = 0.02  # less still: a side that always stops early is plain at any level
_SHORTER = 0.2  # a run stops early if it lacks this part of the steps
_SLIGHTEST_SPREAD = 0.002  # relative
_SHORTEST_FOR_SPEED = 5
_ROUNDING = 2e-6  # relative: some float32 epsilons


@dataclass(frozen=True, eq=False)
class Measure:
    metric: str
    aspect: str  # as in MetricFindings
    values: Array  # by run; NaN where the run has none
    weight: float = 1.0  # its part of the false alarms allowed
    floor: float = 0.0  # a smaller gap never counts
    tolerance: float | None = None
    horizon: int | None = None  # the step at which curves of unequal length were cut
    too_short: int = 0  # runs left out because they end before it
    with_non_finite: bool = False  # a failure measure that counts those ends too
    direction: int = -1  # as a metric's; fewer mishaps are better
    logarithms: Array | None = None  # tested in place of the values
    spikes: Mapping[int, Spikes] = field(default_factory=dict)  # by run
    shared_steps: int | None = None  # how many were compared, where configurations log at other steps

    @property
    def is_binary(self) -> bool:
        return self.aspect in ("non-finite", "failure")


def measure_outcomes(layout: Layout, metrics: Sequence[str], rules: MetricRules) -> list[Measure]:
    lengths = _lengths(layout, metrics)
    # `loss` is logged at every step, so it is the one to say when a run went NaN.
    measures = _mishaps(layout.runs, sorted(metrics, key=lambda name: name != "loss"))
    for metric, weight in _weights(metrics, rules).items():
        measures += _curve_measures(layout, rules.describe(metric), weight * (1 - _TAKEN["length"] * len(lengths)))
    return measures + lengths


def _weights(metrics: Sequence[str], rules: MetricRules) -> dict[str, float]:
    """The user's own metrics get half, and the first of each kind half of that, so that no long list drowns it."""
    kinds = [kind for own in (True, False) if (kind := [name for name in metrics if rules.is_own(name) == own])]
    return {
        name: (1.0 if len(kind) == 1 else 0.5 if name == kind[0] else 0.5 / (len(kind) - 1)) / len(kinds)
        for kind in kinds
        for name in kind
    }


def _lengths(layout: Layout, metrics: Sequence[str]) -> list[Measure]:
    """The last step of runs that may have been cut off. A script that stops by itself is judged where it stops."""
    if layout.whole:
        return []
    logged = [
        [curve for name in metrics if (curve := _finished_curve(run, name)) and not curve.redrawn]
        for run in layout.runs
    ]
    ends = np.array([max((curve.steps[-1] for curve in own), default=np.nan) for own in logged], dtype=float)
    if np.isnan(ends).all() or np.nanmin(ends) == np.nanmax(ends):
        return []
    densest = [max(own, key=lambda curve: len(curve.steps)) for own in logged if own]
    floor = max(_SHORTER * float(np.nanquantile(ends, 0.75)), longest_interval(densest))
    if np.nanmax(ends) - np.nanmin(ends) <= floor:
        return []
    return [Measure(metrics[0], "length", ends, _LENGTH_SPENT, floor, direction=1)]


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
    horizon = horizon_of(whole, layout.configuration)
    curves = whole if horizon is None else cut(whole, horizon)
    if (steps := shared_steps({index: whole[index] for index in curves}, layout.configuration)) is not None:
        steps = steps if horizon is None or steps[0] > horizon else steps[steps <= horizon]
        curves = {index: at_steps(whole[index], steps) for index in curves}
        if np.ptp([curve.steps[-1] for curve in whole.values()]) <= longest_interval(whole.values()):
            horizon = None
    # A script that stops early has its outcome where it stops. A run from elsewhere may only have been cut off.
    ending, end = (whole, None) if layout.whole and horizon is not None else (curves, horizon)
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
    usual = [replace(final, shared_steps=None if steps is None else len(steps)), *_spread(layout, final)]
    if np.isfinite(areas).sum() == len(curves):
        slightest = max(floor, _ROUNDING * _typical(areas))
        usual.insert(1, replace(final, aspect="speed", values=areas, horizon=horizon, floor=slightest))
    occasional = [*_spikes(final, curves), *_learners(layout, final)]
    left = 1 - sum(_TAKEN[measure.aspect] for measure in occasional)
    return [
        *(replace(measure, weight=weight * left * _WEIGHTS[measure.aspect]) for measure in usual),
        *(replace(measure, weight=weight * _TAKEN[measure.aspect] / 2) for measure in occasional),
    ]


def _spikes(final: Measure, curves: Mapping[int, Curve]) -> list[Measure]:
    spikes = find_spikes(curves, final.direction)
    if sum(bool(own.steps) for own in spikes.values()) < 2:
        return []
    heights, logarithms = np.full((2, len(final.values)), np.nan)
    for index, own in spikes.items():
        heights[index], logarithms[index] = sum(own.heights), np.log1p(own.strength)
    # Bumps that every run has, as at a schedule's restarts, may differ a little in height.
    floor = max(0.5 * float(np.nanmean(heights)), final.tolerance or 0.0)
    return [Measure(final.metric, "spikes", heights, floor=floor, logarithms=logarithms, spikes=spikes)]


def _learners(layout: Layout, final: Measure) -> list[Measure]:
    values = among_learners(layout, final.values, final.direction)
    return [] if values is None else [replace(final, aspect="learners", values=values)]


def _spread(layout: Layout, final: Measure) -> list[Measure]:
    distances = seed_distances(layout, final.values)
    floor = max(_SLIGHTEST_SPREAD * _typical(final.values), final.floor, final.tolerance or 0.0)
    if not (distances > floor).any():
        return []
    # The offset keeps two seeds that fall together by chance from counting as a far narrower spread.
    logarithms = np.log(distances + 0.3 * np.nanmean(distances))
    spread = Measure(final.metric, "spread", distances, floor=floor, logarithms=logarithms)
    return [spread] if is_uneven(layout, distances) else []


def _typical(values: Array) -> float:
    finite = np.abs(values[np.isfinite(values)])
    return float(np.quantile(finite, 0.25, method="lower")) if len(finite) else 0.0
