"""Whether a cell matches itself, and which setting of the matrix makes it."""

import math
from collections.abc import Sequence

import numpy as np

from orchestrator.analysis.differences.pairing import Differ, RunPair, repeat_pairs
from orchestrator.analysis.metrics import final_value, outcome_metrics
from orchestrator.analysis.thinning import thin
from orchestrator.records.differences import Difference, Reproducibility
from orchestrator.records.notes import Note
from orchestrator.records.runs import Curve, Run

_GAP_POINTS = 200
_MATTERS = 0.5  # of the spread between seeds


def assess_repeats(
    runs: Sequence[Run], differ: Differ, metric: str | None, first: Difference | None, operations: Sequence[str]
) -> Reproducibility | None:
    pairs = list(repeat_pairs(runs))
    unequal = [pair for pair in pairs if differ(*pair)]
    if not unequal:
        return Reproducibility(summary=Note("repeats-match"), operations=tuple(operations)) if pairs else None
    gap = _gap(unequal[0], metric)
    differing = gap.steps[gap.values != 0] if gap else []
    step = first.step if first else int(differing[0]) if len(differing) else None
    ended_by, share = _ended_by(pairs, unequal), _share_of_seed_spread(unequal, runs)
    growth = (
        (float(gap.values[gap.values != 0][0]), float(gap.values.max()))
        if gap and len(differing) and np.isfinite(gap.values).all()
        else None
    )
    matters = None if share is None else share > _MATTERS
    facts = {"metric": metric or "loss", "growth": growth, "matters": matters, "ended_by": ended_by}
    thinned = thin(gap, _GAP_POINTS) if gap else None
    return Reproducibility(
        summary=Note(
            "repeats-differ",
            unequal=len(unequal),
            pairs=len(pairs),
            first=first and (first.step, first.stage, first.where),
            **facts,
        ),
        first_step=step,
        gap=tuple(zip(thinned.steps.tolist(), thinned.values.tolist(), strict=True)) if thinned else (),
        changes_outcome=matters,
        ended_by=ended_by,
        operations=tuple(operations),
    )


def _gap(pair: RunPair, metric: str | None) -> Curve | None:
    one, other = (run.curves.get(metric or "loss") for run in pair)
    if one is None or other is None:
        return None
    steps, mine, theirs = np.intersect1d(one.steps, other.steps, return_indices=True)
    with np.errstate(invalid="ignore"):
        return Curve(steps, np.abs(one.values[mine] - other.values[theirs])) if len(steps) else None


def _ended_by(pairs: Sequence[RunPair], unequal: Sequence[RunPair]) -> tuple[str, ...]:
    """Values under which every repeat matched, where the same cell with only that axis changed did not."""
    broken = [one.axes for one, _ in unequal]
    found = []
    for axis, value in dict.fromkeys(item for one, _ in pairs for item in one.axes.items()):
        if all(axes.get(axis) != value for axes in broken):
            fixed = [{**axes, axis: value} for axes in broken]
            if any(one.axes in fixed and not one.failure for one, _ in pairs):
                found.append(f"{axis}={value}")
    return tuple(found)


def _share_of_seed_spread(unequal: Sequence[RunPair], runs: Sequence[Run]) -> float | None:
    """The spread between repeats beside the spread between seeds, in the outcome where it is largest."""
    shares = []
    configurations = {tuple(one.axes.items()) for one, _ in unequal}
    for metric in outcome_metrics(runs):
        finals = {run.id: final_value(run.curves[metric]) for run in runs if metric in run.curves}
        ends = [(finals[one.id], finals[other.id]) for one, other in unequal if {one.id, other.id} <= finals.keys()]
        if any(math.isnan(one) != math.isnan(other) for one, other in ends):
            return math.inf
        variances = []
        for configuration in configurations:
            by_seed = {r.seed: finals.get(r.id, math.nan) for r in runs if tuple(r.axes.items()) == configuration}
            if len(values := [value for value in by_seed.values() if math.isfinite(value)]) > 1:
                variances.append(np.var(values, ddof=1))
        squares = [(one - other) ** 2 / 2 for one, other in ends if math.isfinite(one)]
        if squares and variances and np.mean(variances) > 0:
            shares.append(math.sqrt(np.mean(squares) / np.mean(variances)))
    return max(shares, default=None)
