"""Replays two programs as often as it takes to judge what leaves them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from orchestrator.analysis.differences.tensors.describing import Labels
from orchestrator.analysis.lockstep.gaps import LEAST
from orchestrator.analysis.programs import remarks
from orchestrator.analysis.programs.explaining import explanation_of
from orchestrator.analysis.programs.findings import (
    FAR_MORE,
    LEAST_LOSS,
    Evidence,
    Finding,
    Flows,
    Values,
    tensor_finding,
)
from orchestrator.analysis.programs.flows import Flow
from orchestrator.analysis.programs.matching import gap_in_order
from orchestrator.analysis.programs.origins import Origins, tolerance_for
from orchestrator.analysis.programs.outputs import OutputJudge
from orchestrator.analysis.programs.saved import judge_saved
from orchestrator.analysis.programs.texts import TextJudge
from orchestrator.records.lockstep import LockstepResult
from orchestrator.records.notes import Note
from orchestrator.records.tasks import StoredCell

Orders = Mapping[str, Any]
_BEYOND_RANDOMNESS = ("in-training-mode", "keys-passed-over", "weights-untied")
_PRODUCT = re.compile(r"mm$|matmul|dot$|einsum|^@$|conv")


class NoFlow(Exception):
    """A replay that the verdict needs couldn't run."""


@dataclass(frozen=True)
class Followed:
    replay: StoredCell
    flow: Flow


class FlowReplayer(Protocol):
    problem: Note | None

    def follow_values(
        self, runs: Sequence[tuple[StoredCell, Orders]], leader: StoredCell | None, why: str
    ) -> list[Followed] | None:
        """Any of them may fail. Each goes on with the leader's tokens where it may."""

    def discard(self, replays: Sequence[StoredCell]) -> None: ...


class Programs:
    """One pair. `known` has the first side's replays, which several pairs may share."""

    def __init__(
        self,
        replays: FlowReplayer,
        cells: Sequence[StoredCell],
        labels: Labels,
        known: dict[Any, Followed] | None = None,
    ) -> None:
        self._replays, self._cells, self._labels = replays, cells, labels
        self._made: tuple[dict[Any, Followed], ...] = ({} if known is None else known, {})
        self._base: dict[str, Any] = {}
        self._leader: StoredCell | None = None

    def discard(self, sides: Sequence[int] = (0, 1)) -> None:
        self._replays.discard([each.replay for side in sides for each in self._made[side].values()])

    def against(self, second: StoredCell) -> "Programs":
        return Programs(self._replays, (self._cells[0], second), self._labels, self._made[0])

    def _run(self, why: str, *, may_fail: bool = False, scrambles: Sequence[str] = (), **more: Any) -> list[Followed]:
        orders = [self._base | more | ({"scramble": scrambles[side]} if scrambles else {}) for side in (0, 1)]
        leader = None if scrambles else self._leader
        keys = [(bool(leader and (side or more)), *sorted(orders[side].items())) for side in (0, 1)]
        if sides := [side for side in (0, 1) if keys[side] not in self._made[side]]:
            ran = self._replays.follow_values([(self._cells[side], orders[side]) for side in sides], leader, why)
            if ran is None:
                raise NoFlow
            for side, each in zip(sides, ran, strict=True):
                self._made[side][keys[side]] = each
        found = [self._made[side][keys[side]] for side in (0, 1)]
        for each in found:
            if each.replay.result.status != "done" and not may_fail:
                reason = each.replay.result.reason
                self._replays.problem = Note("replay-failed", cell=each.replay.cell.label, reason=reason)
                raise NoFlow
        return found

    def _flows(self, why: str, **more: Any) -> Flows:
        one, other = self._run(why, **more)
        return one.flow, other.flow

    def compare(self, tolerance: float, *, explains: bool = True) -> LockstepResult:
        try:
            return self._compare(tolerance, explains)
        except NoFlow:
            note = Note("no-replay", problem=self._replays.problem)
            return LockstepResult(verdict="inconclusive", notes=(note,), is_of_programs=True)

    def _compare(self, tolerance: float, explains: bool) -> LockstepResult:
        ran = self._run("to see what leaves them", may_fail=True)
        if any(each.replay.result.status != "done" and "rewritten" in each.flow.facts for each in ran):
            self._base["as_written"] = True  # a compiler may have read the hooks
        as_ran = flows = self._flows("to see what leaves them")
        if is_lifted := any("narrow" in flow.facts for flow in flows):
            self._base["lifted"] = True
            flows = self._flows("in float32")
        evidence = self._judged(flows, None)
        if not _is_clean(evidence) and _pick_otherwise(flows):
            self._leader = self._run("")[0].replay
            flows = self._flows("on the first side's tokens")
            evidence = self._judged(flows, None)
        if not _is_clean(evidence):
            evidence = self._judged(flows, self._controls())
        notes = [*remarks.near_ties(flows[1], self._labels[1]), *[Note("lifted-to-float32")] * is_lifted]
        result = LockstepResult(
            verdict="inconclusive", steps=max(len(flow.all("call")) for flow in flows) or 1, is_of_programs=True
        )
        if evidence.finding:
            notes += [doubt for doubt in evidence.doubts if doubt.code == "other-examples"]
            return self._different(replace(result, notes=tuple(notes)), flows, evidence.finding, explains)
        if is_lifted and (lost := self._precision_lost(result, as_ran, flows)):
            return lost
        if _pick_otherwise(as_ran) and not _pick_otherwise(flows) and is_lifted:
            notes.append(Note("picks-differ-in-low-precision"))
        notes += [*evidence.notes, *remarks.passed_over(flows, self._labels)]
        bound = max(evidence.bounds, default=None)
        if bound is None:
            evidence.doubts.append(Note("no-results-to-compare"))
        elif bound > tolerance:
            evidence.doubts.append(Note("results-too-coarse", bound=bound, tolerance=tolerance))
        if evidence.doubts:
            return replace(result, notes=(*evidence.doubts, *notes))
        return replace(result, verdict="same", could_miss=bound, phases=("end",), notes=tuple(notes))

    def _controls(self) -> Flows:
        """A script's own check may fail in one, which then says less."""
        one, other = self._run("as controls", may_fail=True, nudge=True)
        return one.flow, other.flow

    def _judged(self, flows: Flows, controls: Flows | None) -> Evidence:
        evidence, outputs = Evidence(), OutputJudge(flows, controls, self._labels)
        outputs.judge(evidence)
        judge_saved(flows, outputs, self._labels, evidence)
        if evidence.finding:
            return evidence
        text = TextJudge(flows, self._labels)
        if text.is_equal and evidence.bounds:
            return evidence
        if self._leader is None and not text.is_equal and _pick_otherwise(flows) and not controls:
            return Evidence()  # which is judged again on the first side's tokens
        why, scrambles = "to see what depends on the model", list(map(_to_scramble, flows))
        for side, run in enumerate(self._run(why, may_fail=True, scrambles=scrambles, nudge=True)):
            text.learn_results(side, run.flow, is_whole=run.replay.result.status == "done")
            text.learn_floor(side, (controls or flows)[side])
        if not evidence.bounds and (resolution := text.resolution()):
            evidence.bounds.append(LEAST if _leave_alike(flows, outputs) else resolution)
        text.judge(evidence)
        return evidence

    def _different(self, result: LockstepResult, flows: Flows, finding: Finding, explains: bool) -> LockstepResult:
        origins = Origins(flows, tolerance_for(finding.difference.distance))
        roots = origins.roots(finding.values)
        notes = [
            *remarks.of_generation(flows, finding, roots),
            *remarks.remarks_on(flows, origins, roots, self._labels),
        ]
        codes = {note.code for note in notes}
        if codes.isdisjoint(_BEYOND_RANDOMNESS) and (doubt := remarks.other_random_numbers(flows, origins, roots)):
            return replace(result, notes=(doubt, *result.notes))
        result = replace(result, verdict="different", first_difference=replace(finding.difference, notes=tuple(notes)))
        if not explains:
            return result
        if "other-tokens" in codes and (tokens := remarks.tokens_given(flows[1], roots[1])):
            differing: Values = remarks.tokens_given(flows[0], roots[0]), tokens
        else:
            flows, origins, roots = self._in_detail(flows, finding) or (flows, origins, roots)
            differing = origins.of(roots)
        return replace(result, first_seen=explanation_of(flows, finding, differing, self._labels))

    def _in_detail(self, flows: Flows, finding: Finding) -> tuple[Flows, Origins, Values] | None:
        """With the steps inside jitted functions, ONNX models and, between two scripts, torch's fused operators."""
        commands = {stored.task and stored.task.command for stored in self._cells}
        if not any(flow.facts & {"jit", "onnx", *["fused"] * (len(commands) > 1)} for flow in flows):
            return None
        one, other = self._run("in detail", may_fail=True, detailed=True)
        if {one.replay.result.status, other.replay.result.status} != {"done"}:
            return None
        flows, evidence = (one.flow, other.flow), Evidence()
        if finding.difference.stage == "evaluation":
            OutputJudge(flows, None, self._labels).judge(evidence)
        origins = Origins(flows, tolerance_for(finding.difference.distance))
        return flows, origins, origins.roots(evidence.finding.values if evidence.finding else (None, None))

    def _precision_lost(self, result: LockstepResult, as_ran: Flows, lifted: Flows) -> LockstepResult | None:
        losses = [_first_loss(*pair) for pair in zip(lifted, as_ran, strict=True)]
        side = int(losses[1][0] > losses[0][0])
        (loss, values), label = losses[side], self._labels[side]
        if loss <= max(LEAST_LOSS, FAR_MORE * losses[1 - side][0]) or not values[1]:
            return None
        ran: Values = (losses[0][1][1], losses[1][1][1])
        found = tensor_finding(ran, Note("first-results"), values[1].call or 0, "evaluation", loss, self._labels)
        first = replace(found.difference, notes=(Note("precision-lost", label=label),))
        flows = (lifted[side], as_ran[side])
        origin = Origins(flows, LEAST_LOSS).of((None, values[1]))
        line = explanation_of(flows, Finding(first), origin, self._labels)
        line = line and replace(line, summary=Note("loses-precision-here", label=label))
        return replace(result, verdict="different", first_difference=first, first_seen=line)


def _is_clean(evidence: Evidence) -> bool:
    return bool(evidence.bounds) and not (evidence.finding or evidence.doubts)


def _pick_otherwise(flows: Flows) -> bool:
    one, other = ([pick for picks in remarks.picks_of(flow) for pick in picks] for flow in flows)
    return bool(one and other) and sorted(one) != sorted(other)


def _to_scramble(flow: Flow) -> str:
    """As little as reaches the results, since a script may check its own work."""
    return "outputs" if flow.outputs else "products" if any(_PRODUCT.search(each.op) for each in flow.live) else "all"


def _leave_alike(flows: Flows, outputs: OutputJudge) -> bool:
    """Whether the numbers behind all that one side prints are the other's, beyond the printed digits."""
    made = [[each for each in flow.leaving if each.is_float and each.depth > 2] for flow in flows]
    return any(own and all(outputs.is_found(each, side) for each in own) for side, own in enumerate(made))


def _first_loss(lifted: Flow, as_ran: Flow) -> tuple[float, Values]:
    """The most by which a result is off, until a flipped choice gives the two replays other work."""
    choices = zip(lifted.all("choice"), as_ran.all("choice"), strict=False)
    last = next((one["step"] for one, other in choices if one["own"] != other["own"]), len(lifted.all("call")))
    results = [
        [each.value for each in flow.outputs if each.call["step"] <= last]
        or [e for e in flow.leaving if e.is_float][:1]
        for flow in (lifted, as_ran)
    ]
    pairs = [pair for pair in zip(*results, strict=False) if pair[0].shape == pair[1].shape]
    return max(((gap_in_order(*pair), pair) for pair in pairs), key=lambda each: each[0], default=(0.0, (None, None)))
