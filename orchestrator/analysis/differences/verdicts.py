"""The verdicts that follow from what the probe saw."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.analysis.differences.mismatches import Caveat
from orchestrator.records.differences import Comparison
from orchestrator.records.findings import Findings, NextStep, Term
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
    return _reopened(findings, Note("only-evaluation-differs"), Note("print-an-evaluation"))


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


def limited_to_what_was_seen(findings: Findings, gaps: Sequence[Note], *, quick: bool) -> Findings:
    """`identical` speaks of every number. Over several seeds, those that were seen still show that no axis matters."""
    if findings.verdict != "identical" or not gaps:
        return findings
    if quick:
        return _reopened(findings, Note("agreement-unverified", what=gaps[0]), Note("run-without-quick"))
    metrics = tuple(replace(found, verdict="within-noise") for found in findings.metrics)
    evidence = Note("only-seen-numbers-agree", what=gaps[0])
    return replace(findings, verdict="within-noise", evidence=evidence, metrics=metrics)


def withdrawn(findings: Findings, caveats: Sequence[Caveat]) -> Findings:
    if caveats and findings.verdict in ("identical", "within-noise"):
        return _reopened(findings, Note("agreement-unverified", what=caveats[0].what), caveats[0].remedy)
    first = findings.first_difference
    # What the runs read can't be why the same data, outputs and loss led to other gradients or updates.
    if findings.verdict != "diverged" or (
        first and first.kind == "material" and first.stage in ("gradients", "update")
    ):
        return findings
    blamed = findings.culprits or tuple(axis for group in findings.confounded for axis in group)
    for caveat in caveats:
        if doubted := [axis for axis in blamed if axis in caveat.axes]:
            summary = Note("divergence-unverified", axes=doubted, what=caveat.what)
            return replace(_reopened(findings, summary, caveat.remedy), culprits=(), **_unblamed(findings))
    return findings


def _reopened(findings: Findings, summary: Note, remedy: Note) -> Findings:
    steps = (NextStep(reason=remedy),)
    return replace(findings, verdict="inconclusive", summary=summary, evidence=remedy, next_steps=steps)


def _unblamed(findings: Findings) -> dict[str, Any]:
    def cleared(ranking: Sequence[Term]) -> tuple[Term, ...]:
        return tuple(replace(term, culprit=False) for term in ranking)

    metrics = (
        replace(found, verdict="inconclusive", culprits=(), ranking=cleared(found.ranking))
        if found.verdict == "diverged"
        else found
        for found in findings.metrics
    )
    return {"ranking": cleared(findings.ranking), "metrics": tuple(metrics)}
