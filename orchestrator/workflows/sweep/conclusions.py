"""From a sweep's cells to its findings and its report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator import __version__
from orchestrator.analysis.printed_lines import with_printed_lines
from orchestrator.analysis.verdict.confounders import with_confounders
from orchestrator.files import digest, write_atomically
from orchestrator.matrix.cells import first_cells, search_seeds
from orchestrator.records.findings import CellCounts, Findings, NextStep
from orchestrator.records.matrix import Matrix
from orchestrator.records.notes import Note
from orchestrator.records.plain import encode
from orchestrator.records.runs import Table, Trace
from orchestrator.records.tasks import StoredCell
from orchestrator.records.views import SweepView
from orchestrator.report.text.notes import worded
from orchestrator.store.mlflow.ledger import attempt_of
from orchestrator.store.sweeps import Sweep
from orchestrator.workflows.sweep.identity import without_secrets
from orchestrator.workflows.sweep.next_commands import check_command, next_command, run_command
from orchestrator.workflows.sweep.notebook_lines import NotebookLines
from orchestrator.workflows.sweep.session import Session
from orchestrator.workflows.sweep.views import read_traces, rules_of, spent_on, table_of, view_of

# The statistics and the page are imported where they are used: a finished sweep, run again, needs neither.


def conclude(session: Session, sweep: Sweep, cells: Sequence[StoredCell], *, evidence: bool = True) -> SweepView:
    """Draws the findings, unless the stored ones still hold, and brings the report and MLflow up to date."""
    traces = read_traces(cells)
    attempts = [[stored.id, attempt_of(stored.result)] for stored in cells]
    matrix = sweep.matrix
    settings = [matrix.tolerance, matrix.better, matrix.auto_seeds, matrix.invocation, sweep.manifest.warnings]
    settings += [matrix.folders.commands, matrix.cluster_flags]
    if search := sweep.manifest.search:
        settings += [encode(search), matrix.axes, matrix.include, matrix.exclude]
    basis = digest([__version__, attempts, settings, matrix.metric, evidence])
    explained, basis = basis, basis if session.explains else digest([basis, "unexplained"])
    stored_findings = sweep.findings(explained) or sweep.findings(basis)
    findings = replace(
        stored_findings or draw_findings(session, sweep, cells, traces, evidence=evidence),
        sweep=sweep.id,
        cells=count(cells),
        spent=spent_on(traces, cells),
        tracking_uri=session.tracker.shown_uri,
        experiment=sweep.matrix.name,
    )
    behind = session.flush()  # the report links to each cell's run
    view = view_of(sweep, cells, traces, findings)
    unchanged = stored_findings and stored_findings.tracking_uri == findings.tracking_uri and not session.tracker.busy
    if not (unchanged and sweep.report_path.exists()):
        from orchestrator.report.pages.sweep import render_html

        write_atomically(sweep.report_path, render_html(view))
        sweep.save_findings(findings, basis)
    session.publish(sweep, sweep.report_path, {"verdict": findings.verdict, "culprits": ", ".join(findings.culprits)})
    return replace(view, findings=replace(view.findings, warnings=(*findings.warnings, behind))) if behind else view


def count(cells: Sequence[StoredCell]) -> CellCounts:
    statuses = Counter(stored.result.status for stored in cells)
    return CellCounts(**{str(status): n for status, n in statuses.items()}, reused=sum(cell.reused for cell in cells))


def _judge(sweep: Sweep, table: Table, metric: str | None) -> Findings:
    from orchestrator.analysis.design.concluding import judge_search
    from orchestrator.analysis.verdict.sequential import judge_sweep

    matrix = sweep.matrix
    if (search := sweep.manifest.search) is None:
        return judge_sweep(table, matrix.seeds if matrix.auto_seeds else (), metric, rules_of(matrix))
    grid = [without_secrets(cell).axes for cell in first_cells(matrix)]
    return judge_search(table, search, grid, len(search_seeds(matrix)) * matrix.repeats, metric, rules_of(matrix))


def draw_findings(
    session: Session,
    sweep: Sweep,
    cells: Sequence[StoredCell],
    traces: Mapping[str, Trace],
    *,
    metric: str | None = None,
    evidence: bool = True,
) -> Findings:
    from orchestrator.analysis.differences.evidence import add_evidence, quick_findings, without_replays
    from orchestrator.analysis.differences.verdicts import withdrawn
    from orchestrator.analysis.verify.in_sweeps import with_lost_state
    from orchestrator.analysis.verify.job_steps import as_the_job_counts, job_start
    from orchestrator.workflows.sweep.bisect_command import bisect_command
    from orchestrator.workflows.sweep.explaining import with_explanation
    from orchestrator.workflows.sweep.judging import judge_comparably
    from orchestrator.workflows.sweep.replays import Replays
    from orchestrator.workflows.sweep.shared_code import shared_code

    matrix, table = sweep.matrix, table_of(cells, traces)
    if sweep.manifest.kind == "quick" and evidence:
        findings = quick_findings(Replays(session, sweep), cells, traces, table.runs, run_command(matrix))
    else:

        def judge(judged: Table) -> Findings:
            found = _judge(sweep, judged, metric)
            if not evidence:
                return without_replays(cells, traces, found)
            return add_evidence(Replays(session, sweep), cells, traces, table.runs, found)

        confounded = with_confounders(table, cells, traces, sweep.manifest.drifting)
        findings = judge_comparably(confounded, cells, traces, metric or matrix.metric, judge)
    if findings.verdict in ("identical", "within-noise"):
        findings = withdrawn(findings, list(shared_code(matrix)))
    if evidence:
        findings = with_lost_state(Replays(session, sweep), findings, cells)
    if evidence and session.explains:
        findings = with_explanation(session, sweep, cells, findings)
    findings = as_the_job_counts(findings, job_start(traces.values()))
    findings = _offering_a_check(with_printed_lines(findings, traces.values()), matrix, cells)
    steps = [replace(step, command=step.command or next_command(matrix, step)) for step in findings.next_steps]
    if command := bisect_command(matrix, findings, table):
        steps.append(NextStep(reason=Note("bisect-for-release"), command=command))
    from_cells = [warning for stored in cells for warning in stored.result.warnings]
    warnings = dict.fromkeys(worded([*findings.warnings, *sweep.manifest.warnings, *from_cells]))
    tasks = {stored.id: stored.task for stored in cells}
    pair = findings.comparison.cells if findings.comparison else [next(iter(tasks), "")] * 2
    lines = NotebookLines(session, sweep, [tasks.get(cell_id) for cell_id in pair])
    return worded(lines.in_cells(replace(findings, next_steps=tuple(steps), warnings=tuple(warnings))))


def _offering_a_check(findings: Findings, matrix: Matrix, cells: Sequence[StoredCell]) -> Findings:
    """With one configuration, what ails it comes first."""
    if len({tuple(stored.cell.axes.items()) for stored in cells}) > 1 or not cells or cells[0].is_recorded:
        return findings
    if findings.summary.code == "one-configuration":
        kinds = {symptom.kind: symptom.description for symptom in reversed(findings.symptoms)}
        summary = Note(findings.summary.code, **{**findings.summary.fields, "symptoms": tuple(kinds.values())[::-1]})
        findings = replace(findings, summary=summary)
    elif findings.summary.code != "every-run-non-finite":
        return findings
    others = (step for step in findings.next_steps if step.reason.code != "check-your-script")
    return replace(
        findings, next_steps=(NextStep(reason=Note("check-this-run"), command=check_command(matrix)), *others)
    )
