"""FSDP1's shards look like any other parameter, so they are noted as it makes them."""

from __future__ import annotations

import weakref
from typing import Any, Callable

from .. import private
from ..inspection import shards
from ..wrapping import around


def follow(module: Any) -> None:
    around(module.FullyShardedDataParallel, "__init__", _wrapped)


def _wrapped(initialize: Callable[..., None], wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
    initialize(wrapper, *args, **kwargs)
    for inner in wrapper.fsdp_modules(wrapper):
        if (handle := private.handle_of(inner, None)) is not None and id(handle.flat_param) not in shards.CARRIED:
            is_whole = inner.sharding_strategy.name == "NO_SHARD"
            _note(handle.flat_param, *((0, 1) if is_whole else (inner.rank, inner.world_size)))
    for parameter in wrapper.parameters():  # before torch 2.1, that is all that can be known
        if private.is_flattened(parameter, None) is not None or type(parameter).__name__ == "FlatParameter":
            shards.note(parameter, 1 if wrapper.sharding_strategy.name == "NO_SHARD" else wrapper.world_size)


def _note(flat: Any, rank: int, ranks: int) -> None:
    alive, carried = weakref.ref(flat), []
    originals = private.originals_in(flat)
    for owner in (each.module for each in (*private.owners_in(flat), *private.tied_in(flat))):
        shards.PIECES.setdefault(owner, {})
    for number, (owner, shape, own) in enumerate(
        zip(private.owners_in(flat), private.shapes_in(flat), private.stretches_in(flat))
    ):
        offset, count = own.offset_in_shard or 0, own.numel_in_shard or 0
        place = shards.stretch(shape, own.intra_param_start_idx or 0, count, rank, ranks)

        def read(offset: int = offset, count: int = count) -> Any:
            return private.local_shard_of(alive(), alive()).data[offset : offset + count]

        piece = shards.Piece(place, read, (originals[number] if originals else flat).requires_grad)
        shards.PIECES[owner.module][owner.param_name] = piece
        carried.append((piece, place, offset))
        if originals:
            shards.carry(originals[number], ranks, [(piece, place, 0)])
    for tied in private.tied_in(flat):
        shards.PIECES[tied.module][tied.param_name] = shards.PIECES[tied.prim_module][tied.prim_param_name]
    shards.carry(flat, ranks, carried)
