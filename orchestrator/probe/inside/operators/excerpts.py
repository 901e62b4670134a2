"""A few operators cut out of a step, with their inputs, to be run again on their own."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator, NamedTuple

import torch

from .. import private
from ..inspection.fingerprints import checksum
from .modes import NARROW, distance, is_float, leaves, mapped, name_of, tensors_of
from .shadows import in_float64, is_dense, results_of, widened

_REPEATS = 20
_RESHAPES = ("view", "reshape", "detach", "alias", "clone", "unsqueeze", "squeeze", *private.RESHAPES)


class Result:
    """Stands in a call's arguments for what an earlier call gave."""

    def __init__(self, index: int, slot: int) -> None:
        self.index, self.slot = index, slot


class OperatorCall(NamedTuple):
    func: Any
    args: Any
    kwargs: Any


class Excerpt:
    """`orders` name the `operators` by their place in the step. The last one's result in `slot` is compared
    `against` "float64", "itself", or the "other" side's."""

    def __init__(self, orders: dict[str, Any]) -> None:
        self.calls: dict[int, OperatorCall] = {}
        self.results: dict[int, list[Any]] = {}
        self.slot, self.against = orders["slot"], orders["against"]
        self._wanted, self._last = set(orders["operators"]), max(orders["operators"])
        self._name = orders["name"]
        self._made: dict[Any, Result] = {}

    @property
    def is_whole(self) -> bool:
        """False if this replay went another way than the one that chose the operators."""
        return self._last in self.results and f"aten.{name_of(self.calls[self._last].func)}" == self._name

    def before(self, index: int, func: Any, args: Any, kwargs: Any) -> None:
        if index in self._wanted and all(map(is_dense, tensors_of((args, kwargs)))):
            self.calls[index] = OperatorCall(func, *mapped((args, kwargs), self._kept))

    def after(self, index: int, results: list[Any]) -> None:
        if index in self.calls:
            self.results[index] = [tensor.clone() for tensor in results]
            self._made.update({_identity(tensor): Result(index, slot) for slot, tensor in enumerate(results)})

    def _kept(self, item: Any) -> Any:
        return self._made.get(_identity(item)) or item.clone() if isinstance(item, torch.Tensor) else item

    def harm(self) -> dict[int, float]:
        """For each operator, how far off the last result is when that one alone rounds."""
        exact, found = self._run(self.calls, exact=True), {}
        for index in self.calls:
            call = self._with_constants({index: self.calls[index]}, set(self.calls))[index]
            local = in_float64(*call, widened) or []
            errors = [widened(real) - wide if is_float(real) else 0 for real, wide in zip(self.results[index], local)]
            with contextlib.suppress(RuntimeError):
                found[index] = distance(self._run(self.calls, exact=True, errors={index: errors}), exact)
        return found

    def shrink(self) -> float:
        """Leaves out operators and rows for as long as most of the difference stays, and gives what is left of it."""
        whole = left = self._difference(self.calls)
        smaller = whole > 0
        while smaller:
            smaller = False
            for calls in self._smaller():
                found = self._difference(calls)
                if found > 0 and (found >= whole / 2 or self.against == "itself"):
                    self.calls, left, smaller = calls, found, True
                    break
        return left

    def _smaller(self) -> Iterator[dict[int, OperatorCall]]:
        constants = tensors_of([call[1:] for call in self.calls.values()])
        for index, call in list(self.calls.items())[:-1]:
            yield self._needed(self._with_constants(self.calls, {index}))
            if name_of(call.func) in _RESHAPES:
                yield self._needed(_changed(self.calls, lambda item, i=index, c=call: _or(item, i, c.args[0])))
        for size in sorted({size for tensor in constants for size in tensor.shape if size > 1}, reverse=True):
            for start in (0, size - size // 2):
                yield _changed(self.calls, lambda item, size=size, start=start: _halved(item, size, start))

    def _with_constants(self, calls: dict[int, OperatorCall], indices: set[int]) -> dict[int, OperatorCall]:
        def constant(item: Any) -> Any:
            return self.results[item.index][item.slot] if isinstance(item, Result) and item.index in indices else item

        return _changed(calls, constant)

    def _needed(self, calls: dict[int, OperatorCall]) -> dict[int, OperatorCall]:
        needed = {self._last}
        for index in sorted(calls, reverse=True):
            if index in needed:
                needed |= {item.index for item in leaves(calls[index][1:]) if isinstance(item, Result)}
        return {index: call for index, call in calls.items() if index in needed}

    def _difference(self, calls: dict[int, OperatorCall]) -> float:
        try:
            got = self._run(calls)
            if self.against == "itself":
                return float(sum(checksum(self._run(calls)) != checksum(got) for _ in range(_REPEATS)) > _REPEATS / 2)
            return distance(widened(got), self._run(calls, exact=True)) if self.against == "float64" else 0.0
        except (RuntimeError, IndexError, ValueError):
            return 0.0

    def _run(
        self, calls: dict[int, OperatorCall], exact: bool = False, errors: dict[int, list[Any]] | None = None
    ) -> Any:
        values: dict[int, list[Any]] = {}

        def filled(item: Any) -> Any:
            item = values[item.index][item.slot] if isinstance(item, Result) else item
            return item.clone() if isinstance(item, torch.Tensor) else item

        for index, call in calls.items():
            args, kwargs = mapped((call.args, call.kwargs), filled)
            if exact:
                results = in_float64(call.func, args, kwargs, widened)
            else:
                results = results_of(call.func, args, kwargs, call.func(*args, **kwargs))
            if results is None:
                raise RuntimeError(f"{call.func} has no float64 form")
            if errors and errors.get(index):
                results = [result + error for result, error in zip(results, errors[index])]
            values[index] = results
        return values[self._last][self.slot]

    def float_types(self) -> list[Any]:
        return [getattr(item, "dtype", item) for item in leaves([call[1:] for call in self.calls.values()])]

    def source(self) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """Each call as a line of Python, and the inputs by name. `narrow` and `single` stand for the float types."""
        inputs: dict[str, Any] = {}
        names = {index: f"v{number}" for number, index in enumerate(self.calls, 1)}

        def text(item: Any) -> str:
            if isinstance(item, (list, tuple)):
                return f"[{', '.join(map(text, item))}]"
            if isinstance(item, Result):
                return result(item.index, item.slot)
            if isinstance(item, torch.Tensor):
                inputs[f"x{len(inputs) + 1}"] = item
                return f'x["x{len(inputs)}"]'
            if isinstance(item, torch.dtype) and item in (*NARROW, torch.float32):
                return "single" if item == torch.float32 else "narrow"
            if isinstance(item, torch.device):
                return "DEVICE"
            return f'float("{item}")' if isinstance(item, float) and item - item != 0 else repr(item)

        def result(index: int, slot: int) -> str:
            returns = private.schema_of(self.calls[index].func).returns
            is_single = len(returns) == 1 and str(returns[0].type) == "Tensor"
            return names[index] if is_single else f"[t for t in {names[index]} if torch.is_tensor(t)][{slot}]"

        lines = []
        for index, (func, args, kwargs) in self.calls.items():
            arguments = [*map(text, args), *(f"{key}={text(value)}" for key, value in kwargs.items())]
            lines.append({"operator": index, "code": f"{names[index]} = torch.ops.{func}({', '.join(arguments)})"})
        return [*lines, {"operator": None, "code": f"return {result(self._last, self.slot)}"}], inputs


def _identity(tensor: Any) -> tuple[Any, ...]:
    return tensor.data_ptr(), tuple(tensor.shape), tensor.stride(), tensor.dtype, checksum(tensor)


def _changed(calls: dict[int, OperatorCall], change: Any) -> dict[int, OperatorCall]:
    return {index: OperatorCall(call.func, *mapped((call.args, call.kwargs), change)) for index, call in calls.items()}


def _or(item: Any, index: int, stand_in: Any) -> Any:
    return stand_in if isinstance(item, Result) and item.index == index else item


def _halved(item: Any, size: int, start: int) -> Any:
    for axis, length in enumerate(item.shape if isinstance(item, torch.Tensor) else ()):
        item = item.narrow(axis, start, size // 2) if length == size else item
    return item
