"""DeepSpeed scales the loss by means of its own, and steps the optimizer once for each group of its own shards."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any, Callable, Iterator

import torch

from .. import private
from ..inspection import shards
from ..inspection.tensors import is_plain
from ..process.trace import guarded
from ..recording.optimizers import parameters_of
from ..wrapping import around


def follow(module: Any, probe_now: Callable[[], Any]) -> None:
    def made(initialize: Callable[..., None], engine: Any, /, *args: Any, **kwargs: Any) -> None:
        initialize(engine, *args, **kwargs)
        _note_shards(engine)

    def backward(original: Callable[..., Any], engine: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
        stepping = probe_now().stepping
        passes = engine.gradient_accumulation_steps() if kwargs.get("scale_wrt_gas", True) else 1
        stepping.unscaled_loss = loss.detach().float() / passes if is_plain(loss) and loss.numel() == 1 else None
        try:
            return original(engine, loss, *args, **kwargs)
        finally:
            stepping.unscaled_loss = None

    def step(original: Callable[..., Any], engine: Any, *args: Any, **kwargs: Any) -> Any:
        probe, inner = probe_now(), engine.basic_optimizer
        is_wrapped = engine.optimizer is not inner and isinstance(inner, torch.optim.Optimizer)
        if not (is_wrapped and engine.is_gradient_accumulation_boundary()):
            return original(engine, *args, **kwargs)
        run = functools.partial(original, engine, *args, **kwargs)
        result = probe.stepping.step_in_turns(run, inner, functools.partial(_with_carriers, engine))
        norm, rows = engine.get_global_grad_norm(), probe.recorder.blocks.rows
        if rows and norm is not None and engine.was_step_applied() and 0 < float(norm) < math.inf:
            rows[-1]["grad_norm"] = float(norm)
        return result

    for name, layer in (("__init__", made), ("backward", backward), ("step", step)):
        around(module.DeepSpeedEngine, name, layer)


@contextlib.contextmanager
def _with_carriers(engine: Any) -> Iterator[None]:
    """Between its steps, ZeRO 3 leaves the optimizer's groups empty."""
    zero, groups = engine.optimizer, engine.basic_optimizer.param_groups
    own = [group["params"] for group in groups]
    for number, group in enumerate(groups if engine.zero_optimization_stage() == 3 else ()):
        flats = enumerate(zero.fp32_partitioned_groups_flat)
        group["params"] = [flat for turn, flat in flats if zero.sub_group_to_group_id[turn] == number]
    try:
        yield
    finally:
        for group, parameters in zip(groups, own):
            group["params"] = parameters


@guarded
def _note_shards(engine: Any) -> None:
    zero, ranks = engine.optimizer, engine.dp_world_size
    rank = torch.distributed.get_rank(engine.data_parallel_group)
    if engine.zero_optimization_stage() == 3:
        pieces = {id(each): _piece_of(each, rank, ranks) for each in engine.module.parameters()}
        for module in engine.module.modules():
            own = private.parameters_of(module).items()
            shards.PIECES[module] = {name: pieces[id(each)] for name, each in own if each is not None}
        for flat, group in zip(getattr(zero, "fp32_partitioned_groups_flat", ()), getattr(zero, "fp16_groups", ())):
            offsets = (zero.grad_position[zero.get_param_id(each)][1] for each in group)
            shards.carry(flat, ranks, [(pieces[id(p)], pieces[id(p)].place, at) for p, at in zip(group, offsets)])
            shards.MASTERS[id(flat)] = flat
    elif any(hasattr(each, private.ATTRIBUTES["fragment_of"]) for each in engine.module.parameters()):
        carriers = parameters_of(engine.basic_optimizer)
        carried: list[list[Any]] = [[] for _ in carriers]
        for parameter in engine.module.parameters():
            if own := private.fragment_of(parameter, None):
                place = shards.stretch(
                    parameter.shape, own.lp_fragment_address.start, own.lp_fragment_address.numel, rank, ranks
                )
                carried[own.param_group_index].append((parameter, place, own.hp_fragment_address.start))
        for carrier, pieces_there in zip(carriers, carried):
            shards.carry(carrier, ranks, pieces_there)
            shards.MASTERS[id(carrier)] = carrier


def _piece_of(parameter: Any, rank: int, ranks: int) -> shards.Piece:
    size = parameter.ds_tensor.ds_numel
    count = min(max(parameter.ds_numel - rank * size, 0), size)
    shards.note(parameter, ranks)
    place = shards.stretch(parameter.ds_shape, rank * size, count, rank, ranks)
    return shards.Piece(place, lambda: parameter.ds_tensor.data[:count], parameter.requires_grad)
