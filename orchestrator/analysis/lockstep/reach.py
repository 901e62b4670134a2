"""Compares two tasks from their start, in ever longer replays, so that an early difference is known early."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from orchestrator.analysis.differences.locating import Cells
from orchestrator.analysis.differences.tensors.step_faults import wholes_of
from orchestrator.analysis.lockstep.changed_code import Statements
from orchestrator.analysis.lockstep.judging import Judge
from orchestrator.analysis.lockstep.observations import LockstepReplayer
from orchestrator.analysis.lockstep.search import EVERYTHING, NoTraining, Search
from orchestrator.records.lockstep import LockstepResult, Question, Sharing
from orchestrator.records.notes import Note

LEAST_STEPS = 50
_FIRST_SECONDS, _FIRST_STEPS, _LONGER = 6.0, 3, 10
_OVERRUN = 2  # times the budget, to reach the least steps
_MOST_STEPS = 20_000
_EPOCHS = 8  # that fit the budget once they are shortened


def compare_runs(
    replays: LockstepReplayer, cells: Cells, question: Question, changed: Sequence[Statements] = ({}, {})
) -> LockstepResult:
    """`changed` has each side's own statements. Other samples are a difference here, unless other initial weights or
    masks have only advanced the one generator that picks them. Raises NoTraining."""
    search, most = Search(replays, cells, question), question.steps or _MOST_STEPS
    sharing = Sharing(kinds=EVERYTHING | {"copies", "results"}, steps=((0, most - 1),))
    seconds = min(_FIRST_SECONDS, question.budget)
    reach: dict[str, Any] = {"seconds": seconds, "least_steps": _FIRST_STEPS}
    is_last = False
    while True:
        result = search.run(sharing, {"reach": reach})
        if search.last is None and sharing.shortened:  # the script may count on whole epochs
            sharing = replace(sharing, shortened=None)
            result = search.run(sharing, {"reach": reach})
        result = search.with_own_order(result) if result.verdict == "same" else result
        judged = search.last
        if judged and _is_a_port(judged, cells):
            raise NoTraining
        if judged is None or judged.finding or result.first_difference or not judged.ran[0].was_stopped:
            break
        steps = judged.ran[0].steps
        if is_last or steps == question.steps:
            break
        pace = min(steps / seconds, 1 / judged.ran[0].seconds_a_step)
        least = min(LEAST_STEPS, int(max(_OVERRUN * question.budget, _FIRST_SECONDS) / judged.ran[0].seconds_a_step))
        if least < min(2 * steps, LEAST_STEPS) and not question.steps:
            break  # another round would add little
        whole = most / pace if question.steps else question.budget
        seconds = seconds * _LONGER if 2 * _LONGER * seconds < whole else whole
        is_last, sharing = seconds == whole, result.sharing
        reach = {} if is_last and question.steps else {"seconds": seconds, "least_steps": least}
        if not question.steps:
            sharing = replace(sharing, shortened=sharing.shortened or _shorter_epoch(judged, min(pace * whole, most)))
            reach |= {"changed": list(changed)} if any(changed) else {}
    if judged is None:
        return result
    if (ran := judged.ran[0]).was_stopped and ran.steps < LEAST_STEPS and not (question.steps or judged.finding):
        note = Note("few-steps", seconds=ran.seconds_a_step, steps=ran.steps, usual=LEAST_STEPS)
        result = replace(result, notes=(*result.notes, note))
    if sharing.shortened:
        result = replace(result, notes=(*result.notes, Note("epochs-shortened", samples=sharing.shortened[1])))
    if result.verdict == "same" and not question.steps and (unrun := _first_unrun(judged, changed, search.labels)):
        return replace(result, verdict="inconclusive", notes=(unrun, *result.notes))
    return _in_detail(search, judged, result)


def _is_a_port(judged: Judge, cells: Cells) -> bool:
    """Another program that trains without torch's optimizers can be compared with a whole run."""
    leader, follower = judged.ran
    commands = {stored.task and stored.task.command[1:] for stored in cells}
    return len(commands) > 1 and follower.cell.result.status == "done" and not (follower.steps or leader.was_stopped)


def _shorter_epoch(judged: Judge, affordable_steps: float) -> tuple[int, int] | None:
    """A whole number of steps, so that both sides take the same samples however they split them."""
    wholes, epochs = wholes_of(judged.ranks[0].by_step.get(0, ())), judged.ran[0].epochs
    samples = wholes[0].samples.total() if wholes else 0
    if not (samples and epochs) or epochs[0] / samples < affordable_steps / 3:
        return None
    kept = samples * min(max(int(affordable_steps / _EPOCHS), 4), 2 * LEAST_STEPS)
    return (epochs[0], kept) if epochs[0] > 2 * kept else None


def _first_unrun(judged: Judge, changed: Sequence[Statements], labels: tuple[str, str]) -> Note | None:
    for side in (1, 0) if judged.ran[0].was_stopped else ():
        ran = {(line["file"], line["line"]) for line in judged.ran[side].events("ran")}
        for file, spans in changed[side].items():
            if line := next((first for first, _ in spans if (file, first) not in ran), None):
                return Note("changed-code-not-run", file=file, line=line, label=labels[side], steps=judged.ran[0].steps)
    return None


def _in_detail(search: Search, judged: Judge, result: LockstepResult) -> LockstepResult:
    """A difference in a step that was watched briefly is looked at again, for its tensor and its earliest stage."""
    first = result.first_difference
    if not (first and first.location and first.stage not in ("init", "data", "reported")):
        return result
    in_step = judged.ranks[0].by_step.get(first.step, ())
    if not any((pair.one.role, pair.one.location.role) == ("gradient", "parameters") for pair in in_step):
        return result
    closer = search.run(replace(result.sharing, steps=((0, first.step),)), {"reach": {"detailed": first.step}})
    return replace(closer, notes=result.notes, phases=result.phases) if closer.first_difference else result
