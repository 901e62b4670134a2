"""Small summaries of tensors, from which the driver estimates the distance between two runs' tensors.

A sketch is a fixed random projection. It is linear, so the distance between two sketches estimates the distance
between the tensors; and each position has its own weights, so it sees a permutation. The weights come from a hash,
never from a generator: they are the same under every torch, and the script's random streams stay untouched.
Stored runs are compared with new ones, so a change to these weights, or to `marks.mark`, needs a new trace format.
"""

from __future__ import annotations

import base64
import ctypes
import functools
import hashlib
import math
import struct
import zlib
from typing import Any

import torch

from .bulk import is_large
from .settings import dtype_name

_SKETCH = 16
_ROW = 1021  # a prime, so that no usual shape lines up with it
_MIXES = 4
_CHUNK = _ROW * 512
_FAINT = 1e-4


@functools.lru_cache(maxsize=64)
def weights_for(name: str, rows: int, columns: int) -> Any:
    """Uniform, with mean 0 and variance 1."""
    raw = hashlib.shake_128(name.encode()).digest(rows * columns)
    table = torch.empty(rows, columns, dtype=torch.uint8, device="cpu")
    ctypes.memmove(table.data_ptr(), raw, len(raw))
    return (table.double() - 127.5) / 73.9


def flat(tensor: Any) -> Any:
    tensor = tensor.detach()
    if type(tensor) is not torch.Tensor:
        tensor = tensor.as_subclass(torch.Tensor)
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.clone())
    return tensor.reshape(-1)


def folded(tensors: list[Any]) -> Any:
    """Many tensors as one short one. It is linear in each of them, and their order and names don't matter."""
    width, device = _ROW * _MIXES, tensors[0].device
    total = torch.zeros(width, dtype=torch.float32 if device.type == "mps" else torch.float64, device=device)
    for values in map(flat, tensors):
        whole = values.numel() // width * width
        if whole:
            total += (
                values[:whole]
                .reshape(-1, width)
                .sum(0, dtype=torch.promote_types(values.dtype, torch.float32))
                .to(device)
            )
        total[: values.numel() - whole] += values[whole:].to(device)
    return total


def size_of(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def memory_of(tensor: Any) -> Any:
    """The bytes of a contiguous tensor on the CPU, not copied, and so valid only while it lives."""
    size = size_of(tensor)
    return memoryview((ctypes.c_char * size).from_address(tensor.data_ptr()) if size else bytearray()).cast("B")


def _crc(chunk: Any, so_far: int) -> int:
    if not chunk.data_ptr():  # zeros that torch never stored
        chunk = torch.zeros_like(chunk)
    return zlib.crc32(memory_of(chunk), so_far)


def _chunks(whole: Any) -> Any:
    return (whole[start : start + _CHUNK].cpu().contiguous() for start in range(0, whole.numel(), _CHUNK))


def checksum(tensor: Any) -> int:
    return functools.reduce(lambda so_far, chunk: _crc(chunk, so_far), _chunks(flat(tensor)), 0)


def fingerprint(tensor: Any, count_faint: bool = False, may_leave: bool = True) -> dict[str, Any]:
    """Statistics are of the finite values. `faint` is the share of values that are next to zero, beside the rest."""
    whole = flat(tensor)
    crc = nans = infinities = 0
    low, high, total, squares = math.inf, -math.inf, 0.0, 0.0
    sketch = [0.0] * _SKETCH
    for index, chunk in enumerate(_chunks(whole)):
        crc = _crc(chunk, crc)
        padded = _padded(chunk, index)
        values = finite = padded[: len(chunk)]
        square = values.dot(values).item()
        if not math.isfinite(square):
            is_finite = torch.isfinite(values)
            finite, count = values[is_finite], int(torch.isnan(values).sum())
            nans, infinities = nans + count, infinities + values.numel() - finite.numel() - count
            values.masked_fill_(~is_finite, 0)
            square = finite.dot(finite).item()
        if finite.numel():
            least, most = _extremes(chunk if finite is values and chunk.dtype is torch.float32 else finite)
            low, high = min(low, least.item()), max(high, most.item())
        total, squares = total + finite.sum().item(), squares + square
        sketch = [old + new for old, new in zip(sketch, _project(padded, index).tolist())]
    found = {"dtype": dtype_name(tensor.dtype), "shape": list(tensor.shape), "crc": crc, "norm": math.sqrt(squares)}
    found["sketch"] = base64.b64encode(struct.pack(f"<{_SKETCH}d", *sketch)).decode()
    if low <= high:
        found.update(min=low, max=high, mean=total / (whole.numel() - nans - infinities))
    if may_leave and is_large(torch, whole, low, high, squares):
        found["large"] = True
    if nans or infinities:
        found.update(nans=nans, infinities=infinities)
    if count_faint and squares:
        found["faint"] = _faint_share(whole, _FAINT * math.sqrt(squares / whole.numel()))
    return found


def _is_short(values: Any, index: int) -> bool:
    return index == 0 and len(values) <= _ROW * _MIXES


def _padded(chunk: Any, index: int) -> Any:
    """A copy in float64, with zeros up to a whole row unless it is short."""
    count = len(chunk)
    padded = chunk.new_empty(count if _is_short(chunk, index) else count + -count % _ROW, dtype=torch.float64)
    padded[:count], padded[count:] = chunk, 0
    return padded


def _extremes(values: Any) -> Any:
    return torch.aminmax(values) if hasattr(torch, "aminmax") else (values.min(), values.max())


def _project(values: Any, index: int) -> Any:
    """Scaled so that the result's norm estimates the norm of `values`."""
    columns = weights_for("columns", _ROW * _MIXES, _SKETCH)
    if _is_short(values, index):
        return values @ columns[: len(values)] / math.sqrt(_SKETCH)
    rows = values.view(-1, _ROW)
    mixed = weights_for(f"rows {index}", _CHUNK // _ROW, _MIXES)[: len(rows)].t() @ rows
    return mixed.view(-1) @ columns / math.sqrt(_SKETCH * _MIXES)


def _faint_share(whole: Any, limit: float) -> float:
    sample = whole[:: whole.numel() // _CHUNK | 1].abs()
    nonzero = int((sample > 0).sum())
    return int(((sample > 0) & (sample < limit)).sum()) / max(nonzero, 1)
