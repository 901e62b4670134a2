"""The step at which two groups of curves separate for good."""

from collections.abc import Sequence

import numpy as np

from orchestrator.analysis.verdict.layout import Array
from orchestrator.records.runs import Curve

_BINS = 200


def separation_step(lower: Sequence[Curve], higher: Sequence[Curve]) -> int | None:
    """The start of the stretch in which `higher` lies most clearly above `lower`, beside the spread among runs."""
    curves = [*lower, *higher]
    if min(len(lower), len(higher)) < 2 or min(len(curve.steps) for curve in curves) < 2:
        return None
    end = min(curve.steps[-1] for curve in curves)
    steps = min(curves, key=lambda curve: len(curve.steps)).steps
    steps = steps[steps <= end]
    if len(steps) < 2:
        return None
    starts = np.unique(np.linspace(0, len(steps), _BINS, endpoint=False).astype(int))
    below, above = (np.array([_binned(curve, steps, starts) for curve in side]) for side in (lower, higher))
    gap = above.mean(axis=0) - below.mean(axis=0)
    if gap.max() <= 0:
        return None
    spread = np.sqrt((above.var(axis=0, ddof=1) + below.var(axis=0, ddof=1)) / 2)
    distance = gap / np.maximum(spread, 1e-6 * np.abs(below).mean(axis=0) + 1e-12 * gap.max())
    bar = float(np.clip(np.quantile(distance, 0.9) / 2, 0.3, 1.5))
    totals = np.concatenate([[0], np.cumsum(np.clip(distance - bar, -bar, bar))])
    last = int(np.argmax(totals - np.minimum.accumulate(totals)))
    return int(steps[starts[np.argmin(totals[:last])]]) if last else None


def first_non_finite_step(curves: Sequence[Curve]) -> int | None:
    steps = [curve.steps[~np.isfinite(curve.values)] for curve in curves]
    return min((int(bad[0]) for bad in steps if len(bad)), default=None)


def _binned(curve: Curve, steps: Array, starts: Array) -> Array:
    finite = np.isfinite(curve.values)
    values = np.interp(steps, curve.steps[finite], np.clip(curve.values[finite], -1e100, 1e100))
    return np.asarray(np.add.reduceat(values, starts) / np.diff(starts, append=len(steps)))
