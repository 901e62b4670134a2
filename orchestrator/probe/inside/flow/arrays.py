"""What the flow needs of an array, whether it is torch's, NumPy's or JAX's."""

from __future__ import annotations

import ctypes
import math
import sys
import zlib
from typing import Any

from ..process.imports import is_a

_SAMPLED = 2**16
_NUDGE = 2  # units in the last place


def is_tensor(value: Any) -> bool:
    return is_a(value, "torch", "Tensor")


def is_tracer(value: Any) -> bool:
    return is_a(value, "jax.core", "Tracer")


def is_array(value: Any) -> bool:
    """NumPy's or JAX's, with real numbers that can be read."""
    if not hasattr(type(value), "__array_priority__") or is_tensor(value):
        return False
    if is_a(value, "numpy", "ndarray") or is_a(value, "numpy", "generic"):
        return value.size > 0 and (value.dtype.kind in "biuf" or is_float(value))
    is_jax = "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array) and not is_tracer(value)
    return is_jax and value.size > 0 and dtype_of(value).startswith(("bool", "int", "uint", "float", "bfloat"))


def dtype_of(array: Any) -> str:
    return str(array.dtype).rpartition(".")[2]


def is_float(array: Any) -> bool:
    return "float" in dtype_of(array)


def size_of(array: Any) -> int:
    return math.prod(array.shape)


def dense(array: Any) -> Any:
    """On the host, in order, and in float64, float32 or int64."""
    kind = "float64" if dtype_of(array) == "float64" else "float32" if is_float(array) else "int64"
    if is_tensor(array):
        return array.detach().cpu().to(getattr(sys.modules["torch"], kind)).resolve_neg().contiguous()
    return sys.modules["numpy"].asarray(array, dtype=kind, order="C")


def bytes_of(array: Any) -> bytes:
    array = dense(array)
    if is_tensor(array):
        return ctypes.string_at(array.data_ptr(), array.numel() * array.element_size())
    return bytes(array.tobytes())


def content_key(array: Any) -> tuple[int, int]:
    """By which an array is known when it is changed in place, or passes from one library to another."""
    size = size_of(array)
    return size, zlib.crc32(bytes_of(array.reshape(-1)[:: size // _SAMPLED | 1] if size > _SAMPLED else array))


def wide(array: Any) -> Any:
    if is_tensor(array):
        return (array.cpu() if array.device.type == "mps" else array).detach().double()
    return sys.modules["numpy"].asarray(array, dtype="float64")


def sums_of(array: Any) -> list[float]:
    """They stand for an array that is too large to keep, in any order of its values."""
    flat, sums = array.reshape(-1), [0.0, 0.0, 0.0]
    for start in range(0, size_of(array), 2**22):
        part = wide(flat[start : start + 2**22])
        sums = [old + float(new.sum()) for old, new in zip(sums, (part, abs(part), part * part))]
    return sums


def nudged(array: Any, turn: int) -> Any:
    """Moved by about as much as rounding moves it. Whole numbers stay, since they may be masks or places."""
    is_numpy = is_a(array, "numpy", "ndarray") or is_a(array, "numpy", "generic")
    library = sys.modules["torch" if is_tensor(array) else "numpy" if is_numpy else "jax.numpy"]
    moved = _times_waves(array, _NUDGE * float(library.finfo(array.dtype).eps), turn, size_of(array))
    return library.where(array == library.floor(array), array, moved)[()]


def scrambled(array: Any) -> Any:
    """Changed in all that a script may print of it. Arrays that were alike stay so, as its own checks may demand."""
    if not array.shape:
        return _times_waves(array, 0.4, 1, 1)
    last = array.shape[-1]
    return _times_waves(array[..., [last - 1, *range(last - 1)]], 0.4, 1, last)


def _times_waves(array: Any, height: float, phase: int, period: int) -> Any:
    library = sys.modules["torch" if is_tensor(array) else "numpy"]
    places = library.arange(period, dtype=library.float64)
    factors = 1 + height * library.sin(places * places + phase)
    factors = factors.reshape(tuple(array.shape) if period == size_of(array) else (period,))
    return array * (factors.to(array) if is_tensor(array) else factors.astype(array.dtype))
