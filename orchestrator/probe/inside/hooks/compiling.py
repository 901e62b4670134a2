"""Keeps torch.compile from compiling the probe, so that a script's graphs are those that it would have alone."""

from __future__ import annotations

import functools
import sys
import types
from typing import Any, Callable, Iterator

from .. import private
from ..inspection.compilation import is_compiling as is_compiling
from ..process.faults import needed
from ..process.imports import after_import

_PROBE = __name__.partition(".")[0] + "."


def stay_out_of_graphs(on_compile: Callable[[], None]) -> None:
    def prepare(_frames: Any) -> None:
        context, compiles = private.DynamoContext, private.CompilingContext
        original = context.__call__

        @functools.wraps(original)
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(self, compiles):
                on_compile()
                _skip_own_code()
            return original(self, *args, **kwargs)

        context.__call__ = call

    after_import(private.DYNAMO_FRAMES, prepare)


@functools.lru_cache(maxsize=None)
@needed
def _skip_own_code() -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith(_PROBE):
            for code in _code_in(vars(module), module.__file__):
                private.skip_code(code)


def _code_in(value: Any, file: str | None) -> Iterator[types.CodeType]:
    if isinstance(value, types.CodeType) and value.co_filename == file:
        yield value
        parts: Any = value.co_consts
    elif isinstance(value, types.FunctionType):
        parts = [value.__code__, getattr(value, "__wrapped__", None)]
    elif isinstance(value, type) and value.__module__.startswith(_PROBE):
        parts = vars(value).values()
    elif isinstance(value, dict) and value.get("__file__") == file:
        parts = value.values()
    else:
        parts = [value.fget] if isinstance(value, property) else []
    for part in parts:
        yield from _code_in(part, file)
