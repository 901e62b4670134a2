"""Marks: single numbers that stand for a tensor at every step, and cost next to nothing."""

from __future__ import annotations

import ctypes
import functools
import math
import struct
import sys
from itertools import chain
from operator import mul
from typing import Any

import torch

from ..inspection.fingerprints import flat, weights_for
from .models import Tracked
from .scalars import number, on_host

INPUT_SAMPLES, OUTPUT_SAMPLES = 96, 4096
_MARKED_WEIGHTS, _WEIGHT_SAMPLES = 8, 6
_CODES = {torch.float32: "f", torch.int64: "q"}
# On a CPU, a few values are read sooner from memory, by their address, than through torch.
_MEMORY = memoryview((ctypes.c_char * sys.maxsize).from_address(0)).cast("B")


def mark(tensor: Any, samples: int) -> Any:
    """One order-sensitive number from an even sample of the tensor, as `number` gives it."""
    count = tensor.numel()
    read, factors = _reader(tensor.dtype, count, samples)
    if read and on_host(tensor) and tensor.is_contiguous() and (address := tensor.data_ptr()):
        return sum(map(mul, factors, read(_MEMORY, address)), 0.0)
    # Infinities count as zero: in an output they are usually a mask.
    sample = flat(tensor)[:: _stride(count, samples) * (2 if tensor.is_complex() else 1)]
    weights = _mark_weights(sample.device)[: len(sample)]
    sample = sample.to(weights.dtype)
    # MPS has no nan_to_num in torch 1.13.
    return number(weights.dot(sample.masked_fill(sample.abs() == math.inf, 0)))


def _stride(count: int, samples: int) -> int:
    return count // samples + 1 | 1 if count > samples else 1


@functools.lru_cache(maxsize=256)
def _reader(dtype: Any, count: int, samples: int) -> tuple[Any, list[float]]:
    """What reads a contiguous tensor's sample from memory, if anything does, and each value's factor."""
    if dtype not in _CODES or samples > INPUT_SAMPLES:
        return None, []
    code, stride = _CODES[dtype], _stride(count, samples)
    taken = len(range(0, count, stride))
    between = f"{(stride - 1) * struct.calcsize(code)}x"
    return struct.Struct(between.join([code] * taken)).unpack_from, _mark_list()[:taken]


@functools.lru_cache(maxsize=None)
def _mark_weights(device: Any) -> Any:
    dtype = torch.float32 if device.type == "mps" else torch.float64
    return weights_for("marks", OUTPUT_SAMPLES, 1).view(-1).to(dtype).to(device)


@functools.lru_cache(maxsize=None)
def _mark_list() -> list[float]:
    return list(_mark_weights(torch.device("cpu")).tolist())


class WeightsMark:
    """A few values of a few weights. They tell a fault in the last update from one in this pass."""

    def __init__(self, everything: list[Tracked]) -> None:
        trained = [tracked for tracked in everything if tracked.first_sketch]
        self._marked = trained[:: len(trained) // (_MARKED_WEIGHTS + 1) + 1]
        self._places: Any = None
        self._samples: list[Any] = []  # views of memory, which hold for as long as the tensors keep their places
        self._factors: list[float] = []

    def take(self) -> float | None:
        try:
            places = [((one := item.table[item.key]).data_ptr(), one.numel(), one.dtype) for item in self._marked]
        except Exception:  # one is gone, or has become a tensor with no memory of its own
            places = None
        if places is None or places != self._places:
            self._find_samples()
            self._places = places
        return sum(map(mul, self._factors, chain(*self._samples))) if self._factors else None

    def _find_samples(self) -> None:
        self._places, self._samples, self._factors = None, [], []
        for tensor in (item.tensor for item in self._marked):
            is_readable = tensor is not None and on_host(tensor) and tensor.dtype is torch.float32
            if is_readable and tensor.is_contiguous() and (address := tensor.data_ptr()):
                count = tensor.numel()
                sample = _MEMORY[address : address + 4 * count].cast("f")[:: _stride(count, _WEIGHT_SAMPLES)]
                self._samples.append(sample)
                self._factors += _mark_list()[: len(sample)]
