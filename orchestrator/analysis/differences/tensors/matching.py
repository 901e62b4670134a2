"""Pairs up the parameters and modules of two models that were written otherwise: by shape, value and order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from orchestrator.analysis.differences.tensors.pairs import TensorRecord, TensorTrace

Names = dict[str, str]  # the first run's name for each of the second's tensors
_Rule = Callable[[TensorRecord, TensorRecord], float]  # how well two fit; 0 for not at all
_MOST_TO_WEIGH = 300  # parameters; comparing every two names takes too long beyond


def state_of(tensor_trace: TensorTrace) -> list[TensorRecord]:
    """Parameters and buffers, as the script first had them."""
    return list(
        {entry.location.name: entry for entry in tensor_trace.records if entry.role == "init" and entry.tensor}.values()
    )


def have_same_names(one: TensorTrace, other: TensorTrace) -> bool:
    mine, theirs = (
        {(entry.location.name, _shape(entry)) for entry in state_of(trace) if not entry.is_buffer}
        for trace in (one, other)
    )
    return mine == theirs


def matchings(one: TensorTrace, other: TensorTrace) -> Iterator[Names]:
    """The likeliest first. Values mislead where layers are made in another order, and order where they run in one."""
    mine, theirs = _in_order_of_use(one), _in_order_of_use(other)
    found: list[Names] = []
    plans: list[list[_Rule]] = [[_same_values, _same_place], [], [_same_place]]
    if len(mine) <= _MOST_TO_WEIGH:
        plans.append([_alike_names])
    for rules in plans:
        names = _matched(mine, theirs, [*rules, _same_role, lambda *_: 1])
        names |= _buffers(one, other, names)
        if names not in found:
            found.append(names)
            yield names


def left_over(one: TensorTrace, other: TensorTrace) -> tuple[list[TensorRecord], list[TensorRecord]]:
    """The parameters that only one of two renamed runs has."""
    mine, theirs = ([entry for entry in state_of(trace) if not entry.is_buffer] for trace in (one, other))
    shared = {(e.location.name, _shape(e)) for e in mine} & {(e.location.name, _shape(e)) for e in theirs}
    own = [[entry for entry in side if (entry.location.name, _shape(entry)) not in shared] for side in (mine, theirs)]
    return own[0], own[1]


def renamed(tensor_trace: TensorTrace, names: Mapping[str, str], like: TensorTrace) -> TensorTrace:
    """An inner module with no parameter to know it by is left out, since its name may now be another's."""
    if all(own == theirs for own, theirs in names.items()):
        return tensor_trace
    modules, taken = _modules(like, tensor_trace, names), set(names.values())
    records = []
    for entry in tensor_trace.records:
        location = entry.location
        if location.role in ("parameter", "buffer"):
            name = names.get(location.name, location.name + "'" * (location.name in taken))
            location = replace(location, name=name, module=modules.get(location.module, location.module))
        elif location.module in modules:
            location = replace(location, module=modules[location.module])
        elif location.module and entry.role == "inner":
            continue
        records.append(replace(entry, location=location))
    return replace(tensor_trace, records=tuple(records))


def _modules(one: TensorTrace, other: TensorTrace, names: Mapping[str, str]) -> dict[str, str]:
    """Those that hold just the same parameters themselves, and the models as wholes."""
    mine = {entry.location.name: entry.location.module for entry in state_of(one)}
    pairs = {
        (entry.location.module, mine.get(names.get(entry.location.name, ""), ""))
        for entry in state_of(other)
        if not entry.is_buffer
    }
    own, theirs = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    modules = {a: b for a, b in pairs if a and b and own.count(a) == theirs.count(b) == 1}
    tops = [[e.location.module for e in trace.records if e.role == "random"] for trace in (other, one)]
    if len(set(tops[0])) == len(set(tops[1])):
        modules = dict(zip(dict.fromkeys(tops[0]), dict.fromkeys(tops[1]), strict=True)) | modules
    return modules


def _in_order_of_use(tensor_trace: TensorTrace) -> list[TensorRecord]:
    """A module that is never called, as an attention's projection isn't, is used when its parent is."""
    calls = [entry.location.module for entry in tensor_trace.records if entry.location.role == "input"]
    order = {module: index for index, module in enumerate(dict.fromkeys(calls))}

    def position(entry: TensorRecord) -> int:
        module = entry.location.module
        while module and module not in order:
            module = module.rpartition(".")[0]
        return order.get(module, len(order))

    return sorted((entry for entry in state_of(tensor_trace) if not entry.is_buffer), key=position)


def _matched(mine: Sequence[TensorRecord], theirs: Sequence[TensorRecord], rules: Sequence[_Rule]) -> Names:
    names: Names = {}
    free: dict[tuple[int, ...], list[TensorRecord]] = {}
    for entry in mine:
        free.setdefault(_shape(entry), []).append(entry)
    for rule in rules:
        waiting = [entry for entry in theirs if entry.location.name not in names]
        fits = [(rule(own, entry), own, entry) for entry in waiting for own in free.get(_shape(entry), [])]
        taken = set(names.values())
        for fit, own, entry in sorted(fits, key=lambda item: -item[0]):
            if fit and entry.location.name not in names and own.location.name not in taken:
                names[entry.location.name] = own.location.name
                taken.add(own.location.name)
    return names


def _buffers(one: TensorTrace, other: TensorTrace, names: Names) -> Names:
    """A buffer follows its module, or its values. A wrong guess would be shared, so there is no other."""
    modules = _modules(one, other, names)
    mine, theirs = ([entry for entry in state_of(trace) if entry.is_buffer] for trace in (one, other))

    def same_module(own: TensorRecord, entry: TensorRecord) -> float:
        return modules.get(entry.location.module) == own.location.module and _same_role(own, entry)

    return _matched(mine, theirs, [same_module, _same_place, _same_values])


def _same_values(one: TensorRecord, other: TensorRecord) -> float:
    tensor = one.tensor
    return bool(tensor and other.tensor and tensor.equals(other.tensor) and tensor.minimum != tensor.maximum)


def _same_place(one: TensorRecord, other: TensorRecord) -> float:
    """One name, or one within a wrapper. A number is only a position, which a refactoring shifts."""
    mine, theirs = sorted((entry.location.name.split(".") for entry in (one, other)), key=len)
    is_named = len(mine) > 1 and not mine[-2].isdigit()
    return len(mine) * (theirs[-len(mine) :] == mine and (is_named or len(mine) == len(theirs) == 1))


def _same_role(one: TensorRecord, other: TensorRecord) -> float:
    mine, theirs = one.location, other.location
    return (mine.name.rpartition(".")[2] == theirs.name.rpartition(".")[2]) * (
        1 + (mine.module_class == theirs.module_class)
    )


def _alike_names(one: TensorRecord, other: TensorRecord) -> float:
    """Such as `q_proj` and `query`. A first letter says much of a short name."""
    mine, theirs = (entry.location.module.rpartition(".")[2].removeprefix("to_") for entry in (one, other))
    likeness = SequenceMatcher(None, one.location.name, other.location.name).ratio() + (mine[:1] == theirs[:1])
    return likeness * bool(_same_role(one, other))


def _shape(entry: TensorRecord) -> tuple[int, ...]:
    return entry.tensor.shape if entry.tensor else ()
