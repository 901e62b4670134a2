"""Finds copies of a model that a script keeps as a bare list or dict of tensors, as torch-ema and diffusers do."""

from __future__ import annotations

import gc
from collections import Counter, OrderedDict
from typing import Any

from .tensors import is_plain

_MOST_EXTRA = 5  # entries for each parameter, since a state dict holds buffers too


def tensors_of(holder: Any) -> list[Any]:
    return list(holder.values() if isinstance(holder, dict) else holder)


def bare_copies(parameters: list[Any]) -> list[Any]:
    """The lists and dicts that have a tensor of their own in the shape of each parameter."""
    shapes, found = Counter(each.shape for each in parameters), []
    addresses = {each.data_ptr() for each in parameters if not each.is_sparse}
    least, most = len(parameters), _MOST_EXTRA * len(parameters)
    for holder in gc.get_objects():
        if type(holder) in (list, dict, OrderedDict) and 0 < least <= len(holder) <= most:
            tensors = tensors_of(holder)
            if all(is_plain(each) and not each.is_sparse and each.data_ptr() not in addresses for each in tensors):
                found += [holder] * (not shapes - Counter(each.shape for each in tensors))
    return found
