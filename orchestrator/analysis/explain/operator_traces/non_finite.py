"""The operator that first made the NaN or infinity that reaches a step's ends."""

from orchestrator.analysis.differences.tensors.rounding_bounds import floor
from orchestrator.analysis.explain.operator_traces.faults import (
    Fault,
    OperatorTraces,
    counterpart_of,
    inputs_apart,
    named,
)
from orchestrator.analysis.explain.operator_traces.reading import Operand, Operator, OperatorTrace
from orchestrator.records.explanations import Cause
from orchestrator.records.notes import Note


def first_non_finite(traces: OperatorTraces, side: int) -> Operator | None:
    """None if the other side has it too, or if it came into the step from outside."""
    own, other = traces[side], traces[1 - side]
    for key, end in own.ends.items():
        theirs = other.ends.get(key)
        if end.operand and _is_tainted(end.operand) and theirs and not (theirs.operand and _is_tainted(theirs.operand)):
            return _origin(end.operand, own, other)
    return None


def _is_tainted(operand: Operand) -> bool:
    return not operand.value.tensor.is_finite


def _origin(end: Operand, own: OperatorTrace, other: OperatorTrace) -> Operator | None:
    tainted = own.ancestors([end.source], _is_tainted)
    if any(given.value.tensor.nans and given.source is None for one in tainted for given in one.inputs):
        return None
    first_nan = next(filter(_makes_nan, tainted), None)
    before = own.ancestors([first_nan.index], _is_tainted) if first_nan else tainted
    # An infinity that the script asks for, or that both sides make, is a mask.
    masks = {(one.line, one.name) for one in other.operators if _makes_infinity(one)}
    overflows = (one for one in before if _makes_infinity(one) and not one.given_infinity)
    return next((one for one in overflows if (one.line, one.name) not in masks), first_nan)


def _makes_nan(operator: Operator) -> bool:
    given = any(operand.value.tensor.nans for operand in operator.inputs)
    return not (given or operator.view) and any(value.tensor.nans for value in operator.outputs)


def _makes_infinity(operator: Operator) -> bool:
    given = any(map(_is_tainted, operator.inputs))
    return not (given or operator.view) and any(value.tensor.infinities for value in operator.outputs)


def non_finite_fault(traces: OperatorTraces, side: int, operator: Operator, label: str) -> Fault | None:
    """None where the sides gave it other inputs, so that the cause lies before it."""
    own, other = traces[side], traces[1 - side]
    counterpart = counterpart_of(operator, own, other)
    finite_in_float64 = operator.error >= 1
    cause: Cause
    if finite_in_float64 and own.epsilon > other.epsilon:
        cause = "precision-lost"
    elif counterpart is None or counterpart.has_other_scalars(operator):
        cause = "code-differs"
    elif inputs_apart(operator, counterpart) <= floor(max(own.epsilon, other.epsilon)):
        cause = "precision-lost" if finite_in_float64 and operator.rounding < 1 else "result-differs"
    else:
        return None
    summary = non_finite_note(own, operator, label)
    closer = 1 - side if finite_in_float64 else None
    return Fault(side=side, operator=operator, cause=cause, summary=summary, closer=closer, counterpart=counterpart)


def non_finite_note(trace: OperatorTrace, operator: Operator, label: str) -> Note:
    result = next(value.tensor for value in operator.outputs if not value.tensor.is_finite)
    return Note(
        "operator-makes-non-finite",
        label=label,
        operator=named(trace, operator),
        nans=result.nans,
        infinities=result.infinities,
        dtype=result.dtype,
        finite_in_float64=operator.error >= 1,
    )
