"""Runs an fp32 script in bf16 or fp16, as a careful user would."""

from __future__ import annotations

import copy
import dataclasses
import functools
from types import SimpleNamespace
from typing import Any, Callable

import torch

from .. import private
from ..inspection.tensors import Graph

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_FIRST_SCALE = 2.0**10  # below GradScaler's, which spends its first steps overflowing
_LARGEST_SCALE = 2.0**16
_PASSES_TO_GROW = 200


def autocast_dtype(precision: str | None) -> Any:
    return _DTYPES.get(precision or "")


def call_autocast(call: Callable[[], Any], module: Any, dtype: Any) -> Any:
    """Autocasts one forward call, and widens its results for the script's loss, metrics and `.numpy()`."""
    parameter = next(module.parameters(), None)
    if parameter is None or parameter.dtype != torch.float32 or parameter.device.type == "meta":
        return call()
    context = torch.autocast(parameter.device.type, dtype) if hasattr(torch, "autocast") else torch.cuda.amp.autocast()
    with context:
        result = call()
    return _widen(result, dtype)


def _widen(value: Any, dtype: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.float() if value.dtype == dtype else value
    if isinstance(value, (list, tuple)):
        items = [_widen(item, dtype) for item in value]
        if all(new is old for new, old in zip(items, value)):
            return value
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if isinstance(value, dict):
        changed = {key: new for key, old in value.items() if (new := _widen(old, dtype)) is not old}
        value = copy.copy(value) if changed else value
        for key, item in changed.items():
            value[key] = item
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, _widen(getattr(value, field.name, None), dtype))
    elif isinstance(value, (torch.distributions.Distribution, SimpleNamespace)):
        value = copy.copy(value)
        vars(value).update(_widen(vars(value), dtype))
    return value


def let_numpy_read_bf16() -> None:
    """NumPy has no bfloat16, and a script may log what its model stored on the way, such as attention weights."""
    original = torch.Tensor.numpy

    @functools.wraps(original)
    def numpy(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        return original(tensor.float() if tensor.dtype == torch.bfloat16 else tensor, *args, **kwargs)

    torch.Tensor.numpy = numpy


class LossScaler:
    """Scales each backward pass and unscales at once, so the script's clipping and logging see true gradients."""

    def __init__(self) -> None:
        self.overflowed = False  # since the last step, which should then change nothing
        self._scale = _FIRST_SCALE
        self._good_passes = 0

    def backward(self, run: Callable[[list[Any]], None], losses: list[Any], known: list[Any]) -> None:
        # A checkpointed part hides its parameters from the graph, so the caller adds those that it knows.
        leaves = list({id(leaf): leaf for leaf in [*Graph(losses).leaves, *known]}.values())
        _multiply_gradients(leaves, self._scale)
        run([loss.float() * self._scale for loss in losses])
        gradients = _multiply_gradients(leaves, 1 / self._scale)
        if self._scale > 1 and not _all_finite(gradients) and _all_finite(losses):
            self.overflowed, self._scale, self._good_passes = True, max(self._scale / 8, 1), 0
            for gradient in gradients:
                gradient.detach().zero_()
            return
        self._good_passes += 1
        if self._good_passes % _PASSES_TO_GROW == 0:
            self._scale = min(self._scale * 2, _LARGEST_SCALE)


def _multiply_gradients(leaves: list[Any], factor: float) -> list[Any]:
    gradients = [leaf.grad for leaf in leaves if leaf.grad is not None]
    with torch.no_grad():
        for gradient in gradients:
            gradient.mul_(factor)
    return gradients


def _all_finite(tensors: list[Any]) -> bool:
    sums = [(private.sparse_values(item) if item.is_sparse else item).detach().sum().float() for item in tensors]
    return not sums or bool(torch.isfinite(torch.stack([total.to(sums[0].device) for total in sums])).all())
