"""`orch check`: run each configuration once, at one seed, with the checks watching."""

import math
import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.checks.judging import judge_run, overall
from orchestrator.errors import InputError
from orchestrator.files import write_atomically
from orchestrator.matrix.cells import configurations
from orchestrator.matrix.loading import load_matrix
from orchestrator.records.cells import Cell
from orchestrator.records.checks import BUDGET, CheckedRun, CheckReport
from orchestrator.records.findings import NextStep
from orchestrator.records.matrix import Matrix
from orchestrator.records.notes import Note
from orchestrator.records.tasks import CellTask, StoredCell
from orchestrator.report.pages.checks import render_check_page
from orchestrator.report.text.notes import worded
from orchestrator.store.cells import LOG_FILE
from orchestrator.store.traces import rank_file, ranks, read_lines, read_trace
from orchestrator.workflows.sweep.next_commands import check_command
from orchestrator.workflows.sweep.notebook_lines import NotebookLines
from orchestrator.workflows.sweep.replays import with_more_time
from orchestrator.workflows.sweep.session import Session
from orchestrator.workflows.sweep.views import origin_of

_LEAST_STEPS = 6
_LONGER = 10  # times the steps


def check(
    path: str | os.PathLike[str] | None = None,
    *,
    command: Sequence[str] = (),
    steps: int | None = None,
    budget: float = BUDGET,
    settings: Sequence[str] = (),
    jobs: int | None = None,
    address: str | None = None,
    fresh: bool = False,
) -> CheckReport:
    """Checks each configuration of a matrix file, or a `command` such as `["python", "train.py"]`.

    `settings` are `KEY=VALUE` texts, as for `--set`. Raises `InputError` for bad input, and `OrchError` if the work
    can't be finished.
    """
    if path is None and not command:
        raise InputError('Give a matrix file, or a command: check(command=["python", "train.py"])')
    given = [*settings, *[f"steps={steps}"] * (steps is not None)]
    words = shlex.split(command) if isinstance(command, str) else list(command)
    matrix = load_matrix(None if path is None else Path(path), settings=given, command=words)
    with Session(address, jobs, retry_failed=True) as session:
        return check_matrix(session, matrix, budget, fresh=fresh)


def check_matrix(session: Session, matrix: Matrix, budget: float, *, fresh: bool = False) -> CheckReport:
    if not 0 < budget < math.inf:
        raise InputError("Give --budget a number of seconds above 0, such as --budget 120.")
    matrix = replace(session.as_invoked(matrix), seeds=matrix.seeds[:1], auto_seeds=False, repeats=1, metrics={})
    session.cluster.start()
    plan = session.plan(matrix, [Cell(axes, matrix.seeds[0]) for axes in configurations(matrix)], refresh=fresh)
    sweep = session.open_sweep(matrix, kind="check", fresh=fresh, tasks=plan.tasks)
    session.say(f"Checking {matrix.steps} steps." if matrix.steps else f"Checking up to {budget:g} s of training.")
    ran = session.execute(sweep, [checking(task, budget) for task in plan.tasks], track=False)
    runs = [
        NotebookLines(session, sweep, [task, task]).in_cells(checked(stored))
        for task, stored in zip(plan.tasks, ran, strict=True)
    ]
    result = replace(overall(runs), sweep=sweep.id, warnings=plan.warnings, report=str(sweep.report_path))
    result = worded(replace(result, next_steps=_next_steps(result, sweep.matrix, budget)))
    logs = {str(stored.folder / LOG_FILE): stored.result.log_tail for stored in ran}
    write_atomically(sweep.report_path, render_check_page(result, matrix.name, origin_of(sweep, ran), logs))
    return result


def checking(task: CellTask, budget: float = BUDGET) -> CellTask:
    orders = {} if task.steps else {"seconds": budget, "least_steps": _LEAST_STEPS}
    return replace(with_more_time(task), watch={"steps": [], "check": orders})


def checked(stored: StoredCell) -> CheckedRun:
    paths = [rank_file(stored.folder, "checks", rank) for rank in ranks(stored.folder) or [0]]
    lines = [[line for _, line in read_lines(path)] for path in paths]
    run = judge_run(lines, read_trace(stored.folder), stored.result, stored.cell.label)
    return replace(run, log=str(stored.folder / LOG_FILE) if stored.result.status == "failed" else None)


def _next_steps(result: CheckReport, matrix: Matrix, budget: float) -> tuple[NextStep, ...]:
    if result.verdict != "passed":
        again = check_command(matrix, ["--budget", f"{budget:g}"] * (budget != BUDGET))
        return (NextStep(reason=Note("check-once-mended"), command=again),)
    if not result.is_cut_short:
        return ()
    longer = check_command(matrix, ["--steps", str(_LONGER * result.steps)])
    return (NextStep(reason=Note("check-for-longer"), command=longer),)
