"""The answer of `orch check`."""

from dataclasses import replace

from orchestrator.records.checks import CheckedRun, CheckReport
from orchestrator.records.matrix import Folders
from orchestrator.records.notes import Note
from orchestrator.report.answers.causes import as_lines
from orchestrator.report.answers.shape import Answer, Cause, sentences
from orchestrator.report.text.checks import place
from orchestrator.report.text.notes import words


def run_answer(run: CheckedRun) -> Answer:
    causes = tuple(
        Cause(
            title=failure.name,
            place=f", at {place(failure)}" * bool(failure.file or failure.library),
            code=failure.code,
            lines=as_lines(failure.summary),
        )
        for failure in run.failures
    )
    certainty = {"failed": Note("failures-were-seen"), "passed": Note("only-these-checks")}.get(run.verdict)
    answer = Answer(verdict=run.verdict, summary=words(run.summary), causes=causes, certainty=sentences(certainty))
    return answer.mentioning(remark=len(run.remarks))


def check_answer(result: CheckReport, folders: Folders) -> Answer:
    answer = run_answer(result).mentioning(warning=len(result.warnings))
    if result.runs[1:]:
        which = Note("one-of-the-configurations", label=result.label, count=len(result.runs))
        answer = replace(answer, figures=sentences(which))
    return answer.offering(result.next_steps, folders.commands).or_else("nothing-after-passed")
