"""The verdicts that follow from what the probe saw."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator.analysis.differences.mismatches import Caveat
from orchestrator.records.differences import Comparison
from orchestrator.records.findings import Findings, NextStep
from orchestrator.records.notes import Note
from orchestrator.records.runs import Run, Trace


def with_tensors(findings: Findings) -> Findings:
    first = findings.first_difference
    if findings.verdict == "identical" and first:
        findings = _not_identical(findings, first.stage == "evaluation" and first.kind == "material")
    return findings


def _not_identical(findings: Findings, in_evaluation: bool) -> Findings:
    if not in_evaluation:
        evidence = Note("only-tensors-differ")
        return replace(findings, verdict="within-noise", evidence=evidence)
    remedy = Note("print-an-evaluation")
    summary = Note("only-evaluation-differs")
    return replace(
        findings, verdict="inconclusive", summary=summary, evidence=remedy, next_steps=(NextStep(reason=remedy),)
    )


def quick_verdict(
    runs: Sequence[Run], traces: Mapping[str, Trace], comparison: Comparison | None, whole: str | None
) -> Findings:
    first = comparison and comparison.first_difference
    steps = max((trace.steps for trace in traces.values()), default=0)
    findings = Findings(
        verdict="inconclusive",
        evidence=Note("one-seed-cannot-tell"),
        next_steps=(NextStep(reason=Note("run-without-quick"), command=whole),),
    )
    if comparison and first:
        code = "runs-part" if first.kind == "material" else "runs-differ-by-rounding"
        summary = Note(code, labels=comparison.labels, step=first.step, stage=first.stage, where=first.where)
    elif comparison:
        summary = Note("runs-differ-somewhere", labels=comparison.labels)
    elif len(runs) < 2 or any(run.failure for run in runs) or not any(run.curves for run in runs):
        summary = Note("no-two-runs")
        findings = replace(findings, evidence=Note("get-two-runs"))
    else:
        summary = Note("quick-runs-agree", runs=len(runs), steps=steps)
        findings = replace(findings, verdict="identical", evidence=Note("later-steps-unseen"))
    return replace(findings, summary=summary)


def withdrawn(findings: Findings, caveats: Sequence[Caveat]) -> Findings:
    if not caveats or findings.verdict not in ("identical", "within-noise"):
        return findings
    caveat = next(iter(caveats))
    return replace(
        findings,
        verdict="inconclusive",
        summary=Note("agreement-unverified", what=caveat.what),
        evidence=caveat.remedy,
        next_steps=(NextStep(reason=caveat.remedy),),
    )
