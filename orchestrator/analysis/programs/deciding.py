"""Compares two tasks in lockstep if they train, and else by what leaves them."""

from collections.abc import Sequence
from typing import Protocol

from orchestrator.analysis.differences.locating import Cells, labels_of
from orchestrator.analysis.lockstep.changed_code import Statements
from orchestrator.analysis.lockstep.observations import LockstepReplayer
from orchestrator.analysis.lockstep.reach import compare_runs
from orchestrator.analysis.lockstep.search import NoTraining
from orchestrator.analysis.programs.comparing import FlowReplayer, Programs
from orchestrator.records.lockstep import LockstepResult, Question


class AnyReplayer(LockstepReplayer, FlowReplayer, Protocol):
    pass


def compare_tasks(
    replays: AnyReplayer, cells: Cells, question: Question, changed: Sequence[Statements] = ({}, {})
) -> LockstepResult:
    try:
        return compare_runs(replays, cells, question, changed)
    except NoTraining:
        return compare_programs(replays, cells, question)


def compare_programs(
    replays: FlowReplayer, cells: Cells, question: Question, *, explains: bool = True
) -> LockstepResult:
    programs = Programs(replays, cells, labels_of(cells))
    try:
        return programs.compare(question.tolerance, explains=explains)
    finally:
        programs.discard()
