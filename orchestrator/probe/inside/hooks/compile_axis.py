"""Applies the `compile` axis."""

from __future__ import annotations

import atexit
import sys
import threading
from typing import Any, Callable

import torch

from .. import private
from ..process import trace
from ..process.imports import after_import
from ..wrapping import around

_MOST_COMPILED, _MOST_LISTED = 256, 2000


def follow_orders(orders: dict[str, Any]) -> None:
    if "lockstep" in (orders.get("watch") or ()):
        # Inductor's kernels generate other random numbers than torch's own, unless told to leave that to torch.
        after_import(private.INDUCTOR_CONFIG, lambda config: setattr(config, "fallback_random", True))
    if "compile" in orders:
        _Compiler(orders["compile"]["backend"], orders["compile"]["only"])


class _Place(threading.local):
    in_model = in_compiled = False


class _Compiler:
    """Calls `torch.compile(module)` in the module's place, as a script that compiles its model would."""

    def __init__(self, backend: str, only: list[str]) -> None:
        self._backend, self._only, self._place = backend, set(only), _Place()
        self._compiled: dict[int, Any] = {}  # by the id of the module, which each holds
        self._chosen: set[int] = set()
        self._listed: dict[str, str] = {}
        around(torch.nn.Module, "__call__", self._call)
        atexit.register(self._report)

    def _call(self, original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        place = self._place
        if place.in_compiled:
            return original(module, *args, **kwargs)
        was_in_model = place.in_model
        if not was_in_model and next(module.parameters(), None) is not None:
            place.in_model = True
            self._choose_within(module)
        place.in_compiled = place.in_model and id(module) in self._chosen
        try:
            if place.in_compiled:
                return self._compile(module)(*args, **kwargs)
            return original(module, *args, **kwargs)
        finally:
            place.in_model, place.in_compiled = was_in_model, False

    def _choose_within(self, model: Any) -> None:
        self._chosen = set() if self._only else {id(model)}
        if self._only or id(model) not in self._compiled:
            for name, module in model.named_modules(prefix=type(model).__name__):
                if name in self._only:
                    self._chosen.add(id(module))
                if type(module).forward is not torch.nn.Module.forward and len(self._listed) < _MOST_LISTED:
                    self._listed.setdefault(name, type(module).__name__)

    def _compile(self, module: Any) -> Any:
        if id(module) not in self._compiled:
            if len(self._compiled) >= _MOST_COMPILED:
                self._compiled.pop(next(iter(self._compiled)))
            self._compiled[id(module)] = torch.compile(module, backend=self._backend)
        return self._compiled[id(module)]

    @trace.guarded
    def _report(self) -> None:
        """torch runs what it can't compile as it is, and says nothing."""
        if self._listed and not trace.rank():
            graphs = private.compile_counters["stats"]["unique_graphs"] if private.DYNAMO in sys.modules else 0
            trace.append(trace.path_of("trace"), {"type": "compiled", "graphs": graphs, "modules": self._listed})
