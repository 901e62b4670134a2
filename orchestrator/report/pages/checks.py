"""The page of `orch check`."""

from collections.abc import Mapping

from orchestrator.records.checks import CheckReport
from orchestrator.records.views import Origin
from orchestrator.report.pages.rendering import render_page
from orchestrator.report.text.checks import place


def render_check_page(result: CheckReport, name: str, origin: Origin, logs: Mapping[str, str]) -> str:
    return render_page("check.html", result=result, name=name, where=origin, logs=logs, place=place)
