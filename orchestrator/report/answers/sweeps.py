"""The answer of a sweep, or of runs that orch was given."""

from orchestrator.records.findings import Findings
from orchestrator.records.notes import Note
from orchestrator.records.views import SweepView
from orchestrator.report import selection
from orchestrator.report.answers.causes import with_cause
from orchestrator.report.answers.shape import Answer, sentences
from orchestrator.report.text.notes import words

_UNLIKELY = 0.05


def sweep_answer(view: SweepView, *, with_details: bool = True) -> Answer:
    findings, folders = view.findings, view.folders
    answer = Answer(
        verdict=findings.verdict,
        summary=words(findings.summary),
        figures=sentences(findings.evidence),
        certainty=sentences(
            _chance(findings) if findings.verdict == "diverged" else Note(f"limit-of-{findings.verdict}")
        ),
    )
    if findings.verdict != "diverged":  # settling the verdict comes before undoing anything
        answer = answer.offering(selection.next_steps(findings), folders.commands)
    if answer.tone == "good":
        answer = answer.or_else(f"nothing-after-{findings.verdict}")
    difference = findings.first_difference if findings.verdict == "diverged" else None
    answer = with_cause(answer, findings.explanation, findings.explanation_notes, difference, folders)
    if findings.verdict == "diverged":
        answer = answer.offering(selection.next_steps(findings), folders.commands)
    answer = answer.mentioning(
        "below" if with_details else "in `orch report`",
        warning=len(findings.warnings),
        failed_cell=findings.cells.failed,
        skipped_cell=findings.cells.skipped,
    )
    return answer.or_else(*_last_resort(view), folders.commands)


def _chance(findings: Findings) -> Note | None:
    culprits = [term for term in findings.ranking if term.culprit or term.term in findings.culprits]
    p = max((term.adjusted_p or term.p or 0 for term in culprits if term.p is not None), default=1)
    return Note("chance-of-the-gap", p=p) if p <= _UNLIKELY else None


def _last_resort(view: SweepView) -> tuple[str, str | None]:
    findings, found = view.findings, view.findings.explanation
    if not (view.command and (explain := view.explain_command)):
        return ("change-and-record" if findings.recordings else "change-and-analyze"), None
    if findings.verdict == "diverged" and selection.is_worth_proving(findings):
        return "try-a-fix", f"{explain} --prove"
    if findings.verdict == "diverged" and findings.first_difference and not (found or findings.explanation_notes):
        return ("run-once-fixed", view.command) if findings.lost else ("find-the-line", explain)
    return "run-once-fixed", view.command
