"""Follows each block of memory: which operator wrote it, and what it would hold had all been computed in float64."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from .. import private
from ..inspection.tensors import is_plain
from .modes import NARROW, is_float, mapped, name_of, named_arguments, tensors_of
from .twins import ALWAYS_FLOAT32, by_formula

MOST_VALUES = 2**25  # in float64 at one time: 256 MiB
# The sign of a ReLU's input, and the like, is taken from the real run, as its comparisons and indices are.
_NON_SMOOTH = ("threshold_backward", "hardtanh_backward", "leaky_relu_backward")


class Block:
    def __init__(self, storage: Any, tensor: Any) -> None:
        self.alive = StorageWeakRef(storage)  # which also keeps its address from being used again
        self.bytes = storage.nbytes()
        self.dtype, self.size = tensor.dtype, self.bytes // tensor.element_size()
        self.writer: int | None = None
        self.shadow: Any = None
        self.views: dict[Any, tuple[int | None, int]] = {}  # the operator that gave each, and its fingerprint


class Shadows:
    """A view's shadow is the same view of its block's shadow, so aliases and writes in place need no rules."""

    def __init__(self) -> None:
        self.exhausted = False
        self._blocks: dict[int, Block] = {}
        self._values = 0

    def block(self, tensor: Any) -> Block:
        storage = _storage_of(tensor)
        found = self._blocks.get(private.identity_of(storage))
        if found is None or found.bytes != storage.nbytes():
            found = self._blocks[private.identity_of(storage)] = Block(storage, tensor)
        return found

    def forget(self, tensor: Any) -> None:
        self._blocks.pop(private.identity_of(_storage_of(tensor)), None)

    def drop_shadows(self) -> None:
        for block in self._blocks.values():
            block.shadow = None
        self._values = 0

    def of(self, tensor: Any) -> Any:
        """None where it has none: it then counts as exact."""
        block = self.block(tensor) if is_float(tensor) and is_dense(tensor) else None
        if block is None or block.shadow is None or block.dtype != tensor.dtype:
            return None
        return block.shadow.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def keep(self, tensor: Any, exact: Any) -> None:
        block = self.block(tensor)
        if block.shadow is None and block.dtype == tensor.dtype and self._has_room(block.size):
            block.shadow = widened(tensor.as_strided((block.size,), (1,), 0))
        if (shadow := self.of(tensor)) is not None:
            shadow.copy_(exact)

    def _has_room(self, size: int) -> bool:
        if self._values + size > MOST_VALUES:
            self._blocks = {key: block for key, block in self._blocks.items() if not block.alive.expired()}
            self._values = sum(block.size for block in self._blocks.values() if block.shadow is not None)
        self.exhausted = self.exhausted or self._values + size > MOST_VALUES
        self._values += size
        return not self.exhausted

    def exact(self, tensor: Any) -> Any:
        shadow = self.of(tensor)
        return widened(tensor) if shadow is None else shadow.clone()


def is_dense(tensor: Any) -> bool:
    return is_plain(tensor) and tensor.layout == torch.strided and not tensor.is_quantized


def widened(tensor: Any) -> Any:
    """Always a copy. MPS has no float64."""
    tensor = tensor.detach().cpu() if tensor.device.type == "mps" else tensor.detach()
    return tensor.to(torch.float64, copy=True) if tensor.is_floating_point() else tensor.clone()


def in_float64(func: Any, args: Any, kwargs: Any, widen: Callable[[Any], Any]) -> list[Any] | None:
    """The operator's results on copies of its arguments. With no float64 kernel, float32 may stand in."""
    if name_of(func) in _NON_SMOOTH:
        args = (args[0], *mapped(args[1:], lambda item: widened(item) if is_float(item) else item))
    is_narrow = any(tensor.dtype in NARROW for tensor in tensors_of((args, kwargs)))
    for dtype in (torch.float64, torch.float32)[: 1 + is_narrow]:
        try:
            wide_args, wide_kwargs = mapped((args, kwargs), lambda item, dtype=dtype: _as(item, dtype, widen))  # type: ignore[misc]
            wide_args, wide_kwargs = _with_counters_narrow(func, wide_args, wide_kwargs)
            try:
                return results_of(func, wide_args, wide_kwargs, func(*wide_args, **wide_kwargs))
            except RuntimeError:
                if found := by_formula(func, wide_args, wide_kwargs):
                    return found
        except (RuntimeError, TypeError):
            continue
    return None


def _with_counters_narrow(func: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    if "fused" not in name_of(func):
        return args, kwargs
    given = named_arguments(func, args, kwargs)
    for name in given.keys() & ALWAYS_FLOAT32:
        given[name] = mapped(given[name], lambda item: item.float() if is_float(item) else item)
    return tuple(given.values())[: len(args)], {name: given[name] for name in kwargs}


def results_of(func: Any, args: Any, kwargs: Any, result: Any) -> list[Any]:
    """Operators on lists, as optimizers use, write to their first argument and return nothing."""
    return tensors_of(args[0] if result is None and args and name_of(func).endswith("_") else result)


def _as(item: Any, dtype: Any, widen: Callable[[Any], Any]) -> Any:
    if isinstance(item, torch.Tensor):
        return widen(item).to(dtype) if item.is_floating_point() else widened(item)
    return dtype if isinstance(item, torch.dtype) and item.is_floating_point else item


def _storage_of(tensor: Any) -> Any:
    return tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else private.old_storage(tensor)
