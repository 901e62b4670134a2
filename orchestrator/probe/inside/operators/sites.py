"""Where an operator was called: the user's lines, and the modules around it."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any, Callable, Tuple

import torch

from ..process.installed import is_installed
from ..process.trace import guarded
from ..recording.models import Registry, unwrapped
from ..wrapping import around

Stack = Tuple[Tuple[str, int, str], ...]  # file, line and function, innermost first

_PROBE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_GUARD = guarded(print).__code__
_DEEPEST = 8


class Sites(threading.local):
    def __init__(self, workdir: str, registry: Registry) -> None:
        self.modules: list[Any] = []  # those that are being called, outermost first
        self._roots = {os.path.join(root, "") for root in (os.path.abspath(workdir), os.path.realpath(workdir))}
        self._workdir, self._registry = os.path.realpath(workdir), registry
        self._files: dict[str, str | None] = {}

    def follow_modules(self, on_call: Callable[[Any], None], on_return: Callable[[Any, Any], None]) -> None:
        def call(original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
            on_call(module)
            self.modules.append(module)
            try:
                result = original(module, *args, **kwargs)
            finally:
                self.modules.pop()
            on_return(module, result)
            return result

        around(torch.nn.Module, "__call__", call)

    def name_of(self, module: Any) -> str | None:
        found = self._registry.lookup(module)
        return found[0] if found else None

    def module(self) -> tuple[str | None, str | None]:
        """The innermost one's name and class."""
        if not self.modules:
            return None, None
        return self.name_of(self.modules[-1]), type(unwrapped(self.modules[-1])).__name__

    def stack(self) -> Stack | None:
        """None if the probe itself called the operator."""
        found = []
        frame: Any = sys._getframe(1)
        while frame is not None:
            code = frame.f_code
            if code is _GUARD or code.co_filename.startswith(_PROBE + "inspection"):
                return None
            if code.co_name == "shielded" and code.co_filename.startswith(_PROBE):  # the lines' tracer at work
                return None
            if file := self._own(code.co_filename):
                found.append((file, frame.f_lineno, code.co_name))
            frame = frame.f_back
        return tuple(found[:_DEEPEST])

    def path_of(self, file: str) -> str:
        return os.path.join(min(self._roots), file)

    def _own(self, name: str) -> str | None:
        if name not in self._files:
            path = os.path.abspath(name)
            inside = next((path[len(root) :] for root in self._roots if path.startswith(root)), None)
            is_library = path.startswith(_PROBE) or is_installed(os.path.realpath(path), self._workdir)
            self._files[name] = None if is_library or not os.path.isfile(path) else inside
        return self._files[name]
