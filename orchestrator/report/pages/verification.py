"""A verification's page."""

from collections.abc import Mapping

from orchestrator.records.verification import Verification
from orchestrator.records.views import Origin
from orchestrator.report.pages.rendering import render_page


def render_verification_page(result: Verification, name: str, origin: Origin, logs: Mapping[str, str]) -> str:
    """`logs` has the end of each log that the result names."""
    return render_page("verify.html", result=result, name=name, where=origin, logs=logs)
