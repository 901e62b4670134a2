"""Records the operators of the steps that a replay watches, in operators.jsonl."""

from __future__ import annotations

import os
import threading
from typing import Any

import torch

from .. import private
from ..inspection import settings
from ..inspection.tensors import tensors_in
from ..lockstep import activity, exchange
from ..lockstep.tensor_files import write_tensors
from ..process import trace
from ..process.trace import guarded
from ..recording.recorder import Recorder
from .excerpts import Excerpt
from .modes import NARROW, OwnMode, leaves, tensors_of
from .operator_trace import OperatorTrace
from .shadows import MOST_VALUES, is_dense
from .sites import Sites


def _count_as_changed(tensors: list[Any]) -> None:
    """Under a dispatch mode, torch doesn't count an in-place operator on a list in its tensors' versions."""
    if count := getattr(getattr(torch.autograd, "graph", None), "increment_version", None):
        for tensor in tensors:
            count(tensor)


class Watcher(OwnMode):
    """A step's trace begins where the step before it ended, so it holds that step's evaluation too."""

    def __init__(self, orders: dict[str, Any], recorder: Recorder, sites: Sites) -> None:
        super().__init__()
        self._orders, self._recorder, self._sites = orders, recorder, sites
        self._operator_trace: OperatorTrace | None = None
        self._before: list[tuple[Any, Any]] = []
        self._process, self._thread = os.getpid(), threading.get_ident()
        self._has_model = False
        sites.follow_modules(self._on_call, self._on_return)

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        stack = self._sites.stack() if self._operator_trace and os.getpid() == self._process else None
        finish = self._begin(func, args, kwargs, stack) if stack is not None else None
        result = func(*args, **kwargs)
        if result is None and args and type(args[0]) is list and private.schema_of(func).is_mutable:
            _count_as_changed(args[0])
        if finish:
            guarded(finish)(result)
        return result

    @guarded
    def _begin(self, func: Any, args: Any, kwargs: Any, stack: Any) -> Any:
        assert self._operator_trace
        if (schema := private.schema_of(func, None)) is None:
            return None
        if activity.is_busy():
            for tensor in filter(is_dense, tensors_of(args[:1]) if schema.is_mutable else ()):
                self._operator_trace.shadows.forget(tensor)
            return None
        if schema.name.startswith("profiler") or settings.is_tracing() or settings.is_intercepted():
            return None
        # Of all that a script does before it has a model, only a cast to half precision can be an operator's fault.
        learns = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors_of(args))
        self._has_model = self._has_model or (learns and schema.name != "aten::detach")
        given = (getattr(item, "dtype", item) for item in leaves((args, kwargs)))
        if self._has_model or self._recorder.optimizers or any(item is kind for item in given for kind in NARROW):
            return self._operator_trace.begin(func, args, kwargs, stack)
        return None

    def _on_call(self, _module: Any) -> None:
        self._has_model = True

    @guarded
    def _on_return(self, module: Any, result: Any) -> None:
        name = self._sites.name_of(module)
        if self._operator_trace and name and not self._sites.modules and self._operator_trace.phase == "forward":
            for item, tensor in tensors_in(result):
                self._operator_trace.end_at("output", f"{name}{item}", tensor)

    @guarded
    def step_begins(self, step: int) -> None:
        if self._operator_trace is None and step in self._orders["steps"] and threading.get_ident() == self._thread:
            self._operator_trace = OperatorTrace(step, self._orders, self._sites, self._recorder.registry)
            self.start()

    def backward_begins(self, losses: list[Any]) -> None:
        if self._operator_trace:
            self._operator_trace.backward_stack = self._sites.stack()
            self._enter_backward(self._operator_trace, losses)

    @guarded
    def _enter_backward(self, operator_trace: OperatorTrace, losses: list[Any]) -> None:
        operator_trace.tag_nodes()
        for loss in losses:
            operator_trace.end_at("loss", "loss", loss)
        operator_trace.phase = "backward"

    def backward_ends(self) -> None:
        if self._operator_trace:
            self._operator_trace.phase = "forward"

    @guarded
    def update_begins(self, parameters: list[Any]) -> None:
        """Adam makes a full step of a gradient's rounding, so the update is compared with float64 on its own."""
        if operator_trace := self._operator_trace:
            for parameter in parameters:
                operator_trace.end_at("gradient", self._name_of(parameter), parameter.grad)
            operator_trace.shadows.drop_shadows()
            operator_trace.phase = "update"
            if sum(parameter.numel() for parameter in parameters) <= MOST_VALUES // 8:
                self._before = [(parameter, parameter.detach().clone()) for parameter in parameters]

    def _name_of(self, parameter: Any) -> str:
        tracked = self._recorder.registry.tracked(parameter)
        return tracked.name if tracked else ""

    @guarded
    def step_ends(self) -> None:
        operator_trace, before = self._operator_trace, self._before
        if operator_trace is None or os.getpid() != self._process:
            return
        self._operator_trace, self._before = None, []
        self.stop()
        for parameter, earlier in before:
            operator_trace.end_at("update", self._name_of(parameter), parameter, earlier)
        lines = [operator_trace.line()]
        if operator_trace.excerpt and operator_trace.excerpt.is_whole:
            lines += _studied(operator_trace.excerpt) or []
        trace.append(trace.path_of("operators", trace.rank()), *lines)


@guarded
def _studied(excerpt: Excerpt) -> list[dict[str, Any]]:
    with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        harm = excerpt.harm() if excerpt.against == "float64" and len(excerpt.calls) > 1 else {}
        left = excerpt.shrink()
    code, inputs = excerpt.source()
    result = excerpt.results[max(excerpt.results)][excerpt.slot]
    line = {"type": "excerpt", "harm": list(harm.items()), "left": left, "code": code, "device": result.device.type}
    line["narrow"] = next((str(item) for item in excerpt.float_types() if item in NARROW), None)
    for name, tensors in (("inputs", inputs), ("result", {"result": result} if excerpt.against == "other" else None)):
        size = sum(tensor.numel() * tensor.element_size() for tensor in (tensors or {}).values())
        if tensors is not None and (path := exchange.outgoing(f"operators/{name}.safetensors", size)):
            write_tensors(path, tensors)
    return [line]
