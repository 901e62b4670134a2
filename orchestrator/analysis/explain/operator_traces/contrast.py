"""Compares two sides' operators. They pair up by line and value, as releases run other operators."""

import re
from collections import defaultdict

from orchestrator.analysis.differences.tensors.rounding_bounds import floor
from orchestrator.analysis.explain.operator_traces.faults import (
    Fault,
    OperatorTraces,
    counterpart_of,
    inputs_apart,
    named,
)
from orchestrator.analysis.explain.operator_traces.reading import (
    LineKey,
    Operand,
    Operator,
    OperatorTrace,
    TraceEnd,
    Value,
)
from orchestrator.records.notes import Note

_LEAP = 30  # times the distance of the inputs
_CASTS = ("aten._to_copy", "aten.clone", "aten.copy_")
_CHOICES = re.compile(r"sort|topk|max|min|median|kthvalue|round|floor|ceil|trunc|sign|sgn|threshold|hardtanh|relu")


def nondeterministic(traces: OperatorTraces) -> Fault | None:
    """The first operator that leads to the step's ends, and gave other bits for the same inputs."""
    other, own = traces
    twins = {_call(one): one for one in other.operators}
    read = {operand.value for one in own.operators for operand in one.inputs}
    read |= {end.operand.value for end in own.ends.values() if end.operand}
    for operator in own.ancestors(end.operand.source for end in own.ends.values() if end.operand):
        twin = twins.get(_call(operator))
        is_plain = operator.inputs and not (operator.random or operator.opaque or operator.view)
        results = zip(operator.outputs, twin.outputs if twin and is_plain else (), strict=False)
        # What is left in a kernel's scratch memory differs too, and matters to nothing.
        is_unequal = any(a.tensor.crc != b.tensor.crc and not a.tensor.is_exact and a in read for a, b in results)
        if is_unequal or operator.varies or (twin and twin.varies):
            summary = Note("operator-nondeterministic", operator=named(own, operator), kernel=operator.name)
            return Fault(side=1, operator=operator, cause="nondeterministic", summary=summary)
    return None


def _call(operator: Operator) -> object:
    given = tuple((operand.value.tensor.crc, operand.value.tensor.shape) for operand in operator.inputs)
    return operator.line, operator.name, operator.scalars, given


def cut_gradient(traces: OperatorTraces, side: int, label: str) -> Fault | None:
    """Where only this side takes parameters out of the graph, which then get no gradient."""
    own, other = traces[side], traces[1 - side]
    gradients = [(end, other.ends.get(key)) for key, end in own.ends.items() if end.role == "gradient"]
    lost = {end.name for end, theirs in gradients if theirs and _is_nonzero(theirs) and not _is_nonzero(end)}
    usual = {(one.line, one.name) for one in other.operators if _cuts(one)}
    used = own.ancestors(end.operand.source for end in own.ends.values() if end.role == "loss" and end.operand)
    for user in used if lost else ():
        for given in user.inputs if user.with_gradients and user.site and user.phase == "forward" else ():
            cut = None if given.source is None or given.learns else own.operators[given.source]
            if cut and _cuts(cut) and (cut.line, cut.name) not in usual and user.site:
                behind = {operand.name for one in own.ancestors([cut.index]) for operand in one.inputs}
                if behind & lost:
                    summary = Note(
                        "operator-cuts-gradient",
                        label=label,
                        operator=named(own, cut),
                        is_cast=cut.name in _CASTS,
                        under_no_grad=not cut.with_gradients,
                        at=user.site.stack[0],
                        parameters=tuple(sorted(lost)),
                    )
                    return Fault(side=side, operator=cut, cause="code-differs", summary=summary, stage="gradients")
    return None


def _is_nonzero(end: TraceEnd) -> bool:
    return bool(end.operand and (end.operand.value.tensor.norm or end.operand.value.tensor.is_withheld))


def _cuts(operator: Operator) -> bool:
    leaves_graph = operator.name == "aten.detach" or not operator.with_gradients
    return operator.phase == "forward" and leaves_graph and any(operand.learns for operand in operator.inputs)


def has_the_same_inputs(operator: Operator, own: OperatorTrace, other: OperatorTrace) -> bool:
    """Whether the other side had values like them, on any line."""
    usual = floor(max(own.epsilon, other.epsilon))
    theirs = {value for one in other.operators for value in (*one.outputs, *(given.value for given in one.inputs))}
    return all(any(given.value.distance(value) <= usual for value in theirs) for given in operator.inputs)


class _Likeness:
    """How near each of the second side's values comes to one that the first side had on the same line."""

    def __init__(self, other: OperatorTrace) -> None:
        self._values: dict[tuple[LineKey | None, int], list[Value]] = defaultdict(list)
        for one in other.operators:
            for value in (*(operand.value for operand in one.inputs), *one.outputs):
                self._values[one.line, value.tensor.size].append(value)
        self._known: dict[tuple[LineKey | None, Value], float] = {}

    def distance(self, line: LineKey | None, value: Value) -> float:
        if (line, value) not in self._known:
            self._known[line, value] = min(map(value.distance, self._values[line, value.tensor.size]), default=2.0)
        return self._known[line, value]


def differing(traces: OperatorTraces) -> Fault | None:
    """The first line that leads to a differing end, was given what the other side's was, and gives something else."""
    other, own = traces
    usual = floor(max(own.epsilon, other.epsilon))
    end = next((end for key, end in own.ends.items() if _parts(end, other.ends.get(key), usual)), None)
    if end is None or end.operand is None or end.operand.source is None:
        return None
    likeness = _Likeness(other)

    def is_apart(operator: Operator, value: Value) -> bool:
        return likeness.distance(operator.line, value) > (0 if value.tensor.is_exact else usual)

    unmatched = {end.operand.source: end.operand.value}  # each operator, with its result that has no match
    waiting = [own.operators[end.operand.source]]
    for operator in waiting:
        for given in operator.inputs:
            if not is_apart(operator, given.value) or _is_own_saving(own, operator, given):
                continue
            if given.source is None:
                return None
            if given.source not in unmatched:
                unmatched[given.source] = given.value
                waiting.append(own.operators[given.source])
    first = own.operators[min(unmatched)]
    on_line = [own.operators[index] for index in sorted(unmatched) if own.operators[index].line == first.line]
    if first.line is None or not all(is_apart(one, unmatched[one.index]) for one in on_line[:1] + on_line[-1:]):
        return None
    used_rng = any(one.random for trace in traces for one in trace.by_line.get(first.line, ()))
    inputs = max((likeness.distance(first.line, given.value) for given in first.inputs), default=0.0)
    for operator in on_line:
        twin = counterpart_of(operator, own, other)
        if twin and inputs_apart(operator, twin) <= usual:
            return _other_result(traces, operator, twin, usual)
    apart = likeness.distance(first.line, unmatched[on_line[-1].index])
    rounding = max(one.error for trace in traces for one in trace.by_line.get(first.line, on_line))
    if used_rng or apart < _LEAP * inputs or rounding > usual:
        return None
    return _other_code(traces, on_line)


def _parts(end: TraceEnd, theirs: TraceEnd | None, usual: float) -> bool:
    """An update is the optimizer's work, and a gradient whose true value is zero is all rounding."""
    if not (theirs and theirs.operand and end.operand) or end.role == "update":
        return False
    mine, other = end.operand.value, theirs.operand.value
    return mine.distance(other) > max(usual, _LEAP / 3 * max(mine.error, other.error))


def _is_own_saving(trace: OperatorTrace, operator: Operator, given: Operand) -> bool:
    """What a line's forward pass keeps for its backward pass differs between releases."""
    source = None if given.source is None else trace.operators[given.source]
    return operator.phase == "backward" and bool(source and source.phase == "forward" and source.site == operator.site)


def _other_result(traces: OperatorTraces, operator: Operator, twin: Operator, usual: float) -> Fault | None:
    pairs = list(zip(operator.outputs, twin.outputs, strict=False))
    apart, inputs = max((a.distance(b) for a, b in pairs), default=0.0), inputs_apart(operator, twin)
    errors = (twin.rounding, operator.rounding)
    closer = errors.index(min(errors)) if max(errors) > max(apart / 4, 4 * min(errors)) else None
    if operator.random or operator.opaque or operator.has_other_scalars(twin) or apart <= max(usual, _LEAP * inputs):
        return None
    may_flip = _CHOICES.search(operator.name) or any(
        a.tensor.is_exact or max(a.error, b.error) > usual for a, b in pairs
    )
    if inputs and closer is None and may_flip:
        return None
    summary = Note("operator-result-differs", operator=named(traces[1], operator), same_bits=not inputs, apart=apart)
    return Fault(side=1, operator=operator, cause="result-differs", summary=summary, closer=closer, counterpart=twin)


def _other_code(traces: OperatorTraces, on_line: list[Operator]) -> Fault | None:
    """A line that only one side runs, or that differs in a number, is better told by its Python values."""
    line = on_line[0].line
    names = [
        dict.fromkeys(trace.shown_as(one).name for one in trace.by_line.get(line, ()) if not one.view)
        for trace in traces
    ]
    first, second = (tuple(name for name in a if name not in b and name not in _CASTS) for a, b in (names, names[::-1]))
    own = next((one for one in on_line if traces[1].shown_as(one).name in second), None)
    if line not in traces[0].by_line or not (first or own):
        return None
    summary = Note("operators-differ", first=first, second=second, backward=on_line[0].phase == "backward")
    return Fault(side=1, operator=own or on_line[0], cause="code-differs", summary=summary, names_operator=bool(own))
