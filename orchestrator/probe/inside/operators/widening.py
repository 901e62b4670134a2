"""Lifts bf16 and fp16 to float32, where rounding is too small to hide a fault."""

from __future__ import annotations

import functools
from typing import Any

import torch

from .. import private
from ..lockstep.activity import is_busy
from ..process.imports import after_import
from ..wrapping import around
from .modes import NARROW, OwnMode, mapped


def turn_autocast_off() -> None:
    original = torch.autocast.__init__

    @functools.wraps(original)
    def initialize(
        self: Any, device_type: str, dtype: Any = None, enabled: bool = True, *args: Any, **more: Any
    ) -> None:
        original(self, device_type, dtype, False, *args, **more)

    torch.autocast.__init__ = initialize


def keep_shards_wide() -> None:
    """FSDP sizes its buffers by the types in its policy, so that is lifted and not each cast."""

    def lifted(initialize: Any, policy: Any, /, *args: Any, **kwargs: Any) -> None:
        initialize(policy, *map(widened, args), **{name: widened(value) for name, value in kwargs.items()})

    def follow(module: Any) -> None:
        for name in {"MixedPrecision", "MixedPrecisionPolicy"} & vars(module).keys():
            around(getattr(module, name), "__init__", lifted)

    after_import("torch.distributed.fsdp", follow)


def widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.float() if value.dtype in NARROW else value
    return torch.float32 if isinstance(value, torch.dtype) and value in NARROW else value


@functools.lru_cache(maxsize=None)
def _shares_memory(func: Any) -> bool:
    return not (schema := private.schema_of(func, None)) or any(argument.alias_info for argument in schema.arguments)


class Widening(OwnMode):
    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__
        # An empty shell for a file's bytes, a view and a write in place must keep their type.
        is_shell = name.startswith("new_empty") or (name.startswith("empty.") and args[0] == [0])
        is_cast = name.startswith("to.")  # which arrives whole under inference_mode
        if is_busy() or is_shell or (_shares_memory(func) and not is_cast):
            return func(*args, **kwargs)
        return mapped(func(*mapped(args, widened), **mapped(kwargs, widened)), widened)
