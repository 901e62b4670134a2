"""Says which printed line each metric was read from, once for a whole sweep."""

from collections.abc import Iterable
from dataclasses import replace

from orchestrator.records.events import PrintedLine
from orchestrator.records.findings import Findings
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace


def with_printed_lines(findings: Findings, traces: Iterable[Trace]) -> Findings:
    sources: dict[str, Note] = {}
    unclear: dict[str, Note] = {}
    for found in (found for trace in traces for found in trace.all(PrintedLine)):
        if found.expression:
            fields = {"line": found.line, "value": found.value, "expression": found.expression}
            unclear.setdefault(found.name, Note("printed-line-ambiguous", metric=found.name, **fields))
        else:
            sources.setdefault(found.curve, Note("printed-line", metric=found.curve, line=found.line))
    return replace(findings, printed_lines=tuple(sources.values()), warnings=(*findings.warnings, *unclear.values()))
