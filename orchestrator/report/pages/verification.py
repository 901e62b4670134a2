"""A verification's page."""

from collections.abc import Mapping
from functools import partial

from orchestrator.records.verification import Verification
from orchestrator.records.views import Origin
from orchestrator.report.answers.pairs import equivalence_answer, verification_answer
from orchestrator.report.pages.rendering import render_page


def render_verification_page(result: Verification, name: str, origin: Origin, logs: Mapping[str, str]) -> str:
    """`logs` has the end of each log that the result names."""
    answer_of = partial(equivalence_answer, folders=origin.folders)
    answer = verification_answer(result, origin.folders)
    return render_page(
        "verify.html", result=result, answer=answer, answer_of=answer_of, name=name, where=origin, logs=logs
    )
