"""The verdicts that follow from what the probe saw."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator.analysis.differences.caveats import Caveat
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
        evidence = "The metrics agree bit for bit, but some tensors differ."
        return replace(findings, verdict="within-noise", evidence=evidence)
    remedy = "Print a result of the evaluation and name it under `metrics`, to see whether that matters."
    summary = "training agrees bit for bit, but an evaluation pass differs, and no metric shows it."
    return replace(
        findings, verdict="inconclusive", summary=summary, evidence=remedy, next_steps=(NextStep(reason=remedy),)
    )


def quick_verdict(
    runs: Sequence[Run], traces: Mapping[str, Trace], comparison: Comparison | None, whole: str | None
) -> Findings:
    first = comparison and comparison.first_difference
    steps = max((trace.steps for trace in traces.values()), default=0)
    extent = f"the first {steps} steps of one seed" if steps else "one seed"
    findings = Findings(
        verdict="inconclusive",
        evidence="One seed can't tell whether that changes the outcome.",
        next_steps=(NextStep(reason="Run it without --quick to see whether the outcome differs.", command=whole),),
    )
    if comparison and first:
        code = "runs-part" if first.kind == "material" else "runs-differ-by-rounding"
        summary = Note(code, labels=comparison.labels, step=first.step, stage=first.stage, where=first.where)
    elif comparison:
        summary = f"{' and '.join(comparison.labels)} differ, but orch can't tell where first."
    elif len(runs) < 2 or any(run.failure for run in runs) or not any(run.curves for run in runs):
        summary = "there are no two finished runs with numbers to compare."
        findings = replace(findings, evidence="Add an axis, mend what failed, or name a number under `metrics`.")
    else:
        summary = f"{len(runs)} runs agree bit for bit in {extent}."
        findings = replace(findings, verdict="identical", evidence="A later step or another seed may still differ.")
    return replace(findings, summary=summary)


def withdrawn(findings: Findings, doubts: Sequence[Caveat]) -> Findings:
    if not doubts or findings.verdict not in ("identical", "within-noise"):
        return findings
    doubt = next(iter(doubts))
    return replace(
        findings,
        verdict="inconclusive",
        summary=f"the runs agree, but {doubt.what}.",
        evidence=doubt.remedy,
        next_steps=(NextStep(reason=doubt.remedy),),
    )
