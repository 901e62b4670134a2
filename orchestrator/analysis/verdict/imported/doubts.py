"""What wasn't judged can still rule out `within-noise`."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.analysis.metrics import MetricRules
from orchestrator.analysis.verdict.judging import judge
from orchestrator.records.findings import Findings, NextStep
from orchestrator.records.notes import Note
from orchestrator.records.runs import Table


def judge_with_doubts(table: Table, doubtful: Sequence[str], metric: str | None, rules: MetricRules) -> Findings:
    """The `doubtful` curves may be outcomes or settings, so one that differs is neither a divergence nor nothing."""
    findings = judge(keeping(table, doubtful, False), metric=metric, rules=rules)
    if not doubtful or findings.verdict not in ("within-noise", "identical"):
        return findings
    other = judge(keeping(table, doubtful, True), rules=rules)
    if other.verdict != "diverged":
        return findings
    step = NextStep(reason=Note("judge-that-column", column=other.metric))
    summary = Note("unjudged-column-differs", column=other.metric)
    return replace(findings, verdict="inconclusive", summary=summary, evidence=other.evidence, next_steps=(step,))


def keeping(table: Table, names: Sequence[str], inside: bool) -> Table:
    """The runs with only those curves, or with only the others."""
    curves = ({name: curve for name, curve in run.curves.items() if (name in names) == inside} for run in table.runs)
    return replace(table, runs=tuple(replace(run, curves=own) for run, own in zip(table.runs, curves, strict=True)))
