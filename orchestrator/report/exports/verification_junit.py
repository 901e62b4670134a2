"""A verification as JUnit XML: one test for each pair."""

import io

from orchestrator.records.verification import Equivalence, Verification
from orchestrator.report.exports.junit import Case, result_of, write_junit
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.terminal.verification import print_pair


def render_verification(verification: Verification, name: str) -> str:
    return write_junit({name: [_case(pair) for pair in verification.pairs]})


def _case(pair: Equivalence) -> Case:
    details = io.StringIO()
    print_pair(pair, Screen(details, plain=True))
    return Case(
        name=f"{pair.labels[1]} is the same as {pair.labels[0]}",
        result=result_of(pair.verdict),
        message=str(pair.summary),
        details=details.getvalue(),
    )
