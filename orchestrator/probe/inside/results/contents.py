"""Takes an object that a script saves apart into its tensors, numbers and texts."""

from __future__ import annotations

import re
from typing import Any, Iterator

import torch

from ..inspection.shards import part_of
from ..inspection.tensors import has_values
from .outlets import parts_of

_DEEPEST = 16
_LONGEST_LIST = 16  # of numbers that stay single ones
_OF_A_GENERATOR = re.compile(r"rng|rand|seed|numpy|python|cuda|generator", re.IGNORECASE)
_GENERATOR_LENGTHS = (16, 624, 625)  # CUDA's, NumPy's and Python's


def is_random_state(key: str, tensor: Any) -> bool:
    """Lockstep hands random numbers over as values, so the two sides' RNG states needn't agree."""
    if tensor.dtype == torch.uint8 and tensor.shape == torch.get_rng_state().shape:
        return True
    return tensor.numel() in _GENERATOR_LENGTHS and bool(_OF_A_GENERATOR.search(key))


def leaves(value: Any, key: str = "", seen: dict[int, Any] | None = None, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each with the keys that lead to it. Arrays and long lists of numbers become tensors."""
    seen = {} if seen is None else seen
    if type(value).__module__ == "numpy" and hasattr(value, "dtype") and hasattr(value, "tolist"):
        is_numeric = value.dtype.kind in "biuf" and value.ndim
        value = (
            torch.as_tensor(value.astype("f8" if value.dtype.kind == "f" else "i8")) if is_numeric else value.tolist()
        )
    elif type(value) in (list, tuple) and len(value) > _LONGEST_LIST and {*map(type, value)} <= {int, float}:
        value = torch.tensor(value, dtype=torch.float64)
    if has_values(value) or isinstance(value, (int, float, str)):
        yield key, value
    elif isinstance(value, torch.Tensor) and (part := part_of(value)):
        yield key, part if part.place.slot else part.values
    elif depth < _DEEPEST and id(value) not in seen and not isinstance(value, (bytes, type, torch.Tensor)):
        seen[id(value)] = value
        for name, part in parts_of(value):
            yield from leaves(part, f"{key}.{name}".strip("."), seen, depth + 1)
