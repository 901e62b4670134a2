"""Gives each check its result, and the run its verdict."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

from orchestrator.analysis.checks.across import check_batches, check_ranks, check_workers
from orchestrator.analysis.checks.lines import Line, Ranks, finding, of_type
from orchestrator.analysis.differences.symptoms import symptoms_of
from orchestrator.records.checks import CHECKS, Check, CheckedRun, CheckReport, Finding
from orchestrator.records.differences import Symptom
from orchestrator.records.events import ProbeWarning
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import CellResult

_ALWAYS_APPLY = ("updates", "gradients")
_NEED_A_WHOLE_MODEL = ("batch", "future", "padding", "evaluation", "checkpoint")
_CHECK_OF = {"no-gradient": "gradients", "no-update": "updates"}


def judge_run(ranks: Ranks, trace: Trace, result: CellResult, label: str) -> CheckedRun:
    every = [line for lines in ranks for line in lines]
    ends = of_type(every, "end")
    end = max(ends, key=lambda line: line["backwards"], default={})
    found = [
        finding(line["check"], line["result"], Note(line["code"], **line["fields"]), line["place"])
        for line in of_type(every, "finding")
    ]
    found += [*check_ranks(ranks), *check_batches(ranks), *check_workers(ranks)]
    symptoms = list(symptoms_of(trace, result))
    first = next((each.step or 0 for each in symptoms if each.kind == "non-finite"), math.inf)
    found = [
        each for each in found if each.summary.code != "loss-is-not-finite" or each.summary.fields["step"] <= first
    ]
    found = _distinct([*found, *_symptoms(symptoms, found, end)])
    unanswered = {line["check"]: line["cause"] for line in of_type(every, "unanswered")}
    checks = tuple(_check(name, found, unanswered.get(name), end, len(ranks)) for name in CHECKS)
    remarks = tuple(each for each in found if each.result == "remark")
    run = CheckedRun(verdict="passed", label=label, steps=trace.steps, checks=checks, remarks=remarks)
    run = replace(run, is_cut_short=bool(end) and not end["has_ended"])
    if failed := [check.name for check in checks if check.result == "failed"]:
        return replace(run, verdict="failed", summary=Note("checks-failed", names=failed))
    if doubt := _doubt(checks, trace, result, end, unanswered, is_whole=len(ends) >= len(ranks)):
        return replace(run, verdict="inconclusive", summary=doubt)
    passed = sum(check.result == "passed" for check in checks)
    return replace(run, summary=Note("checks-passed", passed=passed, skipped=len(checks) - passed, steps=run.steps))


def _distinct(found: Sequence[Finding]) -> list[Finding]:
    """Ranks find the same, each in its own numbers."""
    distinct: dict[object, Finding] = {}
    for each in found:
        distinct.setdefault((each.name, each.result, each.summary.code, each.file, each.line), each)
    return list(distinct.values())


def _symptoms(symptoms: list[Symptom], found: list[Finding], end: Line) -> Iterator[Finding]:
    """Less those that a check has explained."""
    explained = {name for each in found for name in each.summary.fields.get("names", ())}
    failed = {each.name for each in found if each.result == "failed"}
    for kind in dict.fromkeys(symptom.kind for symptom in symptoms):
        own = [
            each for each in symptoms if each.kind == kind and not (each.location and each.location.name in explained)
        ]
        if kind == "non-finite" and "loss" not in failed:
            summary = Note("became-non-finite-at", what=own[0].description, step=own[0].step)
            yield finding("gradients", "failed", summary, end.get("places", {}).get("backward"))
        elif own and kind != "non-finite" and _CHECK_OF.get(kind) not in failed:
            summary = Note("symptom", description=own[0].description, more=len(own) - 1 if kind in _CHECK_OF else 0)
            yield finding(_CHECK_OF.get(kind, kind), "remark", summary)


def _check(name: str, found: list[Finding], unanswered: str | None, end: Line, ranks: int) -> Check:
    failed, passed, skipped = (
        [each for each in found if (each.name, each.result) == (name, result)]
        for result in ("failed", "passed", "skipped")
    )
    if failed:
        return Check(
            **{field.name: getattr(failed[0], field.name) for field in fields(Finding)}, more=tuple(failed[1:])
        )
    if unanswered:
        return Check(name=name, result="skipped", summary=Note("check-could-not-run", cause=unanswered))
    if passed:
        return Check(name=name, result="passed", summary=Note("sentences", notes=[each.summary for each in passed]))
    if skipped:
        return Check(name=name, result="skipped", summary=skipped[0].summary)
    if not end.get("backwards"):
        reason = "nothing-was-trained"
    elif end["is_sharded"] and name in (*_NEED_A_WHOLE_MODEL, *_ALWAYS_APPLY, "ranks"):
        reason = "no-whole-model"
    else:
        reason = "one-rank" if name == "ranks" and ranks == 1 else f"no-premise-for-{name}"
    return Check(name=name, result="skipped", summary=Note(reason))


def _doubt(
    checks: Sequence[Check], trace: Trace, result: CellResult, end: Line, unanswered: dict[str, str], *, is_whole: bool
) -> Note | None:
    """A check with no premise is no doubt. One that has its premise and no answer is."""
    if result.status != "done":
        return Note("checked-run-failed", reason=result.reason or result.status, steps=trace.steps)
    if not end.get("backwards"):
        return Note("checked-run-does-not-train") if end or not trace.steps else Note("checked-run-left-no-record")
    if fault := next((event.note for event in trace.all(ProbeWarning) if event.note.code == "probe-fault"), None):
        return fault
    if not is_whole:
        return Note("checked-run-left-no-record")
    unjudged = [check.name for check in checks if check.result == "skipped"]
    unjudged = [
        name
        for name in unjudged
        if name in (*_ALWAYS_APPLY, *unanswered) or (end["is_sharded"] and name in _NEED_A_WHOLE_MODEL)
    ]
    return Note("checks-unanswered", names=unjudged) if unjudged else None


def overall(runs: Sequence[CheckedRun]) -> CheckReport:
    first = min(runs, key=lambda run: ("failed", "inconclusive", "passed").index(run.verdict))
    return CheckReport(**{field.name: getattr(first, field.name) for field in fields(CheckedRun)}, runs=tuple(runs))
