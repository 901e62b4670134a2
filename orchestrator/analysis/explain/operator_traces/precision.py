"""Rounding that matters: a step's ends are far from float64 on one side, and one line's rounding is why."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.analysis.differences.tensors.rounding_bounds import floor
from orchestrator.analysis.explain.operator_traces.faults import Fault, OperatorTraces, counterpart_of, named
from orchestrator.analysis.explain.operator_traces.reading import Operator, OperatorTrace
from orchestrator.records.notes import Note

EndKey = tuple[str, str, int]

_LEAST_ERROR = 0.03
_GRADIENTS_BEAR = 2.5  # times what an output bears
_LOST_UPDATE = 0.4
_SMALL_GRADIENT = 0.02  # of all gradients' norm; below it, a true value of zero leaves only rounding
_FEWEST_OUTPUTS = 8  # a single number may be near zero by chance
_JUMP = 4
_LONG_SUM = 16
_NEAREST = 32
_FLOAT16_NORMAL = 6.2e-5


@dataclass(frozen=True)
class Loss:
    """`end` is off by `error`, and `amplifier` is where rounding first grew past what is usual."""

    side: int
    end: EndKey
    error: float
    amplifier: Operator


def error_at(trace: OperatorTrace, key: EndKey) -> float | None:
    """A gradient is judged beside the others, and the update as a whole."""
    end = trace.ends.get(key)
    if end is None or end.operand is None or end.gap is None:
        return None
    gap, total = trace.totals[end.role, key[2]]
    if end.role == "output" or not math.isfinite(end.gap + total):
        return end.operand.value.error
    if end.role == "update":
        return total and gap / total
    return end.gap and end.gap / max(end.size or 0.0, end.operand.value.tensor.norm, _SMALL_GRADIENT * total)


def losses_of(traces: OperatorTraces, side: int) -> list[Loss]:
    """The likeliest first."""
    own, other = traces[side], traces[1 - side]
    usual = max(floor(own.epsilon), _LEAST_ERROR)
    borne = {"output": usual, "gradient": _GRADIENTS_BEAR * usual, "update": _LOST_UPDATE}
    wrong = []
    for key, end in own.ends.items():
        if end.role not in borne or not end.operand or end.operand.source is None:
            continue
        if end.role == "output" and end.operand.value.tensor.size < _FEWEST_OUTPUTS:
            continue
        error, theirs = error_at(own, key), error_at(other, key)
        if error is not None and theirs is not None and error > max(borne[end.role], _JUMP * theirs):
            wrong.append((list(borne).index(end.role), -error, -(end.gap or 0.0), key, end.operand.source))
    if not wrong or not own.has_float64:
        return []
    _, negated, _, key, source = min(wrong)
    if key[0] == "update":
        return [Loss(side, key, -negated, own.operators[source])]
    return [Loss(side, key, -negated, amplifier) for amplifier in _amplifiers(own, source, usual)]


def _amplifiers(trace: OperatorTrace, source: int, usual: float) -> list[Operator]:
    """Where the error leaps, or creeps up in a long sum. One that builds up from layer to layer is no line's fault."""
    ancestors = trace.ancestors([source])
    calls = Counter((one.site, one.name) for one in ancestors)
    found = [
        one
        for one in ancestors
        if one.site
        and not one.view
        and one.error > usual >= one.input_error
        and (one.error > _JUMP * one.input_error or calls[one.site, one.name] >= _LONG_SUM)
    ]
    carried = {one.index for one in trace.ancestors([source], lambda operand: operand.value.error > usual / _JUMP)}
    found.sort(key=lambda one: (one.index not in carried, one.phase == "backward", -one.error))
    return list({one.line: one for one in reversed(found)}.values())[::-1]


def around(trace: OperatorTrace, operator: Operator) -> list[int]:
    """The operators whose rounding may have fed this one."""
    return [one.index for one in trace.ancestors([operator.index], lambda given: given.value.error > 0, _NEAREST)]


def blamed(trace: OperatorTrace, loss: Loss, harm: Mapping[int, float]) -> Operator:
    """The operator that does the most harm on the line that does. A cast counts as the operator that it feeds."""
    amplifier = loss.amplifier
    by_line: Counter[object] = Counter()
    for index, share in harm.items():
        if trace.operators[index].site:
            by_line[_place(trace.operators[index])] += share**2  # type: ignore[assignment]
    if amplifier.rounding > amplifier.error / 2 or not any(by_line.values()):
        on_line = [amplifier]
    else:
        worst = by_line.most_common(1)[0][0]
        on_line = [one for index in harm if _place(one := trace.operators[index]) == worst]
    operator = max(on_line, key=lambda one: harm.get(one.index, 0.0))
    fed = {operator.index}
    for later in trace.operators[operator.index + 1 :] if _is_cast(operator) else ():
        if later.site == operator.site and any(given.source in fed for given in later.inputs):
            if not (later.view or _is_cast(later)):
                return later if later.phase == operator.phase else operator
            fed.add(later.index)
    return operator


def _is_cast(operator: Operator) -> bool:
    return operator.name == "aten._to_copy"


def _place(operator: Operator) -> object:
    return operator.site and (operator.site.stack[0], operator.site.module_class)


def sites_like(trace: OperatorTrace, operator: Operator) -> list[int]:
    """Every call of that line, as in each layer of a model."""
    return sorted({one.site.index for one in trace.operators if one.site and _place(one) == _place(operator)})


def precision_fault(traces: OperatorTraces, loss: Loss, operator: Operator, label: str, tf32: bool) -> Fault:
    own, amplifier = traces[loss.side], loss.amplifier
    result = operator.outputs[0].tensor
    facts = {"label": label, "operator": named(own, operator), "dtype": result.dtype}
    effect = Note("off-from-float64", role=loss.end[0], name=loss.end[1], error=loss.error)
    is_itself = operator.error > max(floor(own.epsilon), _LEAST_ERROR) and not tf32
    is_inexact = False
    if loss.end[0] == "update":
        summary = Note("operator-rounds-update-away", **facts, error=loss.error)
    elif not all(value.tensor.is_finite for value in operator.outputs) and is_itself:
        summary = Note("operator-overflows", **facts, effect=effect)
    elif is_itself and result.dtype == "float16" and result.rms < _FLOAT16_NORMAL and not result.is_withheld:
        summary = Note("operator-underflows", **facts, effect=effect)
    elif is_inexact := is_itself and operator.rounding > operator.error / 2:
        summary = Note("operator-inexact", **facts, error=operator.rounding, effect=effect)
    else:
        assert amplifier.site
        later = {"later": named(own, amplifier), "at": amplifier.site.stack[0], "error": amplifier.error}
        summary = Note("operator-loses-bits", **facts, **later, tf32=tf32, effect=effect)
    return Fault(
        side=loss.side,
        operator=operator,
        cause="result-differs" if is_inexact else "precision-lost",
        summary=summary,
        closer=1 - loss.side,
        counterpart=counterpart_of(operator, own, traces[1 - loss.side]),
    )
