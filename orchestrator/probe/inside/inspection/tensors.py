"""Finds tensors in nested values and in the autograd graph."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, Iterator

import torch

from .parts import Part
from .shards import SHARD_COUNTS, part_of

_DEEPEST = 4
_WIDEST = 32
# Operations whose gradient, or whose value too, leaps when an input crosses a threshold.
_NON_SMOOTH = re.compile(
    r"Relu|Prelu|Rrelu|Threshold|Hard|Max|Min|Amax|Amin|Clamp|Abs|^L1|Margin|Hinge|Where|Median|Compiled"
)
_CHOICES = re.compile(r"Topk|Sort|Kthvalue|Round|Floor|Ceil|Sign|Quantize")


def is_plain(value: Any) -> bool:
    """Whether it holds real numbers that can be read without side effects, unlike a fake, lazy or sharded tensor."""
    kind = type(value)
    if kind is not torch.Tensor and kind is not torch.nn.Parameter:
        if not issubclass(kind, torch.Tensor) or "Uninitialized" in kind.__name__:
            return False
        if getattr(kind, "__torch_dispatch__", None) is not getattr(torch.Tensor, "__torch_dispatch__", None):
            return False
    return not (value.is_meta or getattr(value, "is_nested", False) or (SHARD_COUNTS and id(value) in SHARD_COUNTS))


def has_values(value: Any) -> bool:
    """Whether it is a plain tensor, or this rank's part of one."""
    return isinstance(value, Part) or is_plain(value)


def readable(value: Any) -> Any:
    """The plain tensor with all of its values, if this rank has one. Tensor parallelism wraps its results."""
    if is_plain(value):
        return value
    if hasattr(value, "trigger_wait"):
        return value.trigger_wait()
    part = part_of(value) if hasattr(value, "placements") else None
    return part.values if part and not part.place.slot and is_plain(part.values) else None


def tensors_in(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each tensor with its place, such as `[0]['mask']`."""
    if isinstance(value, torch.Tensor):
        if (plain := readable(value)) is not None:
            yield path, plain
    elif depth < _DEEPEST:
        if isinstance(value, (list, tuple)):
            items = [(f"[{index}]", item) for index, item in enumerate(value[:_WIDEST])]
        elif isinstance(value, Mapping):
            items = sorted(((f"[{key!r}]", item) for key, item in value.items()), key=lambda pair: pair[0])
        elif dataclasses.is_dataclass(value):
            items = [(f".{field.name}", getattr(value, field.name, None)) for field in dataclasses.fields(value)]
        else:
            return
        for place, item in items[:_WIDEST]:
            yield from tensors_in(item, path + place, depth + 1)


def nodes_behind(outputs: Any) -> Iterator[Any]:
    waiting = list(dict.fromkeys(filter(None, (getattr(output, "grad_fn", None) for output in outputs))))
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        yield node
        for following, _ in node.next_functions:
            if following is not None and following not in seen:
                seen.add(following)
                waiting.append(following)


class Graph:
    """What lies behind a loss."""

    def __init__(self, losses: list[Any]) -> None:
        nodes = list(nodes_behind(losses))
        self.leaves = [node.variable for node in nodes if type(node).__name__ == "AccumulateGrad"]
        names = {type(node).__name__ for node in nodes}
        self.has_choices = any(_CHOICES.search(name) for name in names)
        # A function of the script's own, or a checkpointed part, may hide anything.
        opaque = any(name.endswith("Backward") for name in names)
        self.is_non_smooth = self.has_choices or opaque or any(_NON_SMOOTH.search(name) for name in names)
