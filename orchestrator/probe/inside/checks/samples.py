"""A few evenly spread values stand for a tensor, so that following every weight costs little."""

from __future__ import annotations

from typing import Any

import torch

from ..inspection.parts import local_of
from ..inspection.rows import row_checksums
from ..inspection.shards import part_of
from ..inspection.tensors import is_plain

_SIZE = 512
_MOST_VALUES = 2**24


def sample(tensor: Any) -> Any:
    """Of this rank's part. None where there are no values to read."""
    if tensor is None or not is_plain(tensor := tensor if is_plain(tensor) else local_of(part_of(tensor))):
        return None
    tensor = tensor.detach()
    if tensor.is_sparse:
        tensor = tensor.to_dense()
    if not tensor.numel() or tensor.is_quantized or not tensor.data_ptr():  # FSDP frees what it has gathered
        return None
    values = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1)
    return values[:: values.numel() // _SIZE | 1].cpu().to(torch.float64, copy=True)


def is_zero(values: Any) -> bool:
    return values is None or not bool(values.any())


def are_equal(one: Any, other: Any) -> bool:
    return one is not None and other is not None and torch.equal(one, other)


def cosine(one: Any, other: Any) -> float:
    if is_zero(one) or is_zero(other) or one.shape != other.shape:
        return 0.0
    return float(one @ other / (one.norm() * other.norm()))


def row_hashes(tensor: Any) -> list[int]:
    if not tensor.dim() or not 0 < tensor.numel() <= _MOST_VALUES or tensor.layout != torch.strided:
        return []
    return row_checksums(tensor.detach().cpu().contiguous().view(-1), len(tensor))


def hash_of(tensors: list[Any]) -> int:
    return hash(tuple(row for tensor in tensors for row in row_hashes(tensor)))
