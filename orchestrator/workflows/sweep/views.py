"""Stored cells as the analysis and the reports take them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.metrics import MetricRules
from orchestrator.analysis.verify.job_steps import as_the_job_counts, job_start
from orchestrator.errors import InputError
from orchestrator.records.findings import Findings, Spent
from orchestrator.records.matrix import Folders, Matrix
from orchestrator.records.runs import Run, Table, Trace
from orchestrator.records.tasks import StoredCell
from orchestrator.records.views import CellView, Origin, SweepView
from orchestrator.store.cells import LOG_FILE
from orchestrator.store.mlflow.links import cell_links, sweep_link
from orchestrator.store.sweeps import OWN_REPORTS, Sweep
from orchestrator.store.traces import read_trace
from orchestrator.workflows.sweep.next_commands import explain_command, only_command, run_command


def rules_of(matrix: Matrix) -> MetricRules:
    return MetricRules(
        tolerance=matrix.tolerance, better=matrix.better, own=tuple(matrix.metrics), deciding=matrix.metric
    )


def read_traces(cells: Sequence[StoredCell]) -> dict[str, Trace]:
    return {stored.id: read_trace(stored.folder) for stored in cells if stored.result.status != "skipped"}


def run_of(stored: StoredCell, trace: Trace) -> Run:
    return Run(
        id=stored.id,
        axes=stored.cell.axes,
        seed=str(stored.cell.seed),
        repeat=stored.cell.repeat,
        curves=trace.curves,
        failure=stored.result.failure,
        bits=trace.bits,
    )


def table_of(cells: Sequence[StoredCell], traces: Mapping[str, Trace]) -> Table:
    runs = tuple(run_of(stored, traces[stored.id]) for stored in cells if stored.id in traces)
    return Table(runs, tuple(dict.fromkeys(axis for run in runs for axis in run.axes)), whole=True)


def spent_on(traces: Mapping[str, Trace], cells: Sequence[StoredCell]) -> Spent:
    """Where the probe sees no step, the script's printed values count them."""
    ran = [traces[stored.id] for stored in cells if stored.id in traces and stored.result.failure != "environment"]
    steps = (trace.steps or max((curve.steps_run for curve in trace.curves.values()), default=0) for trace in ran)
    return Spent(runs=len(ran), steps=sum(steps))


def load_view(sweep: Sweep) -> SweepView:
    findings = sweep.findings()
    if kind := OWN_REPORTS.get(sweep.manifest.kind):
        raise InputError(f"{sweep.id} is {kind}, which has a report of its own: {sweep.report_path}")
    if findings is None:
        raise InputError(f"{sweep.id} has no verdict yet. Run it again to finish it, or `orch analyze {sweep.id}`.")
    cells = sweep.cells()
    traces = read_traces(cells)
    return view_of(sweep, cells, traces, replace(findings, spent=spent_on(traces, cells)))  # format 1 stored none


def view_of(sweep: Sweep, cells: Sequence[StoredCell], traces: Mapping[str, Trace], findings: Findings) -> SweepView:
    uri = findings.tracking_uri
    links = cell_links(sweep, uri) if uri else {}
    return SweepView(
        name=sweep.matrix.name,
        findings=replace(findings, report=str(sweep.report_path)),
        table=as_the_job_counts(table_of(cells, traces), job_start(traces.values())),
        cells=tuple(_cell_view(sweep, stored, links.get(stored.id)) for stored in cells),
        environments=_environments(cells),
        command=None if sweep.manifest.kind == "recordings" else run_command(sweep.matrix),
        is_of_a_night=sweep.manifest.kind == "nightly",
        explain_command=explain_command(sweep.matrix, sweep.id),
        folders=Folders(str(Path.cwd())) if sweep.manifest.kind == "recordings" else sweep.matrix.folders,
        origin=origin_of(sweep, cells),
        mlflow_url=sweep_link(sweep, uri) if uri else None,
    )


def origin_of(sweep: Sweep, cells: Iterable[StoredCell]) -> Origin:
    cells = list(cells)
    return Origin(
        command=" and ".join(map(" ".join, sweep.matrix.commands.values() or [sweep.matrix.command])),
        project=sweep.matrix.workdir.name,
        started=min([sweep.manifest.created, *(stored.result.started for stored in cells if stored.is_recorded)]),
        machines=tuple(dict.fromkeys(stored.result.node for stored in cells if stored.result.node)),
        folders=sweep.matrix.folders,
    )


def _cell_view(sweep: Sweep, stored: StoredCell, link: str | None) -> CellView:
    result = stored.result
    ran, log = result.status != "skipped", stored.folder / LOG_FILE
    return CellView(
        id=stored.id,
        label=stored.cell.label,
        status=result.status,
        reason=result.reason,
        node=result.node,
        runtime=result.runtime,
        seconds=result.seconds,
        log_tail=result.log_tail,
        log_path=str(log) if ran and (log.exists() or not stored.is_recorded) else None,
        mlflow_url=link,
        reproduce=only_command(sweep.matrix, stored.cell) if ran and not stored.is_recorded else None,
    )


def _environments(cells: Sequence[StoredCell]) -> dict[str, dict[str, str]]:
    """Each distinct environment and kind of node, under the axis values that lead to it."""
    groups: dict[tuple[str, ...], list[StoredCell]] = {}
    for stored in cells:
        if stored.task and not stored.task.environment.error:
            key = (stored.task.environment.key, stored.result.runtime or "", *stored.result.node_labels.values())
            groups.setdefault(key, []).append(stored)
    members = [stored for group in groups.values() for stored in group]
    varied = {axis for stored in members for axis, value in stored.cell.axes.items() - members[0].cell.axes.items()}
    described: dict[str, dict[str, str]] = {}
    for first, *others in groups.values():
        assert first.task
        common = [
            f"{axis}={value}"
            for axis, value in first.cell.axes.items()
            if axis in varied and all(other.cell.axes.get(axis) == value for other in others)
        ]
        label = " ".join(common) or "every cell"
        if label in described or (not common and len(groups) > 1):
            label = " ".join([*common, f"on {first.result.node}"])
        environment = first.task.environment
        facts = {"python": environment.python, "runtime": first.result.runtime or "", **first.result.node_labels}
        described[label] = {name: value for name, value in facts.items() if value} | environment.packages
    return described
