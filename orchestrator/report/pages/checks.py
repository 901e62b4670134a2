"""The page of `orch check`."""

from collections.abc import Mapping

from orchestrator.records.checks import CheckReport
from orchestrator.records.views import Origin
from orchestrator.report.answers.checks import check_answer, run_answer
from orchestrator.report.pages.rendering import render_page
from orchestrator.report.text.checks import place


def render_check_page(result: CheckReport, name: str, origin: Origin, logs: Mapping[str, str]) -> str:
    answer = check_answer(result, origin.folders)
    return render_page(
        "check.html",
        result=result,
        answer=answer,
        answer_of=run_answer,
        name=name,
        where=origin,
        logs=logs,
        place=place,
    )
