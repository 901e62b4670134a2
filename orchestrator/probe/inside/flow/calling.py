"""Calls a module or a function in this process, for its outputs and gradients, and leaves no trace of that."""

from __future__ import annotations

import contextlib
import io
import math
import numbers
import os
from typing import Any, Callable, Iterator, Mapping, NamedTuple

import torch

from ..inspection.tensors import Graph
from ..lockstep.activity import busy
from ..operators.modes import NARROW, is_float
from ..operators.widening import Widening, widened
from ..results.outlets import parts_of
from . import arrays
from .choices import Choices
from .graph import Flow
from .tensors import Tensors, has_numbers

_TINY = 0.01  # of the largest gradient: a smaller one may be all rounding


class Ran(NamedTuple):
    outputs: dict[str, Any]
    gradients: dict[str, Any]  # of the inputs and the weights
    record: Any  # the flow's, if it was watched


class Callee:
    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._function, self._inputs, owner = function, (args, kwargs), getattr(function, "__self__", function)
        self._module = owner if isinstance(owner, torch.nn.Module) else torch.nn.Module()
        self.weights = {name: each for name, each in self._module.named_parameters() if each.requires_grad}
        self.is_torch = True

    def run(self, with_gradients: bool, orders: dict[str, Any] | None = None) -> Ran:
        """`orders` are the flow's. Without any, nothing is watched."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.set_grad_enabled(with_gradients))
            stack.enter_context(self._as_it_was(is_lifted=bool(orders and orders.get("lifted"))))
            leaves: dict[str, Any] = {}
            args, kwargs = _copied(self._inputs, leaves, with_gradients, bool(orders and orders.get("lifted")))
            data = io.BytesIO()
            watch = None if orders is None else stack.enter_context(self._watched(data, orders))
            outputs = dict(self._tensors_in(self._function(*args, **kwargs), ""))
            gradients = self._gradients(outputs, leaves) if with_gradients else {}
            if watch is None:
                return Ran(outputs, gradients, None)
            with busy():
                site = watch.flow.places.here()
                for key, tensor in {**outputs, **gradients}.items():
                    if has_numbers(tensor):
                        value = watch.flow.add(tensor, "saved", [watch.read(tensor, site)], site)
                        watch.flow.note("saved", values=[value], key=key)
            return Ran(outputs, gradients, (watch.flow.finished(), data.getvalue()))

    @contextlib.contextmanager
    def _as_it_was(self, is_lifted: bool) -> Iterator[None]:
        """Both sides get the same random numbers, and batch statistics are put back."""
        buffers = [(each, each.clone()) for each in self._module.buffers()]
        state = (*self._module.parameters(), *self._module.buffers(), *self.weights.values())
        narrow = [(each, each.data) for each in state if is_lifted and each.dtype in NARROW]
        devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
        try:
            for tensor, data in narrow:
                tensor.data = data.float()
            with torch.random.fork_rng(devices):
                yield
        finally:
            for tensor, data in narrow:
                tensor.data = data
            for tensor, before in buffers:
                tensor.data.copy_(before)

    @contextlib.contextmanager
    def _watched(self, data: io.BytesIO, orders: dict[str, Any]) -> Iterator[Tensors]:
        flow = Flow(os.getcwd(), data, orders)
        watch = Tensors(flow, Choices(flow, []))
        with contextlib.ExitStack() as stack:
            for name, module in self._module.named_modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    stack.enter_context(module.register_forward_pre_hook(lambda *_, at=name: watch.modules.append(at)))
                    stack.enter_context(module.register_forward_hook(lambda *_: watch.modules.__delitem__(-1)))
            for mode in [Widening()] * bool(orders.get("lifted")) + [watch]:
                stack.enter_context(mode)
            yield watch

    def _tensors_in(self, value: Any, key: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, torch.Tensor):
            dense = value if value.layout == torch.strided else value.to_dense()
            yield key, torch.view_as_real(dense) if dense.is_complex() else dense
        elif arrays.is_array(value):
            self.is_torch = False
            yield key, torch.tensor(arrays.dense(value))
        elif isinstance(value, numbers.Real):
            yield key, torch.tensor(float(value), dtype=torch.float64)
        elif isinstance(value, (str, bytes)):
            yield key, torch.tensor(list(value.encode() if isinstance(value, str) else value))
        elif value is not None and key.count("[") < 8:
            for name, part in parts_of(value) if not isinstance(value, (type, torch.nn.Module)) else ():
                yield from self._tensors_in(part, f"{key}[{name!r}]")

    def _gradients(self, outputs: dict[str, Any], inputs: dict[str, Any]) -> dict[str, Any]:
        """Of one random weighting of the outputs, since a plain sum has none through a softmax or a norm."""
        known = {id(each) for each in (*self.weights.values(), *inputs.values())}
        made = [each for each in outputs.values() if each.requires_grad]
        for leaf in Graph(made).leaves:
            if id(leaf) not in known:
                self.weights[f"a weight of shape {list(leaf.shape)} (number {len(self.weights) + 1})"] = leaf
        wanted, found = {**inputs, **self.weights}, None
        if made and wanted:
            with busy():
                weightings = [
                    _weighting(each, place) for place, each in enumerate(outputs.values()) if each.requires_grad
                ]
            found = torch.autograd.grad(made, list(wanted.values()), weightings, allow_unused=True)
        return {
            name: torch.zeros_like(tensor) if each is None else each.to_dense()
            for (name, tensor), each in zip(wanted.items(), found or [None] * len(wanted))
        }


def _weighting(output: Any, place: int) -> Any:
    return torch.randn(output.shape, generator=torch.Generator().manual_seed(place), device="cpu").to(output)


def _copied(value: Any, leaves: dict[str, Any], with_gradients: bool, is_lifted: bool) -> Any:
    """A side may change its inputs in place."""
    if isinstance(value, torch.Tensor):
        copy = (widened(value) if is_lifted else value).detach().clone()
        if not (with_gradients and is_float(copy)):
            return copy
        leaves[f"input {len(leaves) + 1}"] = copy.requires_grad_()
        return copy.clone()
    if type(value) in (list, tuple, dict):
        parts = [(key, _copied(part, leaves, with_gradients, is_lifted)) for key, part in parts_of(value)]
        return dict(parts) if isinstance(value, dict) else type(value)(part for _, part in parts)
    return value.copy() if arrays.is_array(value) else value


def paired_weights(one: Callee, other: Callee) -> dict[str, list[str]]:
    """For each of the second's, those of the first that hold its values. A fused or merged weight has none."""
    pairs = {}
    for name, weight in other.weights.items():
        same = [key for key, each in one.weights.items() if each is weight] or [name] * (name in one.weights)
        for names in (same, one.weights):
            if found := [key for key in names if _is_copy(one.weights[key], weight)]:
                pairs[name] = found
                break
    return pairs


def _is_copy(one: Any, other: Any) -> bool:
    layouts = _layouts(one, other)
    return any(torch.equal(each.to(other), other) or torch.equal(other.to(each), each) for each in layouts)


def _layouts(one: Any, other: Any) -> list[Any]:
    return [each for each in (one, *([one.t()] if one.dim() == 2 else [])) if each.shape == other.shape]


def output_gap(one: Any, other: Any) -> float:
    """One wrong value among many counts too."""
    if one.shape != other.shape:
        return math.inf
    if not (is_float(one) or is_float(other)):
        return 0.0 if torch.equal(one.cpu().long(), other.cpu().long()) else math.inf
    return max(_gap(one, other, 0.0, 2), _gap(one, other, 0.0, math.inf) / 2)


def gradient_gap(one: Any, other: Any, largest: float) -> float:
    return min(_gap(each, other, _TINY * largest, 2) for each in _layouts(one, other))


def largest_norm(tensors: Mapping[str, Any]) -> float:
    return max((float(each.float().nan_to_num(0, 0, 0).norm()) for each in tensors.values()), default=0.0)


def _gap(one: Any, other: Any, least_size: float, order: float) -> float:
    kind = torch.promote_types(torch.promote_types(one.dtype, other.dtype), torch.float32)
    one, other = one.detach().to(kind), other.detach().to(one.device, kind)
    if not one.numel():
        return 0.0
    gap = float(torch.linalg.vector_norm(one - other, order))
    if not math.isfinite(gap):
        finite = one.isfinite() & other.isfinite()
        is_alike = (finite | (one == other) | (one.isnan() & other.isnan())).all() and not finite.all()
        return _gap(one[finite], other[finite], least_size, order) if is_alike else math.inf
    return gap and gap / max(*(float(torch.linalg.vector_norm(each, order)) for each in (one, other)), least_size)
