"""Keeps some lines or modules in float32, as a user would by turning autocast off there and widening the inputs."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..inspection.settings import autocast_dtype
from ..process import trace
from ..process.trace import guarded
from ..recording.models import unwrapped
from .modes import NARROW, mapped, tensors_of
from .sites import Sites
from .widening import widened

_NARROWING = ("half", "bfloat16")
_UNTOUCHED = ("__get__", "__set__", "backward", "register_hook", "retain_grad", "numpy", "data_ptr")


class InFloat32(TorchFunctionMode):
    """`orders` hold `lines`, as [file, line], and `modules`, by name. The modules that ran go to operators.jsonl."""

    def __init__(self, orders: dict[str, Any], sites: Sites, emulation: Any) -> None:
        super().__init__()
        self._lines = {tuple(line) for line in orders.get("lines", ())}
        self._modules = set(orders.get("modules", ()))
        self._sites, self._emulation = sites, emulation
        self._seen: set[str] = set()
        self._has_widened = False
        sites.follow_modules(lambda _: None, self._note)

    @guarded
    def _note(self, module: Any, _result: Any) -> None:
        name = self._sites.name_of(module)
        if name and name not in self._seen and not trace.rank():
            self._seen.add(name)
            parent = next(filter(None, map(self._sites.name_of, reversed(self._sites.modules))), None)
            model = unwrapped([*self._sites.modules, module][0])
            path = next((path for path, part in model.named_modules() if part is module), "")
            line = {"type": "module", "name": name, "module_class": type(module).__name__, "parent": parent}
            trace.append(trace.path_of("operators"), {**line, "model_class": type(model).__name__, "path": path})

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in _UNTOUCHED:
            return func(*args, **kwargs)
        if not self._applies():
            return _call_outside(func, args, kwargs)
        if not self._has_widened and any(tensor.dtype in NARROW for tensor in tensors_of((args, kwargs))):
            self._has_widened = True
            trace.append(trace.path_of("operators"), {"type": "widened"})
        if name in _NARROWING:
            return args[0].float()
        in_place = name == "__setitem__" or name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        args = (*args[:in_place], *mapped(args[in_place:], widened))
        with self._full_precision():
            return func(*args, **{key: item if key == "out" else mapped(item, widened) for key, item in kwargs.items()})

    def _applies(self) -> bool:
        if not self._lines and self._modules.isdisjoint(map(self._sites.name_of, self._sites.modules)):
            return False
        stack = self._sites.stack()
        return stack is not None and (not self._lines or (bool(stack) and stack[0][:2] in self._lines))

    @contextlib.contextmanager
    def _full_precision(self) -> Any:
        with contextlib.ExitStack() as stack:
            for device in filter(autocast_dtype, ("cpu", "cuda", "mps")):
                stack.enter_context(torch.autocast(device, enabled=False))
            if self._emulation:
                self._emulation.paused = True
                stack.callback(setattr, self._emulation, "paused", False)
            yield


def _call_outside(func: Any, args: Any, kwargs: Any) -> Any:
    """A model whose weights are in half precision refuses what was widened before it, so that is narrowed again."""
    try:
        return func(*args, **kwargs)
    except RuntimeError:
        kinds = {tensor.dtype for tensor in tensors_of((args, kwargs))}
        narrow = next((kind for kind in NARROW if kind in kinds), None)
        if narrow is None or torch.float32 not in kinds:
            raise
    args, kwargs = mapped(
        (args, kwargs), lambda item: item.to(narrow) if getattr(item, "dtype", None) is torch.float32 else item
    )
    return func(*args, **kwargs)
