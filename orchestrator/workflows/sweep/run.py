"""`orch run`: plan, execute, conclude."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.analysis.verdict.confounders import with_confounders
from orchestrator.analysis.verdict.rejudging import with_stored_evidence
from orchestrator.errors import InputError, OrchError, suggestion
from orchestrator.matrix.loading import load_matrix
from orchestrator.phrases import counted
from orchestrator.records.findings import Findings
from orchestrator.records.matrix import Matrix
from orchestrator.records.notes import Note
from orchestrator.records.runs import Table
from orchestrator.records.tasks import CellTask, StoredCell
from orchestrator.records.views import SweepView
from orchestrator.report.pages.notebook import shown
from orchestrator.report.text.notes import words
from orchestrator.store.sweeps import Sweep, has_values
from orchestrator.workflows.sweep.conclusions import conclude, count, draw_findings
from orchestrator.workflows.sweep.planning import Plan
from orchestrator.workflows.sweep.session import Session
from orchestrator.workflows.sweep.views import read_traces, rules_of, spent_on, table_of, view_of

QUICK_STEPS = 50


@dataclass(frozen=True)
class FinishedSweep:
    sweep: Sweep
    cells: tuple[StoredCell, ...]
    view: SweepView
    problem: str | None = None  # why the work couldn't be finished


def run(
    path: str | os.PathLike[str],
    *,
    settings: Sequence[str] = (),
    jobs: int | None = None,
    address: str | None = None,
    tracking_uri: str | None = None,
    fresh: bool = False,
    quick: bool = False,
    retry_failed: bool = False,
    slurm: bool = False,
) -> Findings:
    """Runs a matrix file, or resumes it. `settings` are `KEY=VALUE` texts, as for `--set`.

    Raises `InputError` for bad input, and `OrchError` if the work can't be finished.
    """
    matrix = load_matrix(Path(path), settings=settings)
    with Session(address, jobs, tracking_uri, retry_failed=retry_failed, slurm=slurm) as session:
        finished = run_sweep(session, matrix, kind="quick" if quick else "run", fresh=fresh)
    if finished.problem:
        raise OrchError(f"{finished.problem} The report is at {finished.sweep.report_path}.")
    return shown(finished.view)


def run_sweep(
    session: Session, matrix: Matrix, *, kind: str = "run", fresh: bool = False, only: Mapping[str, str] | None = None
) -> FinishedSweep:
    """A fresh sweep resolves its packages anew. With `only`, the cells with those values run again, by themselves."""
    matrix = session.as_invoked(matrix)
    if kind == "quick":
        steps = min(matrix.steps or QUICK_STEPS, QUICK_STEPS)
        matrix = replace(matrix, seeds=matrix.seeds[:1], auto_seeds=False, steps=steps)
    if session.is_new(matrix, kind) or fresh:
        session.warm_up()
    try:
        searched = _search(session, matrix, fresh) if matrix.design == "auto" and kind == "run" and not only else None
        sweep, cells, unrun = searched or _run_grid(session, matrix, kind, fresh, only)
        view = conclude(session, sweep, cells, evidence=not unrun)
    except KeyboardInterrupt:
        session.say("Interrupted. Finished cells are stored: the same command goes on from here.")
        raise
    return FinishedSweep(sweep, tuple(cells), view, _problem(cells, unrun))


def _search(session: Session, matrix: Matrix, fresh: bool) -> tuple[Sweep, list[StoredCell], int] | None:
    from orchestrator.workflows.sweep.searching import SearchedSweep

    if (searched := SearchedSweep(session, matrix, fresh=fresh)).is_worthwhile:
        return searched.carry_out()
    session.say(words(Note("grid-is-small")))
    return None


def _run_grid(
    session: Session, matrix: Matrix, kind: str, fresh: bool, only: Mapping[str, str] | None
) -> tuple[Sweep, list[StoredCell], int]:
    if only and matrix.design == "auto" and only.get("seed", "").isdecimal():
        matrix = replace(matrix, seeds=(int(only["seed"]),))  # a search confirms on seeds beyond the matrix's
    plan = session.plan(matrix, refresh=fresh)
    if only:
        plan, kind, fresh = replace(plan, tasks=_chosen(plan, only)), "only", True
        matrix = replace(matrix, auto_seeds=False)
    sweep = session.open_sweep(matrix, kind=kind, fresh=fresh, tasks=plan.tasks)
    sweep.list_cells(matrix, plan.tasks, plan.drifting, plan.warnings)
    skipped = sum(bool(task.placement.skipped) for task in plan.tasks)
    total = f"{'up to ' if matrix.auto_seeds else ''}{counted(len(plan.tasks) - skipped, 'cell')}"
    session.say(f"{sweep.id}: {total}{f', and {skipped} skipped' if skipped else ''}")
    return sweep, *_execute(session, sweep, matrix, plan, stop_early=kind != "nightly")


def _chosen(plan: Plan, only: Mapping[str, str]) -> tuple[CellTask, ...]:
    if tasks := tuple(task for task in plan.tasks if has_values(task.cell, dict(only))):
        return tasks
    known = {f"{name}={value}" for t in plan.tasks for name, value in [*t.cell.axes.items(), ("seed", t.cell.seed)]}
    wanted = [f"{name}={value}" for name, value in only.items()]
    hint = next((suggestion(pair, known) for pair in wanted if pair not in known), "")
    raise InputError(f"--only: no cell has {' '.join(wanted)}.{hint} `orch plan` lists the cells.")


def _execute(
    session: Session, sweep: Sweep, matrix: Matrix, plan: Plan, *, stop_early: bool
) -> tuple[list[StoredCell], int]:
    """The cells that ended, and how many were given up because the first ones all failed."""
    ended: dict[str, StoredCell] = {}
    unrun = 0

    def run_seeds(seed_count: int) -> None:
        nonlocal unrun
        seeds = set(matrix.seeds[:seed_count])
        if not unrun and (tasks := [t for t in plan.tasks if t.cell.seed in seeds and t.id not in ended]):
            results = session.execute(sweep, tasks, stop_early=stop_early and not ended)
            ended.update((stored.id, stored) for stored in results)
            unrun = len(tasks) - len(results)

    def table_for(seed_count: int) -> Table:
        run_seeds(seed_count)
        cells = list(ended.values())
        traces = read_traces(cells)
        table = with_confounders(table_of(cells, traces), cells, traces, plan.drifting)
        return comparable_table(table, cells, traces, matrix.metric)

    if matrix.auto_seeds:
        from orchestrator.analysis.verdict.sequential import judge_sequentially
        from orchestrator.workflows.sweep.judging import comparable_table

        judge_sequentially(table_for, len(matrix.seeds), rules=rules_of(matrix))
    else:
        run_seeds(len(matrix.seeds))
    return [ended[task.id] for task in plan.tasks if task.id in ended], unrun


def _problem(cells: Sequence[StoredCell], unrun: int) -> str | None:
    failed = [stored.result for stored in cells if stored.result.status == "failed"]
    if unrun:
        return (
            f"Stopped early: {counted(len(failed), 'cell')}, covering every axis value, failed in the same way "
            f"({failed[-1].reason}). Fix that, or run the same command again to try the other {unrun} anyway."
        )
    if all(stored.result.status == "skipped" or stored.result.failure == "environment" for stored in cells):
        return f"No cell ran: {(failed[0] if failed else cells[0].result).reason}"
    return None


def reanalyze(session: Session, sweep: Sweep, *, metric: str | None = None) -> SweepView:
    """The verdict on a stored sweep's finished cells. Nothing is run, and nothing stored is changed."""
    cells = [replace(stored, reused=stored.result.status != "skipped") for stored in sweep.cells()]
    traces = read_traces(cells)
    if not traces:
        raise InputError(f"{sweep.id} has no finished cell of its own to analyse. `orch status {sweep.id}` says more.")
    stored = sweep.findings()
    if stored and metric is None and count(cells) == replace(stored.cells, reused=len(traces)):
        findings = stored
    else:
        findings = draw_findings(session, sweep, cells, traces, metric=metric, evidence=False)
        findings = with_stored_evidence(findings, stored)
    return view_of(
        sweep, cells, traces, replace(findings, sweep=sweep.id, cells=count(cells), spent=spent_on(traces, cells))
    )
