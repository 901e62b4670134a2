"""The steps on which curves can be compared, when runs differ in length or in how often they log."""

from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np

from orchestrator.analysis.verdict.layout import Array
from orchestrator.records.runs import Curve

_DENSE = 100  # points, from which a mean no longer depends on where they fall
_FEWEST_SHARED = 5


def horizon_of(curves: Mapping[int, Curve], configuration: Array) -> int | None:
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


def cut(curves: Mapping[int, Curve], horizon: int) -> dict[int, Curve]:
    kept = {}
    for index, curve in curves.items():
        if curve.steps[-1] >= horizon:
            count = np.searchsorted(curve.steps, horizon, side="right")
            kept[index] = Curve(curve.steps[:count], curve.values[:count])
    return kept


def longest_interval(curves: Iterable[Curve]) -> float:
    """Ends that lie closer than this may be one end, logged at other steps."""
    return max((float(np.median(np.diff(curve.steps))) for curve in curves if len(curve.steps) > 1), default=0.0)


def shared_steps(curves: Mapping[int, Curve], configuration: Array) -> Array | None:
    """Where configurations log at other steps: those that all have, or failing that the sparsest one's."""
    by_owner: dict[int, list[Array]] = {}
    for index, curve in curves.items():
        by_owner.setdefault(configuration[index], []).append(curve.steps)
    usual = [sorted(own, key=len)[len(own) // 2] for own in by_owner.values()]
    longest = max(usual, key=len)
    if all(np.array_equal(steps, longest[: len(steps)]) for steps in usual) or len(longest) < 2:
        return None
    start, end = max(steps[0] for steps in usual), min(steps[-1] for steps in usual)
    sparsest = min((steps[(start <= steps) & (steps <= end)] for steps in usual), key=len)
    if not len(sparsest) or any(curve.redrawn for curve in curves.values()):
        return None
    common = reduce(np.intersect1d, usual)
    if len(common) >= max(_FEWEST_SHARED, len(sparsest) / 10) and end - common[-1] <= (end - start) / 5:
        return np.asarray(common)
    # Episodes end at other steps in every run. Thinning so many of them would only add noise.
    return None if len(sparsest) >= _DENSE and len(set(np.diff(sparsest).tolist())) > 3 else sparsest


def at_steps(curve: Curve, steps: Array) -> Curve:
    return Curve(steps, np.interp(steps, curve.steps, curve.values))
