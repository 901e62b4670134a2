"""Why agreement in all that was compared may still not be enough."""

from collections.abc import Iterator, Sequence

from orchestrator.analysis.differences.tensors.describing import Labels
from orchestrator.analysis.lockstep.gaps import Alignment
from orchestrator.analysis.lockstep.initial import Start
from orchestrator.analysis.lockstep.observations import Observations
from orchestrator.analysis.lockstep.passes import deciding, skipped_on_one_side
from orchestrator.records.notes import Note


def doubts_of(runs: Sequence[Observations], ranks: Sequence[Alignment], start: Start, labels: Labels) -> Iterator[Note]:
    for run, label in zip(runs, labels, strict=True):
        if run.cell.result.status != "done":
            yield Note("failed-in-step", label=label, step=run.steps)
    for sides in ranks:
        yield from _unseen_steps(sides, all(run.steps for run in runs))
        yield from _unseen_evaluations(sides, runs, labels)
    if start.untold:
        yield Note("draws-untold", name=start.untold[0])


def _unseen_steps(sides: Alignment, has_steps: bool) -> Iterator[Note]:
    is_finite: dict[int, bool] = {}
    for gap in sides.gaps.values():
        if gap.pair.one.role == "gradient" and (tensor := gap.pair.one.tensor):
            is_finite[gap.step] = tensor.is_finite or is_finite.get(gap.step, False)
    if len(is_finite) <= len(skipped_on_one_side(sides)):
        yield Note("no-gradients-to-compare" if has_steps else "no-steps-to-compare")
    if lost := [step for step in is_finite if not is_finite[step]]:
        yield Note("both-non-finite", step=lost[0])
    if any(trace.partial for trace in sides.tensor_traces):
        yield Note("too-many-tensors")


def _unseen_evaluations(sides: Alignment, runs: Sequence[Observations], labels: Labels) -> Iterator[Note]:
    if lone := sides.lone_evaluations[0]:
        yield Note("evaluation-on-one-side", label=labels[0], step=lone[0].step)
    watched = {entry.step for entry in sides.tensor_traces[0].records if entry.stage == "evaluation"}
    compared = {gap.step for gap in deciding(sides, shares_gradients=True) if gap.pair.one.stage == "evaluation"}
    had = {
        entry.step
        for entry in runs[0].tensor_traces[0].records
        if (entry.stage, entry.role) == ("evaluation", "output")
    }
    if unpaired := [
        step for step in (had & watched) - compared if all(trace.covers(step) for trace in sides.tensor_traces)
    ]:
        yield Note("evaluation-not-paired", step=min(unpaired))
