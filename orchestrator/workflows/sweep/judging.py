"""Wires a sweep's verdict to what decides whether its losses can be compared."""

from collections.abc import Callable, Mapping, Sequence

from orchestrator.analysis.differences import loss_definitions
from orchestrator.analysis.differences.loss_definitions import Redefinition
from orchestrator.records.findings import Findings
from orchestrator.records.runs import Table, Trace
from orchestrator.records.tasks import StoredCell
from orchestrator.workflows.sweep.replays import tensor_trace_of


def comparable_table(
    table: Table, cells: Sequence[StoredCell], traces: Mapping[str, Trace], asked: str | None
) -> Table:
    return loss_definitions.comparable(table, traces, _redefinitions(table, cells, traces), asked)[0]


def judge_comparably(
    table: Table,
    cells: Sequence[StoredCell],
    traces: Mapping[str, Trace],
    asked: str | None,
    judge: Callable[[Table], Findings],
) -> Findings:
    """`asked` is the metric that the user chose. `judge` may replay runs, and is asked again if they show more."""

    def judged(found: Sequence[Redefinition]) -> Findings:
        comparable, note = loss_definitions.comparable(table, traces, found, asked)
        return loss_definitions.with_loss_note(judge(comparable), comparable, note)

    found = _redefinitions(table, cells, traces)
    findings = judged(found)
    late = loss_definitions.replayed_redefinition(table, findings)
    return judged([*found, late]) if late and late not in found else findings


def _redefinitions(table: Table, cells: Sequence[StoredCell], traces: Mapping[str, Trace]) -> list[Redefinition]:
    by_id = {stored.id: stored for stored in cells}
    return loss_definitions.redefinitions(table, traces, lambda name: tensor_trace_of(by_id[name]))
