"""The facts of a verdict's summary and evidence: the two sides that it compares, and the gap between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.analysis.verdict.assessment import Assessment
from orchestrator.analysis.verdict.layout import Array, Layout, numbered
from orchestrator.analysis.verdict.measures import Measure
from orchestrator.analysis.verdict.terms import TermTest
from orchestrator.records.notes import Note


@dataclass(frozen=True)
class ComparedSide:
    levels: dict[str, str]
    runs: Array  # indices
    mean: float


def axes_of(trial: TermTest, layout: Layout) -> list[str]:
    return [axis for factor in trial.factors for axis in factor.axes] or varying_axes(layout)


def varying_axes(layout: Layout) -> list[str]:
    return [axis for axis in layout.axes if len(set(layout.level(axis))) > 1]


def sides_of(
    layout: Layout, measure: Measure, axes: Sequence[str], trial: TermTest | None = None
) -> tuple[ComparedSide, ComparedSide]:
    """The two combinations of these axes that lie farthest apart, the worse first."""
    present = np.flatnonzero(~np.isnan(measure.values))
    if trial and trial.matched and len(axes) == 1:
        configuration = np.unique(layout.configuration[present], return_inverse=True)[1]
        contrast = trial.shown.contrast
        compared = contrast.involved & np.isin(contrast.groups, trial.shown.sides)
        present = present[compared[configuration]]
    levels = {axis: layout.level(axis) for axis in axes}
    groups = numbered(tuple(levels[axis][index] for axis in axes) for index in present)
    means = np.bincount(groups, measure.values[present] / np.bincount(groups)[groups])
    order = np.argsort(means, kind="stable")
    ends = (order[0], order[-1]) if measure.direction > 0 else (order[-1], order[0])
    worse, better = (
        ComparedSide({axis: levels[axis][runs[0]] for axis in axes}, runs, float(means[end]))
        for end in ends
        for runs in [present[groups == end]]
    )
    return worse, better


def divergence(
    layout: Layout, lead: Assessment, culprits: Sequence[str], groups: Sequence[Sequence[str]], *, lasts: bool = False
) -> Note:
    """`lasts` says that a gap which was shown over the whole run is still there at the end."""
    own, measure = lead.findings.culprits, lead.measure
    if not own:
        return Note("cause-confounded", axes=lead.confounded[0])
    return Note(
        "axes-change-outcome",
        axes=own,
        together=len(own) > 1 and any(trial.clear and len(trial.factors) == 2 for trial in lead.trials),
        others=[axis for axis in culprits if axis not in own],
        tied=groups,
        metric=measure.metric,
        aspect=measure.aspect,
        failure=_failure(layout, measure),
        tolerance=measure.tolerance,
        lasts=lasts,
    )


def _failure(layout: Layout, measure: Measure) -> str | None:
    """The kind of failure that the measure counts, if it counts any."""
    if measure.aspect != "failure":
        return None
    kinds = {run.failure for run in layout.runs if run.failure}
    return "any-or-non-finite" if measure.with_non_finite else kinds.pop() if len(kinds) == 1 else "any"


def gap(layout: Layout, assessment: Assessment, sides: Sequence[ComparedSide], trial: TermTest) -> Note:
    """The two sides' numbers, and how sure the gap between them is."""
    measure = assessment.measure
    compared = {"metric": measure.metric, "sides": [side.levels for side in sides]}
    if measure.is_binary:
        hit, runs = [round(side.mean * len(side.runs)) for side in sides], [len(side.runs) for side in sides]
        return Note("mishap-counts", **compared, failure=_failure(layout, measure), hit=hit, runs=runs)
    if measure.aspect == "spikes":
        heights = [[height for index in side.runs for height in measure.spikes[index].heights] for side in sides]
        hit = [sum(bool(measure.spikes[index].steps) for index in side.runs) for side in sides]
        counts = {"counts": [len(own) for own in heights], "hit": hit, "runs": [len(side.runs) for side in sides]}
        return Note("spike-counts", **compared, **counts, highest=[max(own, default=0.0) for own in heights])
    if measure.aspect in ("length", "spread"):
        code = "last-steps" if measure.aspect == "length" else "seed-distances"
        return Note(code, **compared, means=[side.mean for side in sides], **replicates(layout, trial.shown.seeds[0]))
    values, steps = [side.mean for side in sides], _unequal_ends(layout, measure, sides)
    means = Note("side-means", **compared, aspect=measure.aspect, horizon=measure.horizon, means=values, steps=steps)
    if measure.aspect == "learners":
        learnt = int(np.isfinite(measure.values).sum())
        means = Note("among-learners", means=means, learnt=learnt, runs=len(layout.runs))
    if trial.p is None:
        return Note("gap-in-one-seed", means=means)
    distance, seeds = abs(values[0] - values[1]), replicates(layout, trial.shown.seeds[0])
    if trial.shown.deviation <= 1e-6 * distance and not assessment.logged:
        return Note("gap-in-every-seed", means=means, **seeds)
    ratio = (trial.tested.effect if assessment.logged else distance) / (trial.tested.deviation or np.inf)
    return Note("gap-in-seed-deviations", means=means, ratio=ratio, logged=assessment.logged, **seeds)


def _unequal_ends(layout: Layout, measure: Measure, sides: Sequence[ComparedSide]) -> list[int] | None:
    """Where one side's runs stop much sooner, that is likely to be the whole story."""
    lengths = [[layout.runs[index].curves[measure.metric].steps_run for index in side.runs] for side in sides]
    steps = [int(np.median(side)) for side in lengths]
    return steps if measure.horizon is None and all(map(all, lengths)) and min(steps) <= 0.9 * max(steps) else None


def replicates(layout: Layout, count: int) -> dict[str, int]:
    return {"count": int(count), "seeded": any(run.seed is not None for run in layout.runs)}


def power(layout: Layout, lead: Assessment) -> Note:
    """What a quiet verdict saw, and what it could have missed."""
    seen = {"metric": lead.measure.metric, "deviation": lead.findings.seed_deviation or 0.0}
    if not lead.trials or lead.detectable is None:
        return Note("seed-spread", **seen)
    top = max([trial for trial in lead.trials if trial.is_main] or lead.trials, key=lambda t: t.shown.effect)
    steady = bool(top.shown.effect > lead.measure.floor and (top.adjusted_p or 0.0) <= 0.01)
    largest = {"axes": axes_of(top, layout), "effect": top.shown.effect, "steady": steady}
    seeds = replicates(layout, layout.seed_count)
    return Note("detectable-effect", **seen, **largest, **seeds, detectable=lead.detectable)
