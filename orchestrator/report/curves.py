"""Sums up many long curves as one band for each value of an axis, in time linear in their length."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.differences.pairing import differing_axes
from orchestrator.analysis.metrics import final_value, outcome_metrics
from orchestrator.phrases import counted
from orchestrator.records.runs import Curve, Run
from orchestrator.records.views import SweepView

Floats = NDArray[np.float64]
Axes = tuple[str, ...]

_WIDE_RANGE = 200  # of largest to smallest, from which a logarithmic scale shows more


@dataclass(frozen=True, eq=False)
class Band:
    """The runs at one value of an axis. Arrays hold one entry for each stretch of steps, NaN where there is none."""

    label: str
    runs: tuple[Run, ...]
    steps: Floats  # the middle of each stretch
    mean: Floats
    spread: tuple[Floats, Floats]  # the lowest and highest run
    extremes: tuple[Floats, Floats]  # the lowest and highest single step, so that a spike survives
    finals: tuple[tuple[Run, float], ...]  # of the runs that recorded the metric
    lost_at: int | None  # the first non-finite step of the runs that end so

    @property
    def final(self) -> float | None:
        """The mean outcome of the runs that finished with a finite one."""
        finite = [value for run, value in self.finals if math.isfinite(value) and not run.failure]
        return sum(value / len(finite) for value in finite) if finite else None

    @property
    def trouble(self) -> str:
        """What the mean leaves out."""
        lost = sum(not math.isfinite(value) for _, value in self.finals)
        failed = sum(run.failure is not None for run in self.runs)
        total = counted(len(self.runs), "run")
        parts = [f"NaN or infinite in {lost} of {total}"] if lost else []
        if failed:
            parts.append(f"{failed} of {total} failed")
        elif len(self.finals) < len(self.runs):
            parts.append(f"no value in {len(self.runs) - len(self.finals)} of {total}")
        return ", ".join(parts)


class Summary:
    """One metric of every run, cut into the same stretches of steps."""

    def __init__(self, runs: Sequence[Run], metric: str, points: int) -> None:
        self._runs = runs
        self._curves = {index: run.curves[metric] for index, run in enumerate(runs) if _has(run, metric)}
        curves = list(self._curves.values())
        longest = max(len(curve.steps) for curve in curves)
        starts = _starts(curves, points)
        last = max(curve.steps[-1] for curve in curves)
        self.is_single = longest == 1  # one number a run, such as a test loss printed at the end
        self.is_thinned = longest > len(starts)
        self.span = int(starts[0]), int(last)
        self._steps = (starts + np.append(starts[1:] - 1, last)) // 2 if self.is_thinned else starts
        self._stretches = {index: _stretches(curve, starts) for index, curve in self._curves.items()}
        self._finals = {index: final_value(curve) for index, curve in self._curves.items()}
        self.x_name, self._epochs = _counted_in(curves)

    def x(self, step: float) -> float:
        """A step as the runs themselves count it."""
        shown = step if self._epochs is None else np.interp(step, self._epochs.steps, self._epochs.values)
        return int(shown) if shown % 1 == 0 else float(shown)

    def bands(self, axes: Axes) -> list[Band]:
        return [self._band(label, members) for label, members in levels(self._runs, axes).items()]

    def _band(self, label: str, members: list[int]) -> Band:
        recorded = [index for index in members if index in self._curves]
        rows = [self._stretches[index] for index in recorded] or [np.full((3, len(self._steps)), np.nan)]
        means, lows, highs = np.stack(rows, axis=1)
        lost = [self._curves[index] for index in recorded if not math.isfinite(self._finals[index])]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # for stretches in which no run has a finite value
            mean = np.nanmean(means, axis=0)
        return Band(
            label=label,
            runs=tuple(self._runs[index] for index in members),
            steps=self._steps,
            mean=np.where(np.isfinite(mean), mean, np.nan),
            spread=(np.fmin.reduce(means), np.fmax.reduce(means)),
            extremes=(np.fmin.reduce(lows), np.fmax.reduce(highs)),
            finals=tuple((self._runs[index], self._finals[index]) for index in recorded),
            lost_at=min((int(curve.steps[np.isfinite(curve.values).argmin()]) for curve in lost), default=None),
        )


def _has(run: Run, metric: str) -> bool:
    return metric in run.curves and len(run.curves[metric].values) > 0


def _counted_in(curves: Sequence[Curve]) -> tuple[str, Curve | None]:
    """What to call the horizontal axis and, if that is epochs, the epoch at each step."""
    if not all(curve.epochs and np.isin(curve.steps, curve.epochs.steps).all() for curve in curves):
        return "step", None
    known = {curve.epochs for curve in curves if curve.epochs}  # a table's runs share one
    steps, epochs = np.unique(np.hstack([np.stack([each.steps, each.values]) for each in known]), axis=1)
    if np.isfinite(epochs).all() and (np.diff(steps) > 0).all() and (np.diff(epochs) > 0).all():
        return "epoch", Curve(steps, epochs)
    return "logged value", None  # several in an epoch, or the runs log at different epochs


def _starts(curves: Sequence[Curve], points: int) -> Floats:
    """Where each stretch begins: at a curve's own steps where they fit, so that short curves are shown as they are."""
    first, last = min(curve.steps[0] for curve in curves), max(curve.steps[-1] for curve in curves)
    own = max(curves, key=lambda curve: len(curve.steps)).steps
    if own[0] == first and own[-1] == last:
        return np.unique(own[:: math.ceil(len(own) / points)]).astype(float)
    return np.unique(np.linspace(first, last, points).round())


def _stretches(curve: Curve, starts: Floats) -> Floats:
    """Three rows: the mean, the lowest and the highest finite value of each stretch."""
    bounds = np.searchsorted(curve.steps, starts)
    filled = np.flatnonzero(np.diff(bounds, append=len(curve.steps)))
    finite = np.isfinite(curve.values)
    values = np.where(finite, curve.values, np.nan).astype(float, copy=False)
    with np.errstate(all="ignore"):
        means = np.add.reduceat(np.where(finite, values, 0), bounds[filled]) / np.add.reduceat(finite, bounds[filled])
    known = np.stack([means, np.fmin.reduceat(values, bounds[filled]), np.fmax.reduceat(values, bounds[filled])])
    known[~np.isfinite(known)] = np.nan
    if len(filled) == len(starts):
        return known
    # A run that logs less often is joined up. Otherwise the mean would jump as runs come and go.
    rows = np.stack([np.interp(starts, starts[filled], row, left=np.nan, right=np.nan) for row in known])
    rows[:, filled] = known
    return rows


def levels(runs: Sequence[Run], axes: Axes) -> dict[str, list[int]]:
    """The runs' places, by their values on `axes`, in the order of first appearance."""
    groups: dict[tuple[str | None, ...], list[int]] = {}
    for index, run in enumerate(runs):
        groups.setdefault(tuple(run.axes.get(axis) for axis in axes), []).append(index)
    return {_label(axes, values): members for values, members in groups.items()}


def _label(axes: Axes, values: tuple[str | None, ...]) -> str:
    parts = [f"no {axis}" if value is None else f"{axis}={value}" for axis, value in zip(axes, values, strict=True)]
    return " ".join(parts) or "all runs"


def groupings(view: SweepView) -> list[Axes]:
    """The ways to group the runs, the most telling first. Axes that took one value tell nothing."""
    findings, runs = view.findings, view.table.runs
    ranked = [term.term for term in findings.ranking if term.term in view.table.axes]
    together = [findings.culprits[:2], *findings.confounded]
    candidates = [*together, *((axis,) for axis in (*findings.culprits, *ranked, *_compared(view), *view.table.axes))]
    # What varied unasked, such as the node, may be confounded with an axis and isn't in the table.
    candidates = [tuple(axis for axis in axes if axis in view.table.axes) for axes in candidates]
    return [axes for axes in dict.fromkeys(candidates) if len(levels(runs, axes)) > 1] or [()]


def _compared(view: SweepView) -> list[str]:
    """The axes between the two runs of the first difference. With one seed, nothing else ranks them."""
    comparison = view.findings.comparison
    pair = [run.axes for run in view.table.runs if comparison and run.id in comparison.cells]
    return differing_axes(*pair) if len(pair) == 2 else []


def plotted_metrics(view: SweepView) -> list[str]:
    """The verdict's metric, the loss and the gradient norm, then whatever else was judged."""
    findings, runs = view.findings, view.table.runs
    judged = sorted(findings.metrics, key=lambda found: found.verdict != "diverged")
    costs = [found.metric for found in findings.costs if found.verdict == "diverged"]
    memory = ["host_memory", "device_memory"] * any("memory" in found.kind for found in findings.symptoms)
    wanted = [findings.metric, "loss", "grad_norm", *(found.metric for found in judged), *outcome_metrics(runs)]
    return [name for name in dict.fromkeys([*wanted, *memory, *costs]) if name and any(_has(run, name) for run in runs)]


def most_apart(bands: list[Band], most: int) -> list[Band]:
    """At most so many, in their order: those in trouble, then those that end furthest from the middle."""
    middle = float(np.median([band.final for band in bands if band.final is not None] or [0]))
    by_interest = sorted(bands, key=lambda band: (not band.trouble, -abs((band.final or 0) - middle)))
    kept = set(by_interest[:most])
    return [band for band in bands if band in kept]


def suits_log(values: Floats) -> bool:
    finite = values[np.isfinite(values)]
    return bool(len(finite) and finite.min() > 0 and finite.max() / _WIDE_RANGE > finite.min())
