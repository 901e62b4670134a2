"""Finds the operator behind a difference, by replaying both sides with every operator watched."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from orchestrator.analysis.differences.fidelity import departure
from orchestrator.analysis.explain.operator_traces import contrast, precision
from orchestrator.analysis.explain.operator_traces.faults import Fault, OperatorTraces, explanation_of
from orchestrator.analysis.explain.operator_traces.non_finite import first_non_finite, non_finite_fault, non_finite_note
from orchestrator.analysis.explain.operator_traces.reading import Operator, read_operator_trace
from orchestrator.analysis.explain.operator_traces.reproducers import Against, reproducer_of
from orchestrator.analysis.explain.replaying import Answer, Investigator, ReplayRequest, Suspect
from orchestrator.records.lockstep import STATE, Sharing
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import StoredCell

_OLDEST_TORCH = (1, 13)
_MOST_AMPLIFIERS = 3
_LATEST_GUESS = 1000  # a step that nothing points at isn't worth a longer replay


def by_operators(replays: Investigator, suspect: Suspect) -> Answer:
    traces = [replays.trace(stored) for stored in suspect.cells]
    for version in (str(trace.observed.get("torch", "0.0")) for trace in traces):
        if tuple(int(part) for part in version.split(".")[:2]) < _OLDEST_TORCH:
            return Answer(notes=(Note("torch-too-old-for-operators", torch=version),))
    if any(stored.task and stored.task.settings.compile for stored in suspect.cells):
        return Answer()  # compiled kernels write to memory unseen
    one, other = (
        (*map(trace.observed.get, ("dtype", "autocast", "tf32_matmul", "gpu")), _precision_of(stored))
        for trace, stored in zip(traces, suspect.cells, strict=True)
    )
    # A loss scaler overflows now and then by design, so a NaN counts only in a run that was seen to suffer from one.
    suffers = any(side and side.non_finite for side in suspect.difference.sides)
    suffers = suffers or any(_turns_non_finite(trace) is not None for trace in traces)
    search = _OperatorSearch(replays, suspect, same_precision=one == other)
    try:
        for steps in _rounds(suspect, traces, same_precision=one == other):
            for watched in search.watch(steps):
                if answer := search.judge(watched, suffers):
                    return answer
    finally:
        replays.discard(search.replayed)
    return Answer(notes=tuple(dict.fromkeys(search.notes)))


def _rounds(suspect: Suspect, traces: Sequence[Trace], same_precision: bool) -> list[list[int]]:
    """The steps to watch in each replay, likeliest first. An evaluation opens the trace of the step after it."""
    difference = suspect.difference
    first = [difference.step + (difference.stage == "evaluation")]
    if suspect.are_repeats:
        return [sorted({0, *first})]
    if suspect.sharing or (difference.kind == "material" and same_precision):
        return [first]
    # Rounding may turn harmful only later: as the model sharpens, on a rare batch, or in the evaluation.
    failures = [step for trace in traces if (step := _turns_non_finite(trace)) is not None]
    if failures:
        return [list(dict.fromkeys([max(min(failures) - 1, 0), min(failures), *first]))]
    length = min(trace.steps for trace in traces)
    later = sorted({step for step in (length // 8, length // 2, length) if first[0] < step <= _LATEST_GUESS})
    return [first, later] if later else [first]


def _precision_of(stored: StoredCell) -> str | None:
    return stored.task.settings.precision if stored.task else None


def _turns_non_finite(trace: Trace) -> int | None:
    """The step from which the loss stays so."""
    curve = trace.curves.get("loss")
    if curve is None or not len(curve.values) or np.isfinite(curve.values[-1]):
        return None
    finite = np.isfinite(curve.values).nonzero()[0]
    return int(curve.steps[finite[-1] + 1 if len(finite) else 0])


class _OperatorSearch:
    def __init__(self, replays: Investigator, suspect: Suspect, same_precision: bool) -> None:
        self.notes: list[Note] = []
        self.replayed: list[StoredCell] = []
        self._replays, self._suspect, self._same_precision = replays, suspect, same_precision
        self._leader: StoredCell | None = None
        rank = suspect.difference.rank
        self._file = f"operators.rank{rank}.jsonl" if rank else "operators.jsonl"
        self._steps: list[int] = []

    def watch(self, steps: list[int]) -> Iterator[OperatorTraces]:
        self._steps = steps
        orders = {"repeat": True} if self._suspect.are_repeats else {}
        replayed = self._replay({0: orders, 1: orders}, max(steps), "to watch their operators")
        lines = [self._lines(stored, "operators") for stored in replayed] if self._are_faithful(replayed) else []
        for step in steps if lines else ():
            one, other = (next((line for line in side if line["step"] == step), None) for side in lines)
            if one and other:
                yield read_operator_trace(one), read_operator_trace(other)

    def _are_faithful(self, replayed: Sequence[StoredCell]) -> bool:
        """Repeats are known not to match themselves, and a follower is meant not to."""
        suspect, difference = self._suspect, self._suspect.difference
        sides = list(zip(suspect.cells, replayed, suspect.labels, strict=False))
        for stored, replay, label in () if suspect.are_repeats or suspect.sharing else sides:
            left = departure(self._replays, stored, replay, (difference.step, difference.stage), difference.rank)
            if left and left.is_material:
                self.notes.append(left.note(label))
                return False
        return True

    def _replay(self, orders: Mapping[int, Mapping[str, Any]], last: int, why: str) -> list[StoredCell]:
        """Watching may move a last bit, so each replay watches the same earlier steps."""
        steps = sorted(step for step in self._steps if step <= last)
        requests = [
            ReplayRequest(
                self._suspect.cells[side],
                [(min(last, self._suspect.difference.step) if self._suspect.sharing else last, last)],
                {"operators": {"steps": steps, **more}},
            )
            for side, more in orders.items()
        ]
        if self._suspect.sharing:
            replayed = self._in_lockstep(
                dict(zip(orders, requests, strict=True)), self._sharing_for_operators(self._suspect.sharing)
            )
        else:
            replayed = self._replays.replay(requests, why) or []
        self.replayed += replayed
        return replayed

    def _in_lockstep(self, requests: Mapping[int, ReplayRequest], sharing: Sharing) -> list[StoredCell]:
        replayed = []
        for side, request in requests.items():
            if side == 0:
                stored = self._replays.lead(request.cell, request.windows, sharing, request.orders)
                self._leader = self._leader or stored
            else:
                stored = self._leader and self._replays.follow(
                    request.cell, request.windows, sharing, self._leader, request.orders
                )
            if stored is None:
                return []
            replayed.append(stored)
        return replayed

    def _sharing_for_operators(self, sharing: Sharing) -> Sharing:
        """The state at the suspect step. Gradients are the follower's own, unless an evaluation is in question."""
        difference = self._suspect.difference
        kinds = sharing.kinds - {"gradients"} | STATE if difference.stage != "evaluation" else sharing.kinds | STATE
        return replace(sharing, kinds=kinds, steps=((difference.step, max(self._steps)),))

    def _lines(self, stored: StoredCell, kind: str) -> list[dict[str, Any]]:
        return [line for line in self._replays.records(stored, self._file) if line["type"] == kind]

    def judge(self, traces: OperatorTraces, non_finite: bool) -> Answer | None:
        if not all(trace.is_whole and trace.has_float64 for trace in traces):
            self.notes.append(Note("step-too-large-for-operators"))
        if self._suspect.are_repeats:
            return self._answer(traces, contrast.nondeterministic(traces), "itself")
        labels = self._suspect.labels
        for side in (1, 0) if non_finite else ():
            if operator := first_non_finite(traces, side):
                if fault := non_finite_fault(traces, side, operator, labels[side]):
                    return self._answer(traces, fault, "other" if fault.closer is None else "float64")
                if operator.site:
                    made = non_finite_note(traces[side], operator, labels[side])
                    self.notes.append(Note("first-non-finite", at=operator.site.stack[0], made=made))
                return None
        for side in (1, 0):
            if fault := contrast.cut_gradient(traces, side, labels[side]):
                return self._answer(traces, fault, None)
            for loss in precision.losses_of(traces, side)[:_MOST_AMPLIFIERS]:
                if answer := self._lost_precision(traces, loss):
                    return answer
        difference = self._suspect.difference
        if difference.kind == "material" and traces[1].step - difference.step in (0, 1):
            fault = contrast.differing(traces)
            return self._answer(traces, fault, "float64" if fault and fault.closer == 0 else "other")
        return None

    def _lost_precision(self, traces: OperatorTraces, loss: precision.Loss) -> Answer | None:
        """A line is to blame if a float64 run that rounds on that line alone ends up where the real one did."""
        side, trace = loss.side, traces[loss.side]
        label, tf32 = self._suspect.labels[side], str(_precision_of(self._suspect.cells[side])).startswith("tf32")
        if loss.end[0] == "update" and self._same_precision:
            return None
        if loss.end[0] == "update":
            return self._answer(traces, precision.precision_fault(traces, loss, loss.amplifier, label, tf32), None)
        cut = self._excerpt(traces, {side: loss.amplifier}, "float64")
        if side not in cut:
            return None
        operator = precision.blamed(trace, loss, dict(self._lines(cut[side], "excerpt")[0]["harm"]))
        if self._same_precision and not contrast.has_the_same_inputs(operator, trace, traces[1 - side]):
            return None  # other values are harder to round, and whatever made them other is the cause
        orders = {"inject": {"step": trace.step, "sites": precision.sites_like(trace, operator)}}
        for stored in self._replay({side: orders}, trace.step, f"to test the rounding of {operator.name}"):
            line = next((line for line in self._lines(stored, "operators") if line["step"] == trace.step), None)
            left = precision.error_at(read_operator_trace(line), loss.end) if line else None
            if left is not None and left < loss.error / 2:
                fault = precision.precision_fault(traces, loss, operator, label, tf32)
                return self._answer(traces, fault, None if tf32 else "float64", cut)
        return None

    def _excerpt(self, traces: OperatorTraces, last: Mapping[int, Operator], against: Against) -> dict[int, StoredCell]:
        """Replays that keep each side's operator, and those before it if their rounding is in question."""
        orders = {}
        for side, operator in sorted(last.items()):
            indices = precision.around(traces[side], operator) if against == "float64" else [operator.index]
            errors = [value.error for value in operator.outputs]
            slot = errors.index(max(errors)) if against == "float64" else 0
            wanted = {"step": traces[side].step, "operators": indices, "name": operator.name}
            orders[side] = {"excerpt": {**wanted, "slot": slot, "against": against}}
        replayed = self._replay(orders, traces[1].step, "to cut the operators out")
        return {side: stored for side, stored in zip(orders, replayed, strict=False) if self._lines(stored, "excerpt")}

    def _answer(
        self, traces: OperatorTraces, fault: Fault | None, against: Against | None, cut: Mapping[int, StoredCell] = {}
    ) -> Answer | None:
        trains = any(end.role == "loss" for end in traces[1].ends.values())
        evaluated = self._suspect.difference.stage == "evaluation" or not trains
        found = fault and explanation_of(fault, traces, self._suspect.labels, evaluated)
        if not (fault and found):
            return None
        if against and fault.cause != "code-differs":
            found = replace(found, reproducer=self._reproducer(traces, fault, against, cut))
        if fault.cause == "precision-lost":
            found = replace(found, stepped_over=(Note("harmless-rounding"),))
        return Answer(found)

    def _reproducer(
        self, traces: OperatorTraces, fault: Fault, against: Against, cut: Mapping[int, StoredCell]
    ) -> str | None:
        last, apart = {fault.side: fault.operator}, 0.0
        if against == "other":
            if not fault.counterpart:
                return None
            last[1 - fault.side] = fault.counterpart
            apart = fault.operator.outputs[0].distance(fault.counterpart.outputs[0])
        cut = cut or self._excerpt(traces, last, against)
        if cut.keys() != last.keys():
            return None
        excerpt = self._lines(cut[fault.side], "excerpt")[0]
        sources = {"inputs.safetensors": cut[fault.side]}
        if against == "other":
            sources["result.safetensors"] = cut[0]
        read = {name: self._replays.read(stored, f"files/operators/{name}") for name, stored in sources.items()}
        files = {name: data for name, data in read.items() if data}
        if files.keys() != sources.keys() or not (apart or excerpt["left"] or against == "itself"):
            return None
        reproducer = reproducer_of(traces[fault.side], excerpt, against, files, apart or excerpt["left"])
        return self._replays.offer(self._suspect.cells, reproducer)
