"""DeepSpeed scales the loss by means of its own, and steps the optimizer once for each group of its own shards."""

from __future__ import annotations

import functools
import math
from typing import Any, Callable

import torch

from ..inspection import shards
from ..inspection.tensors import is_plain
from ..recording.optimizers import parameters_of


def follow(module: Any, probe_now: Callable[[], Any]) -> None:
    kind = module.DeepSpeedEngine
    backward, step = kind.backward, kind.step

    @functools.wraps(backward)
    def watched_backward(engine: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
        stepping = probe_now().stepping
        passes = engine.gradient_accumulation_steps() if kwargs.get("scale_wrt_gas", True) else 1
        stepping.unscaled_loss = loss.detach().float() / passes if is_plain(loss) and loss.numel() == 1 else None
        try:
            return backward(engine, loss, *args, **kwargs)
        finally:
            stepping.unscaled_loss = None

    @functools.wraps(step)
    def watched_step(engine: Any, *args: Any, **kwargs: Any) -> Any:
        probe, inner = probe_now(), engine.basic_optimizer
        is_wrapped = engine.optimizer is not inner and isinstance(inner, torch.optim.Optimizer)
        if not (is_wrapped and engine.is_gradient_accumulation_boundary()):
            return step(engine, *args, **kwargs)
        for part in parameters_of(inner) if engine.zero_optimization_stage() else ():
            shards.note(part, engine.dp_world_size)
        # The gradients are out of the probe's reach, but the engine knows their norm afterwards.
        result = probe.stepping.step(lambda _: step(engine, *args, **kwargs), inner, (), {}, skipped=True)
        norm, rows = engine.get_global_grad_norm(), probe.recorder.blocks.rows
        if rows and norm is not None and engine.was_step_applied() and 0 < float(norm) < math.inf:
            rows[-1]["grad_norm"] = float(norm)
        return result

    kind.backward, kind.step = watched_backward, watched_step
