"""Parameters of which each rank holds a part: DTensors, FSDP's and DeepSpeed's, and those of a pipeline's stages.

FSDP1 and ZeRO give the optimizer flat tensors, here called carriers, in which pieces of many parameters lie end to end.
A run's probe never talks between ranks, since a rank that stopped listening would hang the rest. Each records its
share, and the driver adds the shares up.
"""

from __future__ import annotations

import math
import os
import weakref
from typing import Any, Callable, Iterator, NamedTuple

import torch

from .. import private
from .parts import Layout, Part


class Piece:
    """Stands for a parameter that exists only as a stretch of some flat tensor."""

    def __init__(self, place: Layout, read: Callable[[], Any], requires_grad: bool) -> None:
        self.place, self.read, self.requires_grad = place, read, requires_grad


class Stage(NamedTuple):
    number: int
    is_last: bool
    ranks: int  # over which the stages are spread


SHARD_COUNTS: dict[int, int] = {}  # by a tensor's id: into how many parts it is cut
CARRIED: dict[int, list[tuple[Any, Layout, int]]] = {}  # by a carrier's id: whose values it holds, and from where on
PIECES: Any = weakref.WeakKeyDictionary()  # by module: what stands for its own parameters, by name
MASTERS: Any = weakref.WeakValueDictionary()  # by id: the carriers that are a second copy of their parameters
STAGES: Any = weakref.WeakKeyDictionary()  # by module, in a pipeline of several


def world_size() -> int:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return int(torch.distributed.get_world_size())
    named = os.environ.get("WORLD_SIZE", "")
    return int(named) if named.isdigit() else 1


def note(tensor: Any, count: int) -> None:
    if id(tensor) not in SHARD_COUNTS:
        SHARD_COUNTS[id(tensor)] = count
        weakref.finalize(tensor, _forget, id(tensor)).atexit = False


def _forget(key: int) -> None:
    SHARD_COUNTS.pop(key, None)
    CARRIED.pop(key, None)


def carry(carrier: Any, count: int, pieces: list[tuple[Any, Layout, int]]) -> None:
    note(carrier, count)
    CARRIED[id(carrier)] = pieces


def stretch(shape: Any, start: int, count: int, rank: int, ranks: int) -> Layout:
    """Of a flattened parameter."""
    return Layout(tuple(shape), [[(start, start + count)]], f"{rank} of {ranks}" if ranks > 1 else "")


def parameters_of(module: Any) -> Any:
    """Its own, in a table that stays as it is while FSDP or ZeRO puts gathered ones in the module."""
    own = private.parameters_of(module)
    if module in PIECES:
        return PIECES[module]
    return dict(own.items()) if any(hasattr(tensor, "placements") for _, tensor in own.items()) else own


def part_of(value: Any) -> Part | None:
    """None for a plain tensor, and for a sum that is still to be taken between ranks."""
    if isinstance(value, Piece):
        return Part(value.read(), value.place)
    if hasattr(value, "placements") and not any(placement.is_partial() for placement in value.placements):
        local = private.local_part_of(value)
        return Part(local.wait() if hasattr(local, "trigger_wait") else local, _layout_of(value))
    if hasattr(value, "local_shards") and len(own := value.local_shards()) == 1:  # in FSDP1's sharded state dict
        starts, sizes = own[0].metadata.shard_offsets, own[0].metadata.shard_sizes
        runs = [[(start, start + size)] for start, size in zip(starts, sizes)]
        return Part(own[0].tensor, Layout(tuple(value.size()), runs, f"from {starts}"))
    return None


def _layout_of(tensor: Any) -> Layout:
    mesh = tensor.device_mesh
    runs, slots = [[(0, size)] for size in tensor.shape], []
    for axis, (placement, position) in enumerate(zip(tensor.placements, mesh.get_coordinate())):
        if not placement.is_replicate() and (count := mesh.size(axis)) > 1:
            # Where FSDP cuts what tensor parallelism has cut already, a rank has a share of each of those cuts.
            cuts = int(getattr(placement, "split_factor", 1))
            own = runs[placement.dim]
            runs[placement.dim] = [
                run for cut in range(cuts) for run in _chunk(_chunk(own, cut, cuts), position, count)
            ]
            slots.append(
                f"{position} of {count} along {getattr(mesh, 'mesh_dim_names', None) and mesh.mesh_dim_names[axis]}"
            )
    return Layout(tuple(tensor.shape), runs, ", ".join(slots))


def _chunk(runs: list[tuple[int, int]], number: int, count: int) -> list[tuple[int, int]]:
    """As `torch.chunk` cuts the indices in these runs. The last chunks may be short or empty."""
    size = -(-sum(stop - start for start, stop in runs) // count)
    found, passed = [], 0
    for start, stop in runs:
        first, last = max(start + number * size - passed, start), min(start + (number + 1) * size - passed, stop)
        found += [(first, last)] * (first < last)
        passed += stop - start
    return found


def split(parameter: Any, values: Any) -> Iterator[tuple[Any, Any]]:
    """Each model's parameter within an optimizer's, with its share of `values`, which have that one's shape."""
    if id(parameter) not in SHARD_COUNTS:  # a shard whose place is unknown, as before torch 2.1, stands for nothing
        yield parameter, part_of(values) or values
    for owner, place, offset in CARRIED.get(id(parameter), ()):
        (count,) = place.local_shape
        yield owner, None if values is None else Part(values.view(-1)[offset : offset + count], place)


def any_sharded(parameters: list[Any]) -> bool:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return False
    return bool(STAGES) or any(
        id(parameter) in SHARD_COUNTS or hasattr(parameter, "placements") for parameter in parameters
    )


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
    count *= next((stage.ranks for stage in STAGES.values()), 1)
    return gradient, count / torch.distributed.get_world_size()
