"""JUnit XML, which CI systems show as a list of tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from orchestrator.records.signals import Signal, signal_of
from orchestrator.redaction import secret_values
from orchestrator.report.escaping import printable

Result = Literal["passed", "failure", "error", "skipped"]
_RESULTS: dict[Signal, Result] = {Signal.CLEAR: "passed", Signal.ALARM: "failure", Signal.NO_ANSWER: "error"}


@dataclass(frozen=True, kw_only=True)
class Case:
    name: str
    result: Result = "passed"
    message: str = ""
    details: str = ""
    seconds: float = 0.0


def result_of(verdict: str) -> Result:
    """CI systems take a skipped test for a green light, so the lack of an answer is an error."""
    return _RESULTS[signal_of(verdict)]


def write_junit(suites: Mapping[str, Sequence[Case]]) -> str:
    """One test suite for each name."""
    root = ElementTree.Element(
        "testsuites", _totals([case for cases in suites.values() for case in cases]), name="orch"
    )
    for name, cases in suites.items():
        suite = ElementTree.SubElement(root, "testsuite", _totals(cases), name=name)
        suite.extend(_element(name, case) for case in cases)
    secrets = secret_values()
    for element in root.iter():
        element.attrib = {key: printable(value, secrets) for key, value in element.attrib.items()}
        element.text = element.text and printable(element.text, secrets)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _element(suite: str, case: Case) -> ElementTree.Element:
    element = ElementTree.Element("testcase", classname=suite, name=case.name, time=f"{case.seconds:.3f}")
    if case.result != "passed":
        ElementTree.SubElement(element, case.result, message=case.message).text = case.details
    elif case.message or case.details:
        ElementTree.SubElement(element, "system-out").text = f"{case.message}\n{case.details}".strip()
    return element


def _totals(cases: Sequence[Case]) -> dict[str, str]:
    results = [case.result for case in cases]
    return {
        "tests": str(len(cases)),
        "failures": str(results.count("failure")),
        "errors": str(results.count("error")),
        "skipped": str(results.count("skipped")),
        "time": f"{sum(case.seconds for case in cases):.3f}",
    }
