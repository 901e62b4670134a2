"""`orch check` as JUnit XML: one test for each check, and one for the run as a whole."""

from orchestrator.records.checks import Check, CheckedRun, CheckReport
from orchestrator.report.exports.junit import Case, Result, result_of, write_junit
from orchestrator.report.text.checks import place

_RESULTS: dict[str, Result] = {"passed": "passed", "failed": "failure", "skipped": "skipped"}


def render_checks(result: CheckReport, name: str) -> str:
    return write_junit({f"{name} {run.label}" if result.runs[1:] else name: _cases(run) for run in result.runs})


def _cases(run: CheckedRun) -> list[Case]:
    open_question = [Case(name="the run could be checked", result=result_of(run.verdict), message=str(run.summary))]
    return [*map(_case, run.checks), *open_question * (run.verdict == "inconclusive")]


def _case(check: Check) -> Case:
    failures = (check, *check.more) if check.result == "failed" else ()
    details = "\n\n".join(f"{place(each)}\n    {each.code}\n{each.summary}" for each in failures)
    return Case(name=check.name, result=_RESULTS[check.result], message=str(check.summary), details=details)
