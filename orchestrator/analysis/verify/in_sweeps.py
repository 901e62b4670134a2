"""Gives a sweep with an `interrupt` axis the answer of `orch verify` for the pair of runs that it looked at."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.analysis.verify.resume import ResumeLab, check_resume, killed_at
from orchestrator.records.findings import Findings
from orchestrator.records.tasks import StoredCell


def with_lost_state(lab: ResumeLab, findings: Findings, cells: Sequence[StoredCell]) -> Findings:
    """State that was lost is no rounding, however small its first effect is."""
    comparison = findings.comparison
    pair = [stored for stored in cells if comparison and stored.id in comparison.cells]
    pair.sort(key=lambda stored: bool(stored.task and stored.task.settings.interruption))
    if comparison is None or len(pair) != 2 or not _differ_only_by_a_resume(lab, pair[0], pair[1]):
        return findings
    answer = check_resume(lab, pair[0], pair[1])
    if answer.verdict != "different" or answer.first_difference is None:
        return findings
    first = replace(answer.first_difference, notes=(answer.summary, *answer.notes))
    comparison = replace(comparison, first_difference=first, first_bit_difference=first, notes=())
    return replace(
        findings, comparison=comparison, first_difference=first, first_bit_difference=first, lost=answer.lost
    )


def _differ_only_by_a_resume(lab: ResumeLab, straight: StoredCell, resumed: StoredCell) -> bool:
    if not (straight.task and resumed.task) or {straight.result.status, resumed.result.status} != {"done"}:
        return False
    ours, theirs = (
        {name: value for name, value in stored.cell.axes.items() if name != "interrupt"}
        for stored in (straight, resumed)
    )
    is_one_run = (ours, straight.cell.seed) == (theirs, resumed.cell.seed)
    return is_one_run and not straight.task.settings.interruption and killed_at(lab.trace(resumed)) is not None
