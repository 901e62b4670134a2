"""Tells a batch's samples apart, so that a step's batch can be known however it was split."""

from __future__ import annotations

import base64
import struct
import zlib
from typing import Any

import torch

from .fingerprints import flat, memory_of

_MOST_ROWS = 2048
_MOST_VALUES = 2**26


def row_checksums(values: Any, count: int) -> list[int]:
    """Of flat values on the host, cut into `count` rows."""
    memory, width = memory_of(values), values.numel() // count * values.element_size()
    return [zlib.crc32(memory[start : start + width]) for start in range(0, len(memory), width)]


def row_facts(tensor: Any) -> dict[str, Any]:
    """A checksum for each row. For whole numbers, also how many aren't negative and aren't zero, as padding is."""
    if not tensor.dim() or not 0 < tensor.numel() <= _MOST_VALUES or tensor.layout != torch.strided:
        return {}
    values = flat(tensor).cpu().contiguous()
    facts: dict[str, Any] = {}
    if not values.is_floating_point():
        facts["counts"] = [int((values.long() >= 0).sum()), int((values != 0).sum())]
    count = tensor.shape[0]
    if count <= _MOST_ROWS and values.data_ptr():
        rows = row_checksums(values, count)
        facts["rows"] = base64.b64encode(struct.pack(f"<{count}I", *rows)).decode()
    return facts
