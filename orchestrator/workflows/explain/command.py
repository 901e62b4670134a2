"""`orch explain`: the line behind a stored sweep's verdict, or behind the difference between two cells."""

from dataclasses import replace
from typing import Any

from orchestrator.analysis.explain.replaying import Answer
from orchestrator.analysis.verify.job_steps import as_the_job_counts, job_start
from orchestrator.errors import InputError
from orchestrator.files import write_atomically
from orchestrator.records.differences import Comparison
from orchestrator.records.findings import Findings
from orchestrator.records.notes import Note
from orchestrator.records.plain import strict_json
from orchestrator.records.views import SweepView
from orchestrator.report.text.notes import worded
from orchestrator.workflows.compare import compare
from orchestrator.workflows.explain.proving import with_proof
from orchestrator.workflows.sweep.conclusions import draw_findings
from orchestrator.workflows.sweep.explaining import explain_pair, with_explanation
from orchestrator.workflows.sweep.long_jobs import start_of
from orchestrator.workflows.sweep.session import Session
from orchestrator.workflows.sweep.views import load_view, read_traces, rules_of, view_of


def explain_sweep(session: Session, name: str | None, *, prove: bool) -> SweepView:
    """What it finds joins the sweep's stored findings and its report."""
    sweep = session.store.find(name)
    if sweep.manifest.kind == "bisect":
        raise InputError(
            f"{sweep.id} is a search, whose answer holds its explanation. To prove it, run the matrix that it wrote "
            f"under {sweep.folder / 'reproduce'}, and explain that sweep."
        )
    if sweep.manifest.kind == "recordings" and sweep.findings() and not prove:
        return load_view(sweep)
    if sweep.manifest.kind == "recordings":
        raise InputError(f"{sweep.id} was read from recordings, which can't be run. Name their files, without --prove.")
    session.hold(sweep)
    cells = sweep.cells()
    if not (traces := read_traces(cells)):
        raise InputError(f"{sweep.id} has no finished cell to explain. `orch status {sweep.id}` says more.")
    stored = sweep.findings()
    findings = stored or draw_findings(session, sweep, cells, traces)
    if stored and not _is_settled(stored):
        start = job_start(traces.values())
        found = as_the_job_counts(with_explanation(session, sweep, cells, as_the_job_counts(stored, -start)), start)
        findings = worded(replace(stored, explanation=found.explanation, explanation_notes=found.explanation_notes))
    if prove and findings.explanation:
        proved = with_proof(session, sweep, cells, findings.explanation, findings, rules_of(sweep.matrix))
        findings = replace(findings, explanation=proved)
    view = view_of(sweep, cells, traces, findings)
    if stored and findings != stored:
        from orchestrator.report.pages.sweep import render_html

        sweep.amend_findings(findings)
        write_atomically(sweep.report_path, render_html(view))
    return view


def cause_in(view: SweepView) -> Answer:
    return _with_reason(Answer(view.findings.explanation, view.findings.explanation_notes))


def explain_cells(session: Session, one: str, other: str, *, prove: bool) -> tuple[Answer, Comparison]:
    shown = compare(session, one, other)
    (sweep, first), (other_sweep, second) = session.store.find_cell(one), session.store.find_cell(other)
    homes = {} if other_sweep.id == sweep.id else {second.folder: other_sweep}
    comparison = as_the_job_counts(shown, -start_of((first, second)))
    answer = explain_pair(session, sweep, (first, second), comparison, diverged=comparison.differ, homes=homes)
    if prove and answer.explanation:
        cells = [first, second] if homes else sweep.cells()
        answer = replace(
            answer, explanation=with_proof(session, sweep, cells, answer.explanation, None, rules_of(sweep.matrix))
        )
    return _with_reason(answer), shown


def _is_settled(findings: Findings) -> bool:
    found = findings.explanation
    return bool(found and not any(note.code in ("search-out-of-time", "search-stopped") for note in found.notes))


def _with_reason(answer: Answer) -> Answer:
    return answer if answer.explanation or answer.notes else worded(Answer(notes=(Note("nothing-to-explain"),)))


def to_json(answer: Answer) -> dict[str, Any]:
    return {"format": 1, **strict_json(answer)}
