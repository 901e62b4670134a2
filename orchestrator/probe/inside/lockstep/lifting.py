"""Runs a script that computes in bf16, fp16 or TF32 in float32, where rounding is too small to hide a fault."""

from __future__ import annotations

import functools
from typing import Any, Iterable

import torch

from .activity import is_busy

NARROW = (torch.float16, torch.bfloat16)
_has_started = False


def start() -> None:
    global _has_started
    if _has_started:
        return  # in a forked child
    _has_started = True
    if hasattr(torch, "autocast"):
        _turn_autocast_off()
    if tuple(map(int, torch.__version__.split(".")[:2])) >= (1, 13):
        _widening_mode().start()


def lift_state(tensors: Iterable[Any]) -> None:
    """Before each call of a model. Weights that were read from a file have passed through no operator."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    for tensor in tensors:
        if tensor is not None and tensor.dtype in NARROW:
            tensor.data = tensor.data.float()


def _turn_autocast_off() -> None:
    original = torch.autocast.__init__

    @functools.wraps(original)
    def initialize(context: Any, device_type: str, dtype: Any = None, enabled: bool = True, *args: Any, **kwargs: Any):  # type: ignore[no-untyped-def]
        original(context, device_type, dtype, False, *args, **kwargs)

    torch.autocast.__init__ = initialize


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.float() if value.dtype in NARROW else value
    return torch.float32 if isinstance(value, torch.dtype) and value in NARROW else value


def _widening_mode() -> Any:
    from ..operators.modes import OwnMode, mapped

    @functools.lru_cache(maxsize=None)
    def shares_memory(func: Any) -> bool:
        return not hasattr(func, "_schema") or any(argument.alias_info for argument in func._schema.arguments)

    class Widening(OwnMode):
        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            # A view, a write in place and an empty shell for a file's bytes must keep their type.
            if (
                is_busy()
                or func.__name__.startswith("new_empty")
                or (func.__name__.startswith("empty.") and args[0] == [0])
            ):
                return func(*args, **kwargs)
            if shares_memory(func):
                is_cast = func.__name__.startswith("to.")  # which arrives whole under inference_mode
                return func(*mapped(args, _widened), **mapped(kwargs, _widened)) if is_cast else func(*args, **kwargs)
            return mapped(func(*mapped(args, _widened), **mapped(kwargs, _widened)), _widened)

    return Widening()
