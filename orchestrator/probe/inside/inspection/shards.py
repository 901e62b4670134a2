"""Parameters of which each rank holds a part: FSDP's, DeepSpeed's and DTensors.

The probe never talks between ranks, since a rank that stopped listening would hang the rest. Each records its share of
the gradient's norm, and the driver adds the shares up.
"""

from __future__ import annotations

import functools
import math
import os
import weakref
from typing import Any

import torch

from .. import private

SHARD_COUNTS: dict[int, int] = {}  # by a parameter's id: into how many parts it is cut


def world_size() -> int:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return int(torch.distributed.get_world_size())
    named = os.environ.get("WORLD_SIZE", "")
    return int(named) if named.isdigit() else 1


def note(parameter: Any, count: int) -> None:
    if id(parameter) not in SHARD_COUNTS:
        SHARD_COUNTS[id(parameter)] = count
        weakref.finalize(parameter, SHARD_COUNTS.pop, id(parameter), None).atexit = False


def watch_fsdp(module: Any) -> None:
    """FSDP's shards look like any other parameter, so they are noted as it makes them."""
    kind = module.FullyShardedDataParallel
    original = kind.__init__

    @functools.wraps(original)
    def initialize(wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
        original(wrapper, *args, **kwargs)
        count = 1 if wrapper.sharding_strategy.name == "NO_SHARD" else wrapper.world_size
        for parameter in wrapper.parameters():
            if private.is_flattened(parameter, None) is not None or type(parameter).__name__ == "FlatParameter":
                note(parameter, count)

    kind.__init__ = initialize


def any_sharded(parameters: list[Any]) -> bool:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return False
    return any(id(parameter) in SHARD_COUNTS or hasattr(parameter, "placements") for parameter in parameters)


def local_share(parameter: Any, gradient: Any) -> tuple[Any, float]:
    """This rank's part of a gradient, and 1 over the number of ranks that hold that same part.

    The part is None where the gradient is still a sum to be taken between ranks, whose norm no rank can know.
    """
    count = SHARD_COUNTS.get(id(parameter), 1)
    if hasattr(gradient, "placements"):
        if any(placement.is_partial() for placement in gradient.placements):
            return None, 0.0
        sizes = zip(gradient.device_mesh.mesh.shape, gradient.placements)
        count = math.prod(size for size, placement in sizes if not placement.is_replicate())
        gradient = private.local_part_of(gradient)
    return gradient, count / torch.distributed.get_world_size()
