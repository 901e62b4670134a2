"""Compares two tasks in lockstep if they train, and else by what leaves them."""

import math
from collections.abc import Sequence
from typing import Protocol

from orchestrator.analysis.differences.locating import Cells, labels_of
from orchestrator.analysis.lockstep.changed_code import Statements
from orchestrator.analysis.lockstep.observations import LockstepReplayer
from orchestrator.analysis.lockstep.reach import compare_runs
from orchestrator.analysis.lockstep.search import NoTraining
from orchestrator.analysis.metrics import final_value, is_outcome
from orchestrator.analysis.programs.comparing import FlowReplayer, Programs
from orchestrator.records.differences import Comparison
from orchestrator.records.lockstep import LockstepResult, Question
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace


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


def compare_stored(replays: AnyReplayer, cells: Cells) -> Comparison:
    """Replays that agree don't clear stored runs whose printed results are apart."""
    result, labels = compare_programs(replays, cells, Question(), explains=False), labels_of(cells)
    first, notes = result.first_difference, result.notes
    apart = results_apart([replays.trace(stored) for stored in cells], 0.01)
    if is_same := result.verdict == "same" and not apart:
        notes = (Note("programs-same", labels=labels, could_miss=result.could_miss), *notes)
    elif result.verdict == "same":
        notes = (Note("only-stored-runs-differ", name=apart[0]), *notes)
    ids = cells[0].id, cells[1].id
    return Comparison(
        cells=ids, labels=labels, first_difference=first, first_bit_difference=first, notes=notes, differ=not is_same
    )


def results_apart(traces: Sequence[Trace], tolerance: float) -> list[str]:
    """The metrics that two stored runs print otherwise."""
    one, other = (trace.curves for trace in traces)
    finals = {name: (final_value(one[name]), final_value(other[name])) for name in one.keys() & other.keys()}
    return sorted(
        name for name, pair in finals.items() if is_outcome(name) and not math.isclose(*pair, rel_tol=tolerance)
    )
