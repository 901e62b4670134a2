"""The explanation that sweeps, searches and nights lead with."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.differences.fidelity import unrepeated_in
from orchestrator.analysis.differences.locating import only_evaluate
from orchestrator.analysis.explain.replaying import Answer, Suspect
from orchestrator.analysis.explain.search import explain, is_worth_explaining
from orchestrator.analysis.lockstep.reach import LEAST_STEPS
from orchestrator.analysis.programs.deciding import compare_programs
from orchestrator.analysis.verify.job_steps import as_the_job_counts
from orchestrator.errors import OrchError
from orchestrator.records.differences import Comparison
from orchestrator.records.findings import Findings
from orchestrator.records.lockstep import Question
from orchestrator.records.notes import Note
from orchestrator.records.tasks import StoredCell
from orchestrator.report.text.notes import worded
from orchestrator.store.sweeps import Sweep
from orchestrator.workflows.sweep.causes.answer import find_cause
from orchestrator.workflows.sweep.causes.lab import PairLab
from orchestrator.workflows.sweep.investigating import Investigation
from orchestrator.workflows.sweep.long_jobs import start_of
from orchestrator.workflows.sweep.notebook_lines import NotebookLines
from orchestrator.workflows.sweep.session import Session


def explain_pair(
    session: Session,
    sweep: Sweep,
    cells: tuple[StoredCell, StoredCell],
    comparison: Comparison,
    *,
    diverged: bool,
    homes: dict[Path, Sweep] | None = None,
) -> Answer:
    """Whatever goes wrong here costs the explanation alone. `comparison` counts steps as the traces do."""
    if not is_worth_explaining(cells, comparison, diverged=diverged):
        return Answer()
    if len({stored.task and stored.task.settings.interruption is None for stored in cells}) > 1:
        return worded(Answer(notes=(Note("resume-has-no-line"),)))
    if unrepeated := unrepeated_in(comparison):
        return worded(Answer(notes=(unrepeated,)))
    try:
        with Investigation(session, sweep, homes) as replays:

            def by_experiment(suspect: Suspect) -> Answer:
                question = Question(steps=max(suspect.difference.step + 1, LEAST_STEPS))
                return find_cause(PairLab(session, sweep, replays, cells, homes), suspect, question)

            if only_evaluate(replays, cells):
                result = compare_programs(replays, cells, Question())
                found = Answer(notes=result.notes if result.verdict == "inconclusive" else ())
                if first := result.first_difference:
                    suspect = Suspect(cells=cells, labels=comparison.labels, difference=first)
                    found = by_experiment(suspect.as_shown_by(result))
            else:
                found = explain(replays, cells, comparison, diverged=diverged, by_experiment=by_experiment)
            found = NotebookLines(session, sweep, [stored.task for stored in cells]).in_cells(found)
            return worded(as_the_job_counts(found, start_of(cells)))
    except Exception as error:
        reason = str(error) if isinstance(error, OrchError) else f"{type(error).__name__}: {error}"
        return worded(Answer(notes=(Note("explanation-failed", reason=reason),)))


def with_explanation(session: Session, sweep: Sweep, cells: Sequence[StoredCell], findings: Findings) -> Findings:
    by_id = {stored.id: stored for stored in cells}
    # State that a resume lost is the answer by itself.
    if findings.lost or not (comparison := findings.comparison) or not by_id.keys() >= set(comparison.cells):
        return findings
    if findings.summary.code == "divergence-unverified":  # it names the line that read another cell's file
        return findings
    pair = (by_id[comparison.cells[0]], by_id[comparison.cells[1]])
    comparison = as_the_job_counts(comparison, -start_of(pair))
    answer = explain_pair(session, sweep, pair, comparison, diverged=findings.verdict == "diverged")
    return replace(findings, explanation=answer.explanation, explanation_notes=answer.notes)
