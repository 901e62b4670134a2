"""The verdict and its evidence, each in a sentence."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.analysis.verdict.assessment import Assessment
from orchestrator.analysis.verdict.layout import Array, Layout, numbered
from orchestrator.analysis.verdict.measures import Measure
from orchestrator.analysis.verdict.terms import TermTest
from orchestrator.phrases import counted, listed

_FAILURES = {"crash": "crash", "killed": "get killed", "timeout": "time out", "out-of-memory": "run out of memory"}


@dataclass(frozen=True)
class ComparedSide:
    label: str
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
    labels = [listed([f"{axis}={levels[axis][index]}" for axis in axes]) for index in present]
    groups = numbered(tuple(levels[axis][index] for axis in axes) for index in present)
    means = np.bincount(groups, measure.values[present] / np.bincount(groups)[groups])
    order = np.argsort(means, kind="stable")
    ends = (order[0], order[-1]) if measure.direction > 0 else (order[-1], order[0])
    worse, better = (
        ComparedSide(labels[int(np.argmax(groups == end))], present[groups == end], float(means[end])) for end in ends
    )
    return worse, better


def divergence(
    layout: Layout, lead: Assessment, culprits: Sequence[str], groups: Sequence[Sequence[str]], *, lasts: bool = False
) -> str:
    """`lasts` says that a gap which was shown over the whole run is still there at the end."""
    own = lead.findings.culprits
    if not own:
        tied = lead.confounded[0]
        return f"the cause is {listed(tied, 'or')}, and these runs can't tell which."
    together = any(trial.clear and len(trial.factors) == 2 for trial in lead.trials)
    subject = listed(own) + (" together" if together and len(own) > 1 else "")
    sentence = f"{subject} {_predicate(layout, lead.measure, plural=len(own) > 1, lasts=lasts)}."
    if others := [axis for axis in culprits if axis not in own]:
        sentence += f" {listed(others)} {'matters' if len(others) == 1 else 'matter'} too."
    return sentence + "".join(f" So does {listed(group, 'or')}." for group in groups)


def _predicate(layout: Layout, measure: Measure, *, plural: bool, lasts: bool) -> str:
    ending = "" if plural else "s"
    if measure.aspect == "failure":
        return f"decide{ending} whether runs {_failure(layout, measure)}"
    if measure.aspect == "non-finite":
        return f"decide{ending} whether {measure.metric} ends NaN or infinite"
    if measure.aspect == "speed" and lasts:
        return f"change{ending} {measure.metric} throughout the run"
    if measure.aspect == "speed":
        return f"change{ending} how fast {measure.metric} moves, with no clear gap at the end"
    return (
        f"change{ending} {measure.metric} by more than {'seeds do' if measure.tolerance is None else 'the tolerance'}"
    )


def _failure(layout: Layout, measure: Measure) -> str:
    if measure.with_non_finite:
        return "fail or end non-finite"
    kinds = Counter(run.failure for run in layout.runs if run.failure)
    return _FAILURES.get(next(iter(kinds)), "fail") if len(kinds) == 1 else "fail"


def gap(
    layout: Layout, assessment: Assessment, sides: tuple[ComparedSide, ComparedSide], trial: TermTest | None
) -> str:
    """The two sides' numbers, and how sure the gap between them is."""
    measure, (worse, better) = assessment.measure, sides
    if measure.is_binary:
        event = _failure(layout, measure) if measure.aspect == "failure" else f"end with a non-finite {measure.metric}"
        counts = [f"{round(side.mean * len(side.runs))} of {len(side.runs)}" for side in sides]
        return f"{counts[0]} runs {event} with {worse.label}, against {counts[1]} with {better.label}."
    distance = abs(worse.mean - better.mean)
    first, second = _told_apart(worse.mean, better.mean)
    ends = _unequal_ends(layout, measure, sides)
    text = f"{_quantity(measure)} is {first} with {worse.label}{ends[0]}, against {second} with {better.label}{ends[1]}"
    text += f": a gap of {distance:.3g}"
    if trial is None or trial.p is None:
        return f"{text}, with no second seed to compare it to."
    seeds = replicates(layout, trial.shown.seeds[0])
    if trial.shown.deviation <= 1e-6 * distance and not assessment.logged:
        return f"{text}, the same in each of {seeds}."
    tested = trial.tested
    ratio = (tested.effect if assessment.logged else distance) / (tested.deviation or np.inf)
    scale = " on a log scale" if assessment.logged else ""
    return f"{text}, or {ratio:,.{int(ratio < 10)}f} seed deviations{scale} ({seeds})."


def _unequal_ends(layout: Layout, measure: Measure, sides: tuple[ComparedSide, ComparedSide]) -> list[str]:
    """Where one side's runs stop much sooner, that is likely to be the whole story."""
    lengths = [[layout.runs[index].curves[measure.metric].steps_run for index in side.runs] for side in sides]
    steps = [int(np.median(side)) for side in lengths]
    if measure.horizon is not None or not all(map(all, lengths)) or min(steps) > 0.9 * max(steps):
        return ["", ""]
    return [f" (ending after {counted(count, 'step')})" for count in steps]


def replicates(layout: Layout, count: int) -> str:
    return counted(count, "run" if all(run.seed is None for run in layout.runs) else "seed")


def _quantity(measure: Measure) -> str:
    if measure.aspect == "speed":
        of = "" if measure.horizon is None else f" of steps 0 to {measure.horizon}"
        return f"Mean {measure.metric} over the first four fifths{of}"
    return f"Final {measure.metric}" if measure.horizon is None else f"By step {measure.horizon}, {measure.metric}"


def _told_apart(one: float, other: float) -> tuple[str, str]:
    digits = next((count for count in range(3, 10) if abs(one - other) >= abs(one) * 10.0 ** (2 - count)), 3)
    return f"{one:.{digits}g}", f"{other:.{digits}g}"


def power(layout: Layout, lead: Assessment) -> str:
    """What a quiet verdict saw, and what it could have missed."""
    metric, deviation = lead.measure.metric, lead.findings.seed_deviation or 0.0
    seen = f"Seeds move final {metric} by {deviation:.2g}"
    if not lead.trials or lead.detectable is None:
        return f"{seen}."
    top = max([trial for trial in lead.trials if trial.is_main] or lead.trials, key=lambda t: t.shown.effect)
    steady = " (a steady shift)" if top.shown.effect > lead.measure.floor and (top.adjusted_p or 0.0) <= 0.01 else ""
    return (
        f"{seen}, and {listed(axes_of(top, layout))} by {top.shown.effect:.2g}{steady}. With "
        f"{replicates(layout, layout.seed_count)}, an effect under {lead.detectable:.2g} could have been missed."
    )
