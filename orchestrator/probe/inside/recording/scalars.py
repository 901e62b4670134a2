"""The few numbers of every step. Those on a GPU stay there until a block is written, so a step never waits."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import os
import resource
import sys
import time
from itertools import chain
from typing import Any, Callable, Iterator

import torch

from .. import private
from ..inspection import shards
from ..inspection.bulk import LEAST
from ..inspection.tensors import is_plain
from .models import Tracked

BLOCK = 100
_SECONDS_BETWEEN_BLOCKS = 2.0
_SECONDS_BETWEEN_MEMORY_READINGS = (0.005, 0.05)  # in the first two blocks, and later
_PAGE = os.sysconf("SC_PAGE_SIZE")
_LARGE = 16384
_MANY = 8
_PIECE = 2**18  # values of a half-precision gradient that are widened at a time
_CURVES = ("loss", "grad_norm", "grad_norm_share", "lr", "step_time", "host_memory", "device_memory")
_READY = {float, int, type(None)}
_FULL_WIDTH = (torch.float32, torch.float64)
_flatten: Any = getattr(private, "flatten", None)
_foreach: Any = getattr(private, "each_norm", None)


on_host: Callable[[Any], bool] = (
    operator.attrgetter("is_cpu") if hasattr(torch.Tensor, "is_cpu") else lambda tensor: tensor.device.type == "cpu"
)


def number(value: Any) -> Any:
    """A float where reading costs no wait, else a copy on the device."""
    if type(value) is float or not isinstance(value, torch.Tensor):
        return float(value)
    return float(value.item()) if on_host(value) else _widened(value.detach()).reshape(())


def _widened(tensor: Any) -> Any:
    return tensor.to(torch.float32 if tensor.device.type == "mps" else torch.float64, copy=True)


def plus(total: Any, value: Any) -> Any:
    if total is None:
        return value
    if isinstance(total, torch.Tensor) and isinstance(value, torch.Tensor) and total.device != value.device:
        value = value.to(total.device, non_blocking=True)
    return total + value


class Norms:
    """The gradient norm of each of some parameters."""

    def __init__(
        self, parameters: list[Any], tracked: list[Tracked | None], scale: Any = None, gradients: Any = None
    ) -> None:
        self.scale = None if scale is None else number(scale)
        self.is_share = shards.any_sharded(parameters)  # then the ranks' squares add up to the whole's
        groups: dict[tuple[Any, float], tuple[list[Tracked | None], list[Any]]] = {}
        for parameter, entry, gradient in zip(parameters, tracked, gradients or [item.grad for item in parameters]):
            if entry is not None and parameter.requires_grad:
                entry.offered += 1
            if gradient is None:
                continue
            weight = 1.0
            if self.is_share:
                gradient, weight = shards.local_share(parameter, gradient)
            if type(gradient) is not torch.Tensor and not is_plain(gradient):
                if entry is not None:
                    entry.offered = 0  # unknown, not absent
                if self.is_share:
                    self.is_share, groups = False, {}
                    break
                continue
            if gradient.is_sparse:
                gradient = private.sparse_values(gradient.coalesce())
            place = None if on_host(gradient) else (gradient.device, gradient.dtype)
            entries, members = groups.setdefault((place, weight), ([], []))
            entries.append(entry)
            members.append(gradient)
        self._weights = [weight for _, weight in groups]
        self.parts = [
            (entries, _host_norms(members) if place is None else _widened(torch.stack(_each_norm(members)).detach()))
            for (place, _), (entries, members) in groups.items()
        ]

    def are_all_healthy(self, count: int) -> bool:
        """Whether all `count` parameters are on the host and have shown that they get gradients."""
        if len(self.parts) != 1 or not isinstance(self.parts[0][1], list) or len(self.parts[0][1]) != count:
            return False
        return all(norm > 0 and entry and entry.offered >= 3 for entry, norm in zip(*self.parts[0]))

    def squared(self, read: dict[int, Any]) -> float | None:
        total = 0.0
        for (entries, norms), weight in zip(self.parts, self._weights):
            for entry, norm in zip(entries, read.get(id(norms), norms)):
                total += norm * norm * weight
                if entry is not None:
                    entry.had_gradient = True
                    if not norm <= entry.largest_gradient:  # NaN is a gradient too
                        entry.largest_gradient = norm if norm < math.inf else max(entry.largest_gradient, 1e-30)
        scale = _value(self.scale, read) or 1.0
        return total / scale**2 if self.parts or self.is_share else None


class TotalNorm:
    """The quick way, for parameters whose own norms are no longer needed: the small gradients are joined first."""

    def __init__(self, parameters: list[Any]) -> None:
        self._small = [index for index, item in enumerate(parameters) if item.numel() <= _LARGE]
        self._large = [index for index, item in enumerate(parameters) if item.numel() > _LARGE]

    @staticmethod
    def suits(parameters: list[Any]) -> bool:
        return all(item.dtype == torch.float32 and not item.grad.is_sparse for item in parameters)

    def of(self, parameters: list[Any]) -> float | None:
        """None if a gradient is missing or out of the ordinary."""
        squared = 0.0
        try:
            for index in self._large:
                values = parameters[index].grad.ravel()
                squared += values.dot(values).item()
            if self._small:
                values = _flatten([parameters[index].grad for index in self._small])
                squared += values.dot(values).item()
        except (AttributeError, TypeError, RuntimeError):
            return None
        return math.sqrt(squared) if squared < math.inf else None


def _host_norms(gradients: list[Any]) -> list[float]:
    """A dot product is quickest, but for many small tensors, which one call can take together."""
    small = [gradient for gradient in gradients if gradient.numel() < _LARGE] if len(gradients) > _MANY else []
    if len(small) <= _MANY:
        return list(map(_norm, gradients))
    norms = iter(_each_norm(list(map(_full_width, small))))
    return [next(norms).item() if gradient.numel() < _LARGE else _norm(gradient) for gradient in gradients]


def _each_norm(gradients: list[Any]) -> Any:
    """Of full-width gradients, or of gradients of one dtype on one device. It neither waits nor copies a whole one."""
    first = gradients[0]
    if first.is_cuda and first.dtype in (torch.float16, torch.bfloat16):
        # CUDA's kernels widen each value as they read it. Before torch 2.4, that takes a call a tensor.
        with contextlib.suppress(AttributeError, TypeError):
            return _foreach(gradients, 2, dtype=torch.float32)
        return [gradient.norm(dtype=torch.float32) for gradient in gradients]
    if first.dtype not in _FULL_WIDTH:
        return [torch.stack([piece.norm() for piece in _pieces(item, 16 * _PIECE)]).norm() for item in gradients]
    if _foreach and first.device.type != "mps":
        return _foreach(gradients)
    return [gradient.norm() for gradient in gradients]


def _full_width(gradient: Any) -> Any:
    if gradient.dtype in _FULL_WIDTH:
        return gradient
    return (gradient.abs() if gradient.is_complex() else gradient).float()


def _pieces(gradient: Any, size: int) -> Iterator[Any]:
    return map(_full_width, gradient.ravel().split(size))


def _square(values: Any) -> float:
    return float(values.dot(values).item())


def _norm(gradient: Any) -> float:
    squared = (
        _square(gradient.ravel()) if gradient.dtype in _FULL_WIDTH else sum(map(_square, _pieces(gradient, _PIECE)))
    )
    if squared == math.inf:
        squared = sum(_square(piece.double()) for piece in _pieces(gradient, _PIECE))
    return math.sqrt(squared)


def norms_in(cell: Any) -> list[Norms | float]:
    """A gradient's cell holds a norm, or where several optimizers share it, a list of them."""
    return cell if type(cell) is list else [cell]


def _squared(norms: Norms | float, read: dict[int, Any]) -> float | None:
    return norms.squared(read) if isinstance(norms, Norms) else norms * norms


def _is_share(cell: Any) -> bool:
    return any(isinstance(norms, Norms) and norms.is_share for norms in norms_in(cell))


def _value(value: Any, read: dict[int, Any]) -> Any:
    return read[id(value)][0] if isinstance(value, torch.Tensor) else value


class Blocks:
    """Rows that wait to be written. The newest stays open, for a second optimizer or an evaluation to add to."""

    def __init__(self, first: int) -> None:
        self.first = first
        self.rows: list[dict[str, Any]] = []
        self.waits = False  # whether reading means waiting for a device
        self.scaled = False  # under loss scaling, an overflow is routine and the step is skipped
        self._written_at = self._memory_at = 0.0

    def add(self, row: dict[str, Any], now: float) -> bool:
        """Says whether a block is now due."""
        if now - self._memory_at >= _SECONDS_BETWEEN_MEMORY_READINGS[self.first > 2 * BLOCK]:
            self._memory_at = now
            row["host_memory"] = _host_memory()
            if self.waits and (peak := _device_memory()):
                row["device_memory"] = peak
        self.rows.append(row)
        count = len(self.rows)
        if count > BLOCK or (count > 1 and self.first < 2):
            return True
        return now - self._written_at >= _SECONDS_BETWEEN_BLOCKS and count > 1 and not self.waits

    def take(self, everything: bool = False) -> list[dict[str, Any]]:
        """The lines for the finished rows."""
        count = len(self.rows) - (not everything)
        rows, self.rows = self.rows[:count], self.rows[count:]
        first, self.first, self._written_at = self.first, self.first + count, time.perf_counter()
        read = _read_devices(rows) if self.waits else {}
        columns = {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain.from_iterable(rows))}
        few = {  # the rows whose mark is of so few values that a recording must withhold it
            name: small
            for name in ("inputs", "evaluation")
            if (small := [row for row, size in enumerate(columns.pop(f"{name}_size", ())) if size and size < LEAST])
        }
        for name, column in list(columns.items()):
            if not _READY.issuperset(map(type, column)):
                columns[name] = [self._cell(value, read) for value in column]
                if name == "grad_norm" and any(map(_is_share, column)):
                    columns["grad_norm_share"] = columns.pop(name)
        curves = {name: column for name, column in columns.items() if name in _CURVES or name.startswith("loss_")}
        marks = {name: column for name, column in columns.items() if name not in curves}
        lines = [
            {"type": "steps", "first": first, "values": curves},
            {"type": "marks", "first": first, "values": marks, **({"few": few} if few else {})},
        ]
        return [line for line in lines if line["values"]]

    def _cell(self, value: Any, read: dict[int, Any]) -> Any:
        if not isinstance(value, (list, Norms)):
            return _value(value, read)
        squares = [square for square in (_squared(norms, read) for norms in norms_in(value)) if square is not None]
        norm = math.sqrt(sum(squares))
        return norm if squares and (math.isfinite(norm) or not self.scaled) else None


def _host_memory() -> int:
    descriptor = _statm(os.getpid())
    if descriptor is None:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return int(os.pread(descriptor, 128, 0).split()[1]) * _PAGE


@functools.lru_cache(maxsize=None)
def _statm(process: int) -> int | None:
    """Kept open, since opening it costs as much as reading it."""
    return os.open("/proc/self/statm", os.O_RDONLY) if os.path.exists("/proc/self/statm") else None


def _device_memory() -> int:
    if torch.cuda.is_initialized():
        return int(torch.cuda.max_memory_allocated())
    on_mps = sys.platform == "darwin" and hasattr(torch, "mps") and torch.backends.mps.is_available()
    return int(torch.mps.current_allocated_memory()) if on_mps else 0


def _read_devices(rows: list[dict[str, Any]]) -> dict[int, Any]:
    """Every pending tensor's values by its id, with one transfer for each device."""
    pending: dict[Any, list[Any]] = {}
    for value in (value for row in rows for value in row.values()):
        items = [value]
        if isinstance(value, (list, Norms)):
            value = [norms for norms in norms_in(value) if isinstance(norms, Norms)]
            items = [item for norms in value for item in (norms.scale, *(part for _, part in norms.parts))]
        for item in items:
            if isinstance(item, torch.Tensor):
                pending.setdefault(item.device, []).append(item)
    read = {}
    for tensors in pending.values():
        values = iter(torch.cat([tensor.reshape(-1) for tensor in tensors]).tolist())
        for tensor in tensors:
            read[id(tensor)] = [next(values) for _ in range(tensor.numel())]
    return read
