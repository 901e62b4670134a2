"""What to run next, where the verdict is open."""

import math
from collections.abc import Sequence

from orchestrator.analysis.verdict.assessment import POWER, Assessment
from orchestrator.analysis.verdict.layout import UNSET, Layout
from orchestrator.analysis.verdict.terms import ALPHA, TermTest
from orchestrator.records.environments import TORCH_COMPANIONS
from orchestrator.records.findings import NextStep

USUAL_SEEDS = 5
_MOST_CELLS = 12


def more_seeds(layout: Layout, assessment: Assessment) -> NextStep:
    have = layout.seed_count
    need = max(have + 1, min(_seeds_for(trial, have) for trial in assessment.open_trials))
    if any(trial.shown.seeds[0] < min(have, 3) for trial in assessment.open_trials):
        return NextStep(reason=f"Some configurations have too few usable runs: run {need} seeds of each.", seeds=need)
    return NextStep(reason=f"Run {need} seeds in all, {need - have} more than now.", seeds=need)


def _seeds_for(trial: TermTest, have: int) -> int:
    """Enough to show a gap of the present size four times in five."""
    errors = trial.tested.gap_errors
    if have < 3 or errors is None or trial.p is None or not trial.tested.effect:
        return USUAL_SEEDS
    ratio = min(2.0, errors.reach(ALPHA / trial.correction, POWER) / trial.tested.effect)
    return max(have + 2, math.ceil(have * ratio**2))


def untie(layout: Layout, group: Sequence[str]) -> NextStep:
    """Configurations that differ from one that was run in a single axis of the group."""
    asked = [axis for axis in group if axis in layout.axes]
    unasked = [axis for axis in group if axis not in layout.axes]
    if asked == ["torch"] and unasked and all(axis.removeprefix("pkg.") in TORCH_COMPANIONS for axis in unasked):
        return NextStep(
            reason=f"Each release of {' and '.join(unasked)} needs its own torch, so no run can part them. "
            "The first difference shows whose code to read."
        )
    if unasked:
        return NextStep(
            reason=f"{' and '.join(unasked)} moved with {' and '.join(asked)}: hold it fixed, or make it an axis."
        )
    reason = f"Vary {', '.join(asked[:-1])} and {asked[-1]} one at a time to tell them apart."
    return NextStep(reason=reason, cells=_one_at_a_time(layout, asked))


def rule_out(layout: Layout, culprit: str, pair: tuple[str, str]) -> NextStep:
    reason = (
        f"In these configurations {pair[0]} and {pair[1]} together settle {culprit}, which is only the simpler cause. "
        f"Vary {culprit} alone to rule them out."
    )
    return NextStep(reason=reason, cells=_one_at_a_time(layout, [culprit]))


def _one_at_a_time(layout: Layout, axes: Sequence[str]) -> tuple[dict[str, str], ...]:
    base = dict(zip(layout.axes, layout.configurations[0], strict=True))
    wanted = [{**base, axis: level} for axis in axes for level in dict.fromkeys(layout.level(axis)) if level != UNSET]
    new = [cell for cell in wanted if tuple(cell.values()) not in layout.configurations]
    return tuple({axis: level for axis, level in cell.items() if level != UNSET} for cell in new[:_MOST_CELLS])
