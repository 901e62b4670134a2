"""The answer of a sweep, or of runs that orch was given."""

from dataclasses import replace

from orchestrator.records.findings import Findings
from orchestrator.records.notes import Note
from orchestrator.records.views import SweepView
from orchestrator.report import selection
from orchestrator.report.answers.causes import with_cause
from orchestrator.report.answers.shape import Answer, Cause, sentences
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
    if view.is_of_a_night:
        answer = answer.or_else("read-the-night")
    if findings.verdict != "diverged":  # settling the verdict comes before finding or undoing anything
        steps = selection.next_steps(findings)
        first = next((at for at, step in enumerate(steps) if step.seeds and findings.recordings), 0)
        answer = answer.offering([*steps[first:], *steps[:first]], folders.commands)
    if answer.tone == "good":
        answer = answer.or_else(f"nothing-after-{findings.verdict}")
    difference = findings.first_difference if findings.verdict == "diverged" else None
    answer = with_cause(answer, findings.explanation, findings.explanation_notes, difference, folders)
    if (findings.aspect == "failure" and answer.tone == "bad" and not findings.explanation) or answer.tone == "open":
        answer = replace(answer, causes=(*_failures(view), *answer.causes))
    if findings.verdict == "diverged":
        answer = answer.offering(selection.next_steps(findings), folders.commands)
    answer = answer.mentioning(
        "below" if with_details else "in `orch report`",
        warning=len(findings.warnings),
        failed_cell=findings.cells.failed,
        skipped_cell=findings.cells.skipped,
    )
    return answer.or_else(*_last_resort(view), folders.commands)


def _failures(view: SweepView) -> list[Cause]:
    groups = selection.cell_groups(view, "failed")[:1]
    return [Cause(title="The error", place=f" in {group.title}: {group.reason}") for group in groups]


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
