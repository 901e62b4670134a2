"""Judges one run of `orch doctor`'s job, and chooses the fix."""

from dataclasses import replace

import numpy as np

from orchestrator.analysis.differences.mismatches import mismatches_of
from orchestrator.records.checkups import Checkup
from orchestrator.records.notes import Note, quotation
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import CellResult, CellTask

KNOWN_LOSSES = (0.363872574, 0.290689439, 0.240712063, 0.202809288, 0.172354944, 0.147093975)  # in float64
# Some ten times what rounding does to them. That of fp32 is too small for TF32 or half precision to pass as it.
TOLERANCES = {"fp32": 1e-5, "tf32": 5e-3, "fp16": 5e-3, "bf16": 4e-2}


def judge_skipped(checkup: Checkup, reason: Note) -> Checkup:
    """A card that lacks a precision is no fault. A torch that can't use the card is one."""
    if reason.code == "torch-build-unfit":
        return replace(checkup, status="failed", problem=reason.fields["reason"], fix=_other_build(reason))
    return replace(checkup, status="skipped", problem=reason)


def judge_run(checkup: Checkup, task: CellTask, result: CellResult, trace: Trace) -> Checkup:
    checkup = replace(checkup, status="failed", torch=trace.observed.get("torch") or checkup.torch)
    if result.status != "done":
        return replace(checkup, problem=quotation(result.reason or ""), fix=Note(_fix_for(task, result, trace)))
    if caveat := next(mismatches_of(task, trace, finished=True), None):
        return replace(checkup, problem=caveat.what, fix=Note("fix-setting"))
    losses = trace.curves["loss"].values if "loss" in trace.curves else np.empty(0)
    if len(losses) != len(KNOWN_LOSSES):
        problem = Note("steps-missing", seen=len(losses), expected=len(KNOWN_LOSSES))
        return replace(checkup, problem=problem, fix=Note("let-probe-load"))
    error, limit = float(abs(losses / KNOWN_LOSSES - 1).max()), TOLERANCES[task.settings.precision or "fp32"]
    if error <= limit:
        return replace(checkup, status="ok", error=error)
    problem = Note("wrong-answer", error=error, limit=limit)
    return replace(checkup, error=error, problem=problem, fix=Note("fix-wrong-answer", backend=checkup.backend))


def _other_build(reason: Note) -> Note:
    return Note("fix-torch-build", build=reason.fields["build"])


def _fix_for(task: CellTask, result: CellResult, trace: Trace) -> str:
    if task.environment.error:
        return "fix-packages"
    if result.failure in ("timeout", "out-of-memory", "killed"):
        return "fix-busy-node"
    if "python" not in trace.observed:
        return "fix-container" if task.placement.runtime == "container" else "fix-node"
    if "torch" not in trace.observed:
        return "fix-no-torch"
    if result.failure == "environment" and task.placement.backend in ("cuda", "mps"):
        return f"fix-{task.placement.backend}"
    return "fix-precision" if task.settings.precision != "fp32" else "fix-crash"
