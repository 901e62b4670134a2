"""An operator that is to blame, and how it becomes an explanation."""

from dataclasses import dataclass

from orchestrator.analysis.explain.operator_traces.reading import Operator, OperatorTrace, Value
from orchestrator.analysis.explain.replaying import INPUTS_WITHHELD
from orchestrator.records.differences import Stage
from orchestrator.records.explanations import Cause, Explanation, ShownValue
from orchestrator.records.notes import Note

OperatorTraces = tuple[OperatorTrace, OperatorTrace]
_MOST_SHOWN = 3


@dataclass(frozen=True, kw_only=True)
class Fault:
    side: int
    operator: Operator
    cause: Cause
    summary: Note
    closer: int | None = None  # the side that is closer to float64
    counterpart: Operator | None = None  # the same call on the other side
    stage: Stage | None = None  # where it isn't the operator's own
    names_operator: bool = True


def named(trace: OperatorTrace, operator: Operator) -> Note:
    """The operator as a sentence calls it."""
    shown = trace.shown_as(operator)
    return Note("operator" if shown is operator else "operator-backward", name=shown.name)


def counterpart_of(operator: Operator, own: OperatorTrace, other: OperatorTrace) -> Operator | None:
    """Of the other side's calls of that operator on that line, the one whose inputs are nearest."""
    calls = [
        call
        for call in other.by_line.get(operator.line, ())
        if (call.name, len(call.inputs), other.shown_as(call).name)
        == (operator.name, len(operator.inputs), own.shown_as(operator).name)
    ]
    return min(calls, key=lambda call: inputs_apart(operator, call), default=None)


def inputs_apart(one: Operator, other: Operator) -> float:
    pairs = zip(one.inputs, other.inputs, strict=True)
    return max((mine.value.distance(theirs.value) for mine, theirs in pairs), default=0.0)


def explanation_of(
    fault: Fault, traces: OperatorTraces, labels: tuple[str, str], evaluated: bool
) -> Explanation | None:
    """None if the second side has no such line. `evaluated` says that the trace begins with the suspect evaluation."""
    trace, operator = traces[fault.side], fault.operator
    if (site := operator.site) is None:
        return None
    stack = site.stack
    if fault.side == 0:
        place = (stack[0].file, stack[0].code)
        same = [one.stack for one in traces[1].sites if (one.stack[0].file, one.stack[0].code) == place]
        if stack not in same and len({one[0].line for one in same}) != 1:
            return None
        stack = stack if stack in same else same[0]
    stages: dict[str, Stage] = {"forward": "forward", "backward": "gradients", "update": "update"}
    evaluated = evaluated and operator.phase == "forward" and not operator.with_gradients
    return Explanation(
        file=stack[0].file,
        line=stack[0].line,
        code=stack[0].code,
        step=max(trace.step - evaluated, 0),
        stage=fault.stage or ("evaluation" if evaluated else stages[operator.phase]),
        cause=fault.cause,
        summary=fault.summary,
        operator=trace.shown_as(operator).name if fault.names_operator else None,
        backward=operator.phase == "backward",
        module=site.module,
        module_class=site.module_class,
        stack=stack[1:],
        values=_values(fault),
        closer_to_float64=None if fault.closer is None else labels[fault.closer],
        notes=(INPUTS_WITHHELD,) * _takes_inputs_on_trust(fault),
    )


def _takes_inputs_on_trust(fault: Fault) -> bool:
    """Float64, or a second call, convicts an operator whatever the other side gave it."""
    calls = (fault.operator, fault.counterpart or fault.operator)
    is_convicted = fault.closer is not None or any(call.varies for call in calls)
    return not is_convicted and any(call.has_withheld_inputs for call in calls)


def _values(fault: Fault) -> tuple[ShownValue, ...]:
    if fault.counterpart is None:
        return ()
    one, other = (fault.counterpart, fault.operator) if fault.side else (fault.operator, fault.counterpart)
    inputs = list(zip(one.inputs, other.inputs, strict=True))[:_MOST_SHOWN]
    pairs = [(a.name or f"input {number}", a.value, b.value) for number, (a, b) in enumerate(inputs, 1)]
    pairs += [("result", a, b) for a, b in zip(one.outputs[:1], other.outputs, strict=False)]
    return tuple(ShownValue(name=name, sides=(_shown(a), _shown(b))) for name, a, b in pairs)


def _shown(value: Value) -> str:
    tensor = value.tensor
    parts = [f"{tensor.dtype}{list(tensor.shape)}"]
    if tensor.minimum is not None and tensor.maximum is not None:
        parts.append(" to ".join(dict.fromkeys(f"{bound:.4g}" for bound in (tensor.minimum, tensor.maximum))))
    elif tensor.mean is not None:
        parts.append(f"mean {tensor.mean:.4g}")
    parts += [f"{count} {kind}" for count, kind in ((tensor.nans, "NaN"), (tensor.infinities, "inf")) if count]
    return ", ".join(parts)
