"""Follows DataParallel into its threads, where neither autocast's dtype nor the probe's state goes by itself."""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Callable

import torch

from ..inspection import settings
from ..inspection.tensors import is_plain, tensors_in
from ..process.trace import guarded
from ..recording.recorder import Recorder
from ..wrapping import around, calls
from . import precision

_MOST_VALUES = 2e7  # that a replica keeps of one watched call


class _Current(threading.local):
    replica: Replica | None = None


current = _Current()


class Replica:
    """Stands in for one. What its modules see is kept, to be recorded with the other replicas' as one batch."""

    def __init__(self, module: Any, source: Any, recorder: Recorder) -> None:
        self.seen: list[tuple[Any, bool, Any]] = []
        self._module, self._recorder = module, recorder
        self._is_watched = calls.inner
        self._sources = dict(zip(map(id, module.modules()), source.modules())) if calls.inner else {}
        self._device = next((parameter.device.type for parameter in source.parameters()), "cuda")
        is_autocast = settings.autocast_dtype(self._device) and hasattr(torch, "autocast")
        self._dtype = precision.autocast_dtype(recorder.orders.get("precision")) if is_autocast else None
        self._values = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        before = calls.inner, current.replica
        calls.inner, current.replica = self._is_watched, self
        try:
            # A script's own autocast is left as torch leaves it, and reported.
            with torch.autocast(self._device, self._dtype) if self._dtype else contextlib.nullcontext():
                if dtype := settings.autocast_dtype(self._device):
                    self._recorder.autocast.add(dtype)
                return self._module(*args, **kwargs)
        finally:
            calls.inner, current.replica = before

    @guarded
    def inner(self, module: Any, values: Any, is_output: bool) -> None:
        self._values += sum(tensor.numel() for _, tensor in tensors_in(values))
        if id(module) in self._sources and self._values <= _MOST_VALUES:
            copies = _combine([values], lambda tensors: tensors[0].detach().to("cpu", copy=True))
            self.seen.append((self._sources[id(module)], is_output, copies))


def follow(recorder_now: Callable[[], Recorder]) -> None:
    def parallel_apply(original: Callable[..., Any], parallel: Any, replicas: Any, inputs: Any, kwargs: Any) -> Any:
        if calls.inner is None:
            return original(parallel, replicas, inputs, kwargs)
        followed = [Replica(replica, parallel.module, recorder_now()) for replica in replicas]
        results = original(parallel, followed, inputs, kwargs)
        if calls.inner:
            _record(recorder_now(), followed, list(zip(inputs, kwargs)), parallel.dim)
        return results

    around(torch.nn.DataParallel, "parallel_apply", parallel_apply)


@guarded
def _record(recorder: Recorder, replicas: list[Replica], inputs: list[Any], dim: int) -> None:
    sizes = [next((tensor.shape[dim] for _, tensor in tensors_in(given)), 0) for given in inputs]
    for seen in zip(*(replica.seen for replica in replicas)):
        module, is_output, _ = seen[0]
        if any(call[0] is not module or call[1] != is_output for call in seen):
            return  # the replicas took different paths
        whole = _combine([call[2] for call in seen], lambda parts: _whole_batch(parts, sizes))
        recorder.closeup.inner(module, whole, is_output=is_output)


def _whole_batch(parts: list[Any], sizes: list[int]) -> Any:
    """None where it is unclear which dimension is the batch's."""
    first = parts[0]
    dims = [
        dim
        for dim in range(first.dim())
        if all(part.shape == (*first.shape[:dim], size, *first.shape[dim + 1 :]) for part, size in zip(parts, sizes))
    ]
    return torch.cat(parts, dims[0]) if len(dims) == 1 or (dims and first.dim() == 2) else None


def _combine(values: list[Any], join: Callable[[list[Any]], Any]) -> Any:
    """Goes through nested values of one form side by side. Whatever is no tensor becomes None."""
    first = values[0]
    if all(map(is_plain, values)):
        return join(values)
    if any(type(value) is not type(first) for value in values):
        return None
    if isinstance(first, (list, tuple)):
        return [_combine(list(items), join) for items in zip(*values)]
    if isinstance(first, dict):
        return {key: _combine([value.get(key) for value in values], join) for key in first}
    return None
