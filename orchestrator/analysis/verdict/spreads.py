"""Notices a level under which seeds scatter far more widely, which a comparison of means can't show."""

import math

import numpy as np

from orchestrator.analysis.verdict.layout import Array, Layout
from orchestrator.analysis.verdict.measures import Measure

_WIDER = 10
_FEWEST_SEEDS = 4  # with four a side, chance gives that ratio once in 300


def uneven_spread(layout: Layout, measure: Measure) -> str | None:
    """A warning about the axis whose levels differ most in their seed deviation."""
    found = []
    for axis in layout.axes:
        levels = np.array(layout.level(axis))
        spreads = sorted(
            (spread, level)
            for level in dict.fromkeys(levels.tolist())
            if (spread := _deviation(layout, measure.values, levels == level)) > measure.floor
        )
        if spreads and spreads[-1][0] > max(_WIDER * spreads[0][0], measure.tolerance or 0.0):
            found.append((spreads[-1][0] / spreads[0][0], axis, spreads[0], spreads[-1]))
    if not found:
        return None
    _, axis, (narrow, steady), (wide, unsteady) = max(found)
    return (
        f"Seeds move final {measure.metric} by {wide:.2g} with {axis}={unsteady}, and by only {narrow:.2g} with "
        f"{axis}={steady}. The first may be unstable, or fail in some seeds: more seeds would tell."
    )


def _deviation(layout: Layout, values: Array, chosen: Array) -> float:
    """Within configurations; NaN if none has enough seeds."""
    chosen = chosen & ~np.isnan(values)
    groups = (chosen & (layout.configuration == own) for own in np.unique(layout.configuration[chosen]))
    with np.errstate(over="ignore", invalid="ignore"):
        variances = [values[group].var(ddof=1) for group in groups if len(set(layout.seed[group])) >= _FEWEST_SEEDS]
    return math.sqrt(sum(variances) / len(variances)) if variances else math.nan
