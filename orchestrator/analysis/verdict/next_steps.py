"""What to run next, where the verdict is open."""

import math
from collections.abc import Sequence

from orchestrator.analysis.verdict.assessment import POWER, Assessment
from orchestrator.analysis.verdict.layout import UNSET, Layout
from orchestrator.analysis.verdict.terms import ALPHA, TermTest
from orchestrator.records.environments import TORCH_COMPANIONS
from orchestrator.records.findings import NextStep
from orchestrator.records.notes import Note

USUAL_SEEDS = 5
_MOST_CELLS = 12


def more_seeds(layout: Layout, assessment: Assessment) -> NextStep:
    have = layout.seed_count
    need = max(have + 1, min(_seeds_for(trial, have) for trial in assessment.open_trials))
    if any(trial.shown.seeds[0] < min(have, 3) for trial in assessment.open_trials):
        return NextStep(reason=Note("add-seeds-to-each", seeds=need), seeds=need)
    return NextStep(reason=Note("add-seeds", seeds=need, more=need - have), seeds=need)


def run_seeds(count: int) -> NextStep:
    return NextStep(reason=Note("run-this-many-seeds", seeds=count), seeds=count)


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
        return NextStep(reason=Note("tied-to-torch", axes=unasked))
    if unasked:
        return NextStep(reason=Note("hold-confounder-fixed", unasked=unasked, axes=asked))
    return NextStep(reason=Note("vary-one-at-a-time", axes=asked), cells=_one_at_a_time(layout, asked))


def rule_out(layout: Layout, culprit: str, pair: tuple[str, str]) -> NextStep:
    return NextStep(reason=Note("rule-out-pair", culprit=culprit, pair=pair), cells=_one_at_a_time(layout, [culprit]))


def _one_at_a_time(layout: Layout, axes: Sequence[str]) -> tuple[dict[str, str], ...]:
    base = dict(zip(layout.axes, layout.configurations[0], strict=True))
    wanted = [{**base, axis: level} for axis in axes for level in dict.fromkeys(layout.level(axis)) if level != UNSET]
    new = [cell for cell in wanted if tuple(cell.values()) not in layout.configurations]
    return tuple({axis: level for axis, level in cell.items() if level != UNSET} for cell in new[:_MOST_CELLS])
