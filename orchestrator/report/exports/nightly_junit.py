"""Nights as JUnit XML: a suite for each matrix, and a case for each configuration."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.records.nights import Configuration, Night, label_of
from orchestrator.report.exports.junit import Case, write_junit
from orchestrator.report.text import nightly as phrases


def render_junit(nights: Sequence[Night]) -> str:
    suites: dict[str, list[Case]] = {}
    for night in nights:
        cases = suites.setdefault(night.matrix, [])
        cases += [_case(night, configuration) for configuration in night.configurations]
        if night.error:
            cases.append(Case(name="the matrix", result="error", message=str(night.error)))
    return write_junit(suites)


def _case(night: Night, configuration: Configuration) -> Case:
    axes, judgement = configuration.axes, night.judgement
    case = Case(name=label_of(axes), seconds=night.seconds / len(night.configurations))
    worse = [str(each.description) for each in judgement.regressions if each.axes == axes]
    unjudged = [str(each.description) for each in judgement.troubles if each.axes == axes and each.kind == "unjudged"]
    if worse:
        changed = f"Changed since the baseline: {phrases.changes(night.changes, 100) or 'nothing'}."
        details = "\n".join([phrases.headline(night), *unjudged, *phrases.causes(night), changed])
        return replace(case, result="failure", message="; ".join(worse), details=details)
    if unjudged:
        return replace(case, result="error", message="; ".join(unjudged))
    if not configuration.metrics:
        reasons = [configuration.absent, *(sample.reason for sample in configuration.samples), "no metric"]
        return replace(case, result="skipped", message=str(next(filter(None, reasons))))
    notes = [str(each.description) for each in judgement.readings if each.axes == axes and each.description]
    return replace(case, details="\n".join(notes))
