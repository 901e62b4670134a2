"""`orchestrator.assert_same`: two modules or functions, compared in the caller's own process."""

import io
import math
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any, NamedTuple

from orchestrator.analysis.lockstep.gaps import LEAST
from orchestrator.analysis.programs.findings import FAR_MORE, LEAST_LOSS, MARGIN
from orchestrator.probe.inside.flow.calling import (
    Callee,
    Ran,
    gradient_gap,
    largest_norm,
    output_gap,
    paired_weights,
)
from orchestrator.records.differences import Stage
from orchestrator.records.lockstep import TOLERANCE
from orchestrator.records.notes import Note
from orchestrator.records.verification import Equivalence

_LABELS = ("the reference", "the candidate")
_CONTROLS = (1, 2)


class NotTheSame(AssertionError):
    """`answer` has the verdict, the first difference and the explanation, as `verify` gives them."""

    answer: Equivalence


class _Result(NamedTuple):
    """An output or a gradient, by its key on each side."""

    keys: tuple[str, str]
    is_gradient: bool

    def of(self, ran: Ran, side: int) -> Any:
        return (ran.gradients if self.is_gradient else ran.outputs)[self.keys[side]]


def assert_same(
    reference: Callable[..., Any],
    candidate: Callable[..., Any],
    /,
    *inputs: Any,
    gradients: bool = True,
    tolerance: float = TOLERANCE,
    **keywords: Any,
) -> None:
    """Raises an AssertionError unless both give the same outputs and gradients for these inputs, but for rounding.

    Each is called with `inputs` and `keywords`. `tolerance` is the most that may ever pass as rounding.
    """
    __tracebackhide__ = True
    if not (callable(reference) and callable(candidate)):
        raise TypeError("assert_same takes two modules or functions, and then their inputs.")
    if answer := _Pair(Callee(reference, inputs, keywords), Callee(candidate, inputs, keywords), gradients).judged(
        tolerance
    ):
        raise _error(answer)


class _Pair:
    def __init__(self, one: Callee, other: Callee, with_gradients: bool) -> None:
        self._sides, self._with_gradients = (one, other), with_gradients

    def _run(self, orders: dict[str, Any] | None = None) -> list[Ran]:
        return [side.run(self._with_gradients, orders) for side in self._sides]

    def judged(self, tolerance: float) -> Equivalence | None:
        """None if they are the same."""
        try:
            ran = self._run()
        except RuntimeError as error:
            if not (self._with_gradients and "numpy()" in str(error)):
                raise
            self._with_gradients = False
            ran = self._run()
        counts = tuple(len(each.outputs) for each in ran)
        if not all(counts):
            return _open(Note("nothing-returned", label=_LABELS[bool(counts[0])]))
        if counts[0] != counts[1]:
            return Equivalence(verdict="different", summary=Note("output-counts-differ", counts=counts))
        gaps = self._gaps(ran)
        if max(gaps.values()) > LEAST:
            return self._with_controls(ran, tolerance)
        has_nan = any(each.isnan().any() for each in ran[0].outputs.values())
        return _open(Note("outputs-not-numbers")) if has_nan else None

    def _gaps(self, ran: Sequence[Ran]) -> dict[_Result, float]:
        one, other = ran
        names = other.outputs if one.outputs.keys() == other.outputs.keys() else one.outputs
        results = [_Result(keys, False) for keys in zip(names, other.outputs, strict=True)]
        gaps = {each: output_gap(each.of(one, 0), each.of(other, 1)) for each in results}
        if self._with_gradients and all(side.is_torch for side in self._sides):
            inputs = {name: [name] for name in other.gradients if name not in self._sides[1].weights}
            largest = largest_norm(one.gradients)
            for name, twins in (inputs | paired_weights(*self._sides)).items():
                gap, twin = min((gradient_gap(one.gradients[at], other.gradients[name], largest), at) for at in twins)
                gaps[_Result((twin, name), True)] = gap
        return gaps

    def _with_controls(self, as_ran: Sequence[Ran], tolerance: float) -> Equivalence | None:
        """A fault shows in every control, and a ReLU that rounding switched only in some."""
        watched = self._run({"detailed": True})
        is_narrow = any({"type": "fact", "fact": "narrow"} in each.record[0] for each in watched)
        base = {"lifted": is_narrow}
        ran = self._run({**base, "detailed": True}) if is_narrow else as_ran
        controls = [self._run({**base, "nudge": turn}) for turn in _CONTROLS]
        in_controls, doubt = list(map(self._gaps, controls)), None
        for result, own in self._gaps(ran).items():
            gap = min(own, *(each.get(result, own) for each in in_controls))
            floors = [max(_moved(result, ran[side], each[side], side) for side in (0, 1)) for each in controls]
            if gap > LEAST and not gap <= MARGIN * max(floors) < math.inf and gap > MARGIN * min(floors):
                return _different(result, own, ran if is_narrow else watched)
            if gap > max(LEAST, tolerance):
                doubt = doubt or _open(Note("gap-within-floor", where=_where(result), gap=gap, floor=max(floors)))
        for result in (each for each in self._gaps(ran) if is_narrow and not each.is_gradient):
            losses = [_moved(result, ran[side], as_ran[side], side) for side in (0, 1)]
            if losses[1] > max(LEAST_LOSS, FAR_MORE * losses[0]) and result.of(ran[1], 1).is_floating_point():
                return _different(_Result((result.keys[1],) * 2, False), losses[1], [ran[1], watched[1]], is_loss=True)
        return doubt


def _moved(result: _Result, one: Ran, other: Ran, side: int) -> float:
    if result.is_gradient:
        return gradient_gap(result.of(one, side), result.of(other, side), largest_norm(one.gradients))
    return output_gap(result.of(one, side), result.of(other, side))


def _where(result: _Result) -> Note:
    return Note("gradient-of" if result.is_gradient else "returned", key=result.keys[1])


def _open(reason: Note) -> Equivalence:
    return Equivalence(verdict="inconclusive", summary=reason)


def _different(result: _Result, gap: float, watched: Sequence[Ran], *, is_loss: bool = False) -> Equivalence:
    from orchestrator.analysis.programs import explaining, findings, flows, origins, remarks

    pair = flows.Flow([watched[0].record]), flows.Flow([watched[1].record])
    one, other = (
        next((each["values"][0] for each in flow.all("saved") if each["key"] == key), None)
        for flow, key in zip(pair, result.keys, strict=True)
    )
    search = origins.Origins(pair, LEAST_LOSS if is_loss else origins.tolerance_for(gap))
    if doubt := remarks.other_random_numbers(pair, search, (one, other)):
        return _open(Note("functions-draw-otherwise", line=doubt.fields["line"]))
    stage: Stage = "gradients" if result.is_gradient else "forward"
    found = findings.tensor_finding((one, other), _where(result), 0, stage, gap if gap < math.inf else None, _LABELS)
    notes = [Note("precision-lost", label=_LABELS[1])] * is_loss
    notes += [Note("no-gradient-at-all")] * bool(other and result.is_gradient and not other.summary.norm)
    found = replace(found, difference=replace(found.difference, notes=tuple(notes)))
    return Equivalence(
        verdict="different",
        summary=Note("programs-different", labels=("The reference", _LABELS[1])),
        first_difference=found.difference,
        explanation=explaining.explanation_of(pair, found, search.of((one, other)), _LABELS),
    )


def _error(answer: Equivalence) -> NotTheSame:
    from orchestrator.report.terminal.screen import Screen
    from orchestrator.report.terminal.verification import print_pair
    from orchestrator.report.text.notes import worded

    answer = worded(replace(answer, labels=_LABELS))
    with redirect_stdout(io.StringIO()) as text:
        print_pair(answer, Screen())
    error = NotTheSame(text.getvalue().rstrip())
    error.answer = answer
    return error
