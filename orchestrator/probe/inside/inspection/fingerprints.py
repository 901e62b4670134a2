"""Small summaries of tensors, from which the driver estimates the distance between two runs' tensors.

A sketch is a fixed random projection. It is linear, so the distance between two sketches estimates the distance
between the tensors; and each position has its own weights, so it sees a permutation. The weights come from a hash,
never from a generator: they are the same under every torch, and the script's generators stay untouched.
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
from typing import Any, Iterator

import torch

from .bulk import is_large
from .parts import Part, local_of
from .settings import dtype_name, torch_release

_SKETCH = 16
_ROW = 1021  # a prime, so that no usual shape lines up with it
_MIXES = 4
_ROWS = 512
_CHUNK = _ROW * _ROWS
_LONG = 2**16  # values, beyond which a tensor is summed up on its device
_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_IS_OLD = torch_release() < (2, 2)  # then a CPU has few kernels for half precision
_NEAR_ZERO = 1e-4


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


def _spans(value: Any, most: int) -> Iterator[tuple[int, Any]]:
    """The flattened tensor in pieces, each with its start."""
    for start, values in value.spans(most) if isinstance(value, Part) else [(0, flat(value))]:
        for offset in range(0, len(values), most):
            yield start + offset, values if len(values) <= most else values[offset : offset + most]


def folded(tensors: list[Any]) -> Any:
    """Many tensors as one short one. It is linear in each of them, and their order and names don't matter."""
    width, device = _ROW * _MIXES, tensors[0].device
    total = torch.zeros(width, dtype=torch.float32 if device.type == "mps" else torch.float64, device=device)
    alike: dict[Any, list[Any]] = {}  # a deep model has hundreds of small ones, and a call for each would add up
    for tensor in tensors:
        is_small = not isinstance(tensor, Part) and tensor.numel() <= _LONG and tensor.layout == torch.strided
        alike.setdefault(is_small and (tensor.shape, tensor.dtype, tensor.device), []).append(tensor)
    rest = alike.pop(False, [])
    with torch.no_grad():
        rest += [
            torch.stack(own).sum(0, dtype=torch.promote_types(own[0].dtype, torch.float32)) for own in alike.values()
        ]
    for start, values in (span for tensor in rest for span in _spans(tensor, _at_a_time(tensor))):
        if head := min(-start % width, len(values)):
            total[start % width :][:head] += values[:head].to(device)
            values = values[head:]
        whole = len(values) // width * width
        if whole:
            rows = values[:whole].reshape(-1, width)
            total += rows.to(torch.promote_types(rows.dtype, torch.float32)).sum(0).to(device)
        total[: len(values) - whole] += values[whole:].to(device)
    return total


def _at_a_time(tensor: Any) -> int:
    """A CPU is quickest within its cache, and a GPU with few calls."""
    return _CHUNK * (32 if tensor.device.type == "cuda" else 1)


def size_of(tensor: Any) -> int:
    tensor = local_of(tensor)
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
    return functools.reduce(lambda so_far, chunk: _crc(chunk, so_far), _chunks(flat(local_of(tensor))), 0)


def fingerprint(tensor: Any, count_near_zero: bool = False, may_leave: bool = True) -> dict[str, Any]:
    """Statistics are of the finite values. `faint` is the share of values that are near zero, beside the rest.

    A part has the whole's shape, and its sketch, its mean and its squared norm add up to the whole's over the parts.
    A negative `crc` is that of the sums, which spares a long tensor the way to the host.
    """
    whole = flat(local_of(tensor))
    size = tensor.numel() if isinstance(tensor, Part) else whole.numel()
    by_sums = len(whole) > _LONG and whole.dtype in _FLOATS and (whole.is_cuda or not may_leave)
    if not isinstance(tensor, Part) and len(whole) <= _LONG:
        whole = whole.cpu()
    source = tensor if isinstance(tensor, Part) else whole
    squares, total, *sketch = _sums(source, size, only_finite=False)
    finite, nans = whole, 0
    if not math.isfinite(squares):
        finite, nans = whole[whole.isfinite()], int(whole.isnan().sum())
        squares, total, *sketch = _sums(source, size, only_finite=True)
    packed, infinities = struct.pack(f"<{_SKETCH}d", *sketch), len(whole) - len(finite) - nans
    crc = -1 - zlib.crc32(packed, len(finite) % 2**32) if by_sums else checksum(whole)
    found = {"dtype": dtype_name(tensor.dtype), "shape": list(tensor.shape), "crc": crc, "norm": math.sqrt(squares)}
    found["sketch"] = base64.b64encode(packed).decode()
    low, high = _extremes(finite)
    if low <= high:
        found.update(min=low, max=high, mean=total / (size - nans - infinities))
    if may_leave and is_large(torch, whole, low, high, squares):
        found["large"] = True
    if nans or infinities:
        found.update(nans=nans, infinities=infinities)
    if count_near_zero and squares:
        found["faint"] = _near_zero_share(whole, _NEAR_ZERO * math.sqrt(squares / whole.numel()))
    return found


def unpacked(sketch: str) -> tuple[float, ...]:
    return struct.unpack(f"<{_SKETCH}d", base64.b64decode(sketch))


def _sums(value: Any, size: int, only_finite: bool) -> list[float]:
    """Of the squares, of the values, and then the sketch, whose norm estimates the tensor's. MPS has no float64."""
    device = value.device if value.device.type == "cuda" else torch.device("cpu")
    columns, is_short = _weights_on(device, "columns", _ROW * _MIXES, _SKETCH), size <= _ROW * _MIXES
    room = min(_at_a_time(value), size) + 2 * _ROW * (not is_short)
    space, sums = torch.empty(room, dtype=torch.float64, device=device), []
    for start, values in _spans(value, _at_a_time(value)):
        head = 0 if is_short else start % _ROW
        end = head + len(values)
        padded = space[: end if is_short else end + -end % _ROW]
        padded[head:end] = values.to(device)
        if len(padded) > len(values):
            padded[:head], padded[end:] = 0, 0
        if only_finite:
            padded.masked_fill_(~padded.isfinite(), 0)
        if is_short:
            sketch = padded @ columns[start : start + end] / math.sqrt(_SKETCH)
        else:
            rows = padded.view(-1, _ROW)
            mixed = _row_weights(device, start // _ROW, len(rows)).t() @ rows
            sketch = mixed.view(-1) @ columns / math.sqrt(_SKETCH * _MIXES)
        sums.append(torch.cat([padded.dot(padded).view(1), padded.sum().view(1), sketch]))
    return list(functools.reduce(torch.add, sums).tolist()) if sums else [0.0] * (2 + _SKETCH)


@functools.lru_cache(maxsize=1024)
def _weights_on(device: Any, name: str, rows: int, columns: int) -> Any:
    return weights_for(name, rows, columns).to(device)


def _row_weights(device: Any, first: int, count: int) -> Any:
    numbers = range(first // _ROWS, (first + count - 1) // _ROWS + 1)
    tables = [_weights_on(device, f"rows {number}", _ROWS, _MIXES) for number in numbers]
    return (tables[0] if len(tables) == 1 else torch.cat(tables))[first % _ROWS :][:count]


def _extremes(values: Any) -> tuple[float, float]:
    if not len(values):
        return math.inf, -math.inf
    if values.dtype not in _FLOATS[: 1 if _IS_OLD else None] or values.device.type == "mps":
        values = values.cpu().double()
    low, high = (values.min(), values.max()) if _IS_OLD else torch.aminmax(values)
    return low.item(), high.item()


def _near_zero_share(whole: Any, limit: float) -> float:
    sample = whole[:: whole.numel() // _CHUNK | 1].abs()
    nonzero = int((sample > 0).sum())
    return int(((sample > 0) & (sample < limit)).sum()) / max(nonzero, 1)
