"""One step's operators: their lines, what each read and wrote, and how far each is from float64."""

from __future__ import annotations

import linecache
import math
from typing import Any, Callable

import torch

from .. import private
from ..inspection.fingerprints import checksum, fingerprint
from ..process import portable
from ..recording.models import Registry
from . import modes
from .excerpts import Excerpt
from .modes import distance, is_float, name_of, tensors_of
from .shadows import MOST_VALUES, Shadows, in_float64, is_dense, results_of, widened
from .sites import Sites, Stack
from .twins import with_its_mask

_MOST_OPERATORS = 20_000
_MOST_VALUES_READ = 3e9
_REPEATS = 8
_OVERWRITES = ("copy_", "fill_", "zero_")


class OperatorTrace:
    """`orders` may hold `repeat`, to run each operator several times; `inject`, the line whose rounding the float64
    run should share; and `excerpt`, the operators to keep."""

    def __init__(self, step: int, orders: dict[str, Any], sites: Sites, registry: Registry) -> None:
        self.step, self.phase, self.partial = step, "forward", False
        self.shadows = Shadows()
        self.excerpt = Excerpt(orders["excerpt"]) if orders.get("excerpt", {}).get("step") == step else None
        self.backward_stack: Stack | None = None
        self._orders, self._sites, self._registry = orders, sites, registry
        self._operators: list[dict[str, Any]] = []
        self._values: list[dict[str, Any]] = []
        self._ends: list[dict[str, Any]] = []
        self._places: dict[Any, int] = {}
        self._untagged: tuple[int, list[Any]] = (0, [])
        self._node: int | None = None  # the forward operator whose backward pass is running
        self._read = 0

    def begin(self, func: Any, args: Any, kwargs: Any, stack: Stack) -> Callable[[Any], None] | None:
        """Takes what the operator is about to read. The result goes to the function that this gives."""
        self.tag_nodes()
        name, given = name_of(func), tensors_of((args, kwargs))
        self.partial = self.partial or len(self._operators) >= _MOST_OPERATORS or self._read > _MOST_VALUES_READ
        if self.partial or "empty" in name:
            return None
        written, is_random = modes.written_by(func, args, kwargs), modes.uses_rng(func, args, kwargs)
        is_view = not written and any(result.alias_info for result in private.schema_of(func).returns)
        overwritten = written if name in _OVERWRITES or is_random or "out" in kwargs else []
        read = [tensor for tensor in given if is_dense(tensor) and not any(tensor is item for item in overwritten)]
        scalars = [item for item in modes.leaves((args, kwargs)) if isinstance(item, (bool, int, float, str))]
        record: dict[str, Any] = {
            "name": str(private.schema_of(func).name).replace("::", "."),
            **self._origin(stack),
            "inputs": [self._input(tensor) for tensor in read],
            "after": [writer for item in written if is_dense(item) and (writer := self._writer(item)) is not None],
            "scalars": repr(scalars)[:200],
            "view": is_view,
            "random": is_random,
            "opaque": not all(map(is_dense, given)),
            "given_infinity": any(isinstance(item, float) and not math.isfinite(item) for item in scalars),
            "with_gradients": torch.is_grad_enabled(),
        }
        index = len(self._operators)
        is_pure = record["name"].startswith("aten.") and not (is_view or is_random or record["opaque"])
        can_rerun = is_pure and sum(map(torch.numel, given)) <= MOST_VALUES
        local = exact = None
        if can_rerun and self._orders.get("repeat"):
            record["varies"] = _varies(func, args, kwargs)
        elif can_rerun and any(is_float(item) or _is_float_type(item) for item in modes.leaves((args, kwargs))):
            local = exact = in_float64(func, args, kwargs, widened)
            if local and any(self.shadows.of(tensor) is not None for tensor in read):
                exact = in_float64(func, args, kwargs, self.shadows.exact)
        if self.excerpt:
            self.excerpt.before(index, func, args, kwargs)

        def finish(result: Any) -> None:
            results = results_of(func, args, kwargs, result)
            record["opaque"] = record["opaque"] or not all(map(is_dense, results))
            record["outputs"] = []
            twins = [
                with_its_mask(func, args, kwargs, results, each) for each in (widened, self.shadows.exact) * is_random
            ]
            own, carried = twins if any(twins) else (local, exact)
            for slot, tensor in enumerate(results):
                if is_dense(tensor):
                    if not is_view:
                        self._write(index, record, tensor, _at(own, slot, tensor), _at(carried, slot, tensor))
                    record["outputs"].append(self._output(index, tensor))
            self._operators.append(record)
            self._untagged = (index, results if record["with_gradients"] else [])
            if self.excerpt:
                self.excerpt.after(index, results)

        return finish

    def _origin(self, stack: Stack) -> dict[str, Any]:
        """In a backward pass, a hook or a Function of the user's has lines of its own."""
        if self.phase == "backward" and (not stack or stack == self.backward_stack):
            site = None if self._node is None else self._operators[self._node]["site"]
            return {"phase": "backward", "site": site, "forward": self._node}
        place = (stack, *self._sites.module())
        return {"phase": self.phase, "site": self._places.setdefault(place, len(self._places)) if stack else None}

    def tag_nodes(self) -> None:
        """A result gets its autograd node only once the operator has returned."""
        (index, results), self._untagged = self._untagged, (0, [])
        node = next((tensor.grad_fn for tensor in results if tensor.grad_fn is not None), None)
        if node is not None and hasattr(node, "register_prehook"):
            node.register_prehook(lambda _: setattr(self, "_node", index))
            node.register_hook(lambda *_: setattr(self, "_node", None))

    def _writer(self, tensor: Any) -> int | None:
        return self.shadows.block(tensor).writer

    def _write(self, index: int, record: dict[str, Any], tensor: Any, local: Any, exact: Any) -> None:
        block = self.shadows.block(tensor)
        block.writer, block.views = index, {}
        if local is None or exact is None:
            if (shadow := self.shadows.of(tensor)) is not None:
                shadow.copy_(tensor)
            return
        real = widened(tensor)
        record["rounding"] = max(record.get("rounding", 0.0), distance(real, local))
        if self._is_injected(record["site"]):
            exact = exact + (real - local).nan_to_num(0.0, math.inf, -math.inf)
        self.shadows.keep(tensor, exact)

    def _is_injected(self, site: int | None) -> bool:
        inject = self._orders.get("inject")
        return bool(inject and inject["step"] == self.step and site in inject["sites"])

    def _output(self, index: int, tensor: Any) -> int:
        views, found = self.shadows.block(tensor).views, (index, self._value(tensor))
        views[private.identity_of(tensor), _geometry(tensor)] = found
        views.setdefault(_geometry(tensor), found)
        return found[1]

    def _input(self, tensor: Any) -> dict[str, Any]:
        block, geometry = self.shadows.block(tensor), _geometry(tensor)
        found = block.views.get((private.identity_of(tensor), geometry)) or block.views.get(geometry)
        if found is None:
            found = block.views[geometry] = (block.writer, self._value(tensor))
        tracked = self._registry.tracked(tensor)
        return {"source": found[0], "value": found[1], "learns": tensor.requires_grad, "name": tracked and tracked.name}

    def _value(self, tensor: Any) -> int:
        self._read += tensor.numel()
        value, shadow = fingerprint(tensor), self.shadows.of(tensor)
        if shadow is not None:
            value["error"] = distance(widened(tensor), shadow)
        self._values.append(value)
        return len(self._values) - 1

    def end_at(self, role: str, name: str, tensor: Any, before: Any = None) -> None:
        """Marks what the step is for: an output, a loss, a gradient, or an update from `before`."""
        end: dict[str, Any] = {"role": role, "name": name}
        if tensor is not None:
            if self.partial or not is_dense(tensor):
                return
            end["input"] = self._input(tensor)
            if (shadow := self.shadows.of(tensor)) is not None:
                start = 0 if before is None else widened(before)
                end.update(gap=(widened(tensor) - shadow).norm().item(), size=(shadow - start).norm().item())
        self._ends.append(end)

    def line(self) -> dict[str, Any]:
        sites = [
            {"stack": [self._frame(*frame) for frame in stack], "module": module, "module_class": module_class}
            for stack, module, module_class in self._places
        ]
        limits = {"partial": self.partial, "exhausted": self.shadows.exhausted}
        found = {"sites": sites, "values": self._values, "operators": self._operators, "ends": self._ends}
        return {"type": "operators", "step": self.step, **limits, **found}

    def _frame(self, file: str, line: int, function: str) -> dict[str, Any]:
        code = linecache.getline(self._sites.path_of(file), line).strip()
        return {"file": file, "line": line, "code": portable.source(code)[:300], "function": function}


def _varies(func: Any, args: Any, kwargs: Any) -> bool:
    seen = set()
    for _ in range(_REPEATS):
        given, named = modes.mapped((args, kwargs), lambda item: item.clone() if torch.is_tensor(item) else item)
        results = results_of(func, given, named, func(*given, **named))
        seen.add(tuple(checksum(tensor) for tensor in results[:1] if is_float(tensor)))
    return len(seen) > 1


def _is_float_type(value: Any) -> bool:
    return isinstance(value, torch.dtype) and value.is_floating_point


def _at(results: list[Any] | None, slot: int, tensor: Any) -> Any:
    fits = results is not None and slot < len(results) and is_float(tensor) and results[slot].shape == tensor.shape
    return widened(results[slot]) if results and fits else None


def _geometry(tensor: Any) -> tuple[Any, ...]:
    return tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
