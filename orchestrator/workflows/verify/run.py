"""`orch verify`: plan one seed, pair the combinations, and compare each pair."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from orchestrator.analysis.differences.mismatches import Caveat
from orchestrator.analysis.verify.job_steps import as_the_job_counts
from orchestrator.analysis.verify.verdicts import overall
from orchestrator.errors import InputError
from orchestrator.execution.workdir.git import has_uncommitted_changes
from orchestrator.matrix.axes import WORKTREE, settings_for
from orchestrator.matrix.cells import configurations
from orchestrator.matrix.loading import load_matrix
from orchestrator.records.cells import Cell
from orchestrator.records.explanations import EXPLAIN_BUDGET
from orchestrator.records.lockstep import BUDGET, TOLERANCE, Question
from orchestrator.records.matrix import Matrix
from orchestrator.records.notes import Note
from orchestrator.records.tasks import CellTask
from orchestrator.records.verification import Equivalence, Verification
from orchestrator.report.text.notes import worded
from orchestrator.workflows.sweep.identity import identify, work_of
from orchestrator.workflows.sweep.notebook_lines import NotebookLines
from orchestrator.workflows.sweep.session import Session
from orchestrator.workflows.sweep.shared_code import shared_code
from orchestrator.workflows.verify.checks import Checks
from orchestrator.workflows.verify.publishing import published


def verify(
    path: str | os.PathLike[str],
    *,
    settings: Sequence[str] = (),
    jobs: int | None = None,
    address: str | None = None,
    explain: bool = True,
    fresh: bool = False,
    tolerance: float = TOLERANCE,
    budget: float = BUDGET,
    explain_budget: float = EXPLAIN_BUDGET,
) -> Verification:
    """Compares every combination of a matrix file with the first. `settings` are `KEY=VALUE` texts, as for `--set`.

    Raises `InputError` for bad input, and `OrchError` if the work can't be finished.
    """
    matrix = load_matrix(Path(path), settings=settings)
    with Session(address, jobs, retry_failed=True, explain_budget=explain_budget) as session:
        question = Question(tolerance=tolerance, budget=budget)
        return verify_matrix(session, matrix, question, explain=explain, fresh=fresh)


def verify_matrix(
    session: Session,
    matrix: Matrix,
    question: Question,
    *,
    explain: bool = True,
    fresh: bool = False,
    announce: Callable[[Verification], None] = lambda _: None,
) -> Verification:
    """`announce` gets the verdict before the search for its cause begins."""
    if not (question.tolerance > 0 and 0 < question.budget < math.inf):
        raise InputError("Give --tolerance and --budget a number above 0, such as --tolerance 0.01 or --budget 300.")
    matrix = replace(session.as_invoked(matrix), seeds=matrix.seeds[:1], auto_seeds=False, repeats=1, metrics={})
    if not matrix.axes and not matrix.include and has_uncommitted_changes(matrix.workdir):
        spelled_out = ("--axis", f"revision=HEAD,{WORKTREE}", *matrix.invocation)
        matrix = replace(matrix, axes={"revision": ("HEAD", WORKTREE)}, invocation=spelled_out)
    cells = [Cell(axes, matrix.seeds[0]) for axes in configurations(matrix)]
    if len(cells) == 1 and not settings_for(matrix, cells[0]).interruption:
        raise InputError(
            "There is nothing to compare. Give --resume-at STEP, --against COMMAND, or an axis with two values such as "
            "--axis compile=off,on. With none, orch compares uncommitted changes with the last commit, and it finds no "
            "such change here."
        )
    session.cluster.start()
    plan = session.plan(matrix, cells, refresh=fresh)
    sweep = session.open_sweep(matrix, kind="verify", fresh=fresh, tasks=plan.tasks)
    pairs = pairs_of(plan.tasks)
    lines = [NotebookLines(session, sweep, pair) for pair in pairs]
    caveat = cache(lambda: next(shared_code(matrix), None))
    with Checks(session, sweep, replace(question, steps=matrix.steps)) as checks:

        def whole(answers: Sequence[Equivalence]) -> Verification:
            answers = [own.in_cells(answer) for own, answer in zip(lines, answers, strict=True)]
            answers = [_withdrawn(answer, caveat() if answer.verdict == "same" else None) for answer in answers]
            found = replace(overall(answers), sweep=sweep.id, started_at=checks.started_at, warnings=plan.warnings)
            return as_the_job_counts(found, checks.started_at)

        checked = [checks.compare(one, other) for one, other in pairs]
        answers = [pair.answer for pair in checked]
        announce(worded(whole(answers)))
        result = whole(list(map(checks.explained, checked)) if explain else answers)
        return published(result, sweep, checks.ran, question)


def _withdrawn(answer: Equivalence, caveat: Caveat | None) -> Equivalence:
    if caveat is None:
        return answer
    summary = Note("agreement-shows-nothing", what=caveat.what, remedy=caveat.remedy)
    return replace(answer, verdict="inconclusive", summary=summary, could_miss=None)


def pairs_of(tasks: Sequence[CellTask]) -> list[tuple[CellTask, CellTask]]:
    """Each combination against the first. An interrupted one goes by way of its own uninterrupted run."""
    straight = {work_of(task.id): task for task in tasks if not task.settings.interruption}

    def uninterrupted(task: CellTask) -> CellTask:
        if not task.settings.interruption:
            return task
        cell = replace(task.cell, axes=task.cell.axes | {"interrupt": "never"})
        twin = identify(replace(task, cell=cell, settings=replace(task.settings, interruption=None)))
        return straight.setdefault(work_of(twin.id), twin)

    first = uninterrupted(tasks[0])
    pairs = [pair for task in tasks for pair in ((first, uninterrupted(task)), (uninterrupted(task), task))]
    return list({(one.id, other.id): (one, other) for one, other in pairs if one.id != other.id}.values())
