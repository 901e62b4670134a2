"""Wraps the few places through which every training script passes: module calls, backward passes and optimizers."""

from __future__ import annotations

import atexit
import functools
import json
import multiprocessing
import os
import time
from typing import Any, Callable

import torch

from .. import private
from ..inspection import rng_states, settings, shards
from ..process import trace
from ..process.imports import after_import
from ..recording.recorder import Recorder
from ..wrapping import around, calls
from . import checkpoints, compiling, deepspeed, determinism, fsdp, operators, pipelines, precision, replicas
from .compiling import is_compiling
from .forward import Forward
from .stepping import Stepping

_SECONDS_FOR_GLOO = 0.1


class Probe:
    """All of one process's state. A forked child gets a new one."""

    def __init__(self, orders: dict[str, Any]) -> None:
        self.recorder = Recorder(orders)
        self.stepping = Stepping(self.recorder)
        self.forward = Forward(self.recorder, self.stepping)


_probe: Probe


def attach() -> None:
    global _probe
    orders = json.loads(os.environ["ORCH_PROBE"])
    _probe = Probe(orders)
    if multiprocessing.current_process().name == "MainProcess":
        trace.append(trace.path_of("trace"), {"type": "observed", **settings.versions()})
    settings.apply(orders)
    if orders.get("deterministic"):
        determinism.enforce()
    if orders.get("precision") == "bf16":
        precision.let_numpy_read_bf16()
    rng_states.note_untouched()
    checkpoints.watch(orders["own_folders"], orders["inputs"])
    around(torch.nn.Module, "__call__", _module_called, only_watched=True)
    if stepping := operators.attach(_probe.recorder):
        _probe.stepping, _probe.forward = stepping, Forward(_probe.recorder, stepping)
    around(torch.autograd, "backward", _backward)
    around(torch.autograd, "grad", _grad)
    _wrap_optimizers()
    _wrap_scalers()
    replicas.follow(lambda: _probe.recorder)
    after_import("torch.distributed.fsdp.fully_sharded_data_parallel", fsdp.follow)
    after_import("torch.distributed.pipelining", lambda module: pipelines.follow(module, lambda: _probe.recorder))
    after_import("deepspeed.runtime.engine", lambda module: deepspeed.follow(module, lambda: _probe))
    compiling.stay_out_of_graphs(_on_compile)
    _finish_at_every_exit()
    if "results" in (lockstep := (orders.get("watch") or {}).get("lockstep", {})).get("kinds", ()):
        from ..results.reporting import Reporting

        _probe.recorder.reporting = Reporting(lambda: _probe.recorder, lockstep, orders["own_folders"])
    if "history" in (orders.get("watch") or {}):
        from ..recording.history import History

        History(lambda: _probe.recorder, orders["watch"]["history"], orders["own_folders"][0])
    if orders.get("watch"):
        _probe.recorder.closeup.move_to(0, updated=False)


def _on_compile() -> None:
    _probe.recorder.closeup.may_spy = False
    _probe.recorder.closeup.spy.stop()


def _finish() -> None:
    recorder = _probe.recorder
    if not recorder.begun and multiprocessing.current_process().name == "MainProcess":
        settings.require_backend(recorder.orders.pop("backend", None))
    recorder.finish()
    if shards.world_size() > 1:
        # A gloo thread that has yet to free its last tensors aborts the process once Python is finalizing.
        time.sleep(_SECONDS_FOR_GLOO)


def _finish_at_every_exit() -> None:
    hard_exit = os._exit

    @functools.wraps(hard_exit)
    def finish_and_exit(status: int) -> Any:
        _probe.recorder.finish()
        hard_exit(status)

    # A process that multiprocessing forked ends by os._exit, past atexit.
    os._exit = finish_and_exit
    atexit.register(_finish)
    os.register_at_fork(after_in_child=_start_afresh)


def _start_afresh() -> None:
    global _probe
    parent = _probe.recorder
    parent.abandon()
    _probe = Probe(parent.orders)
    _probe.recorder.optimizers, _probe.recorder.reporting = parent.optimizers, parent.reporting


def _module_called(original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (inner := calls.inner) is None:
        return _probe.forward.outermost(original, module, args, kwargs, calls)
    return _probe.forward.inner(original, module, args, kwargs) if inner else original(module, *args, **kwargs)


def _backward(backward: Callable[..., Any], tensors: Any, grad_tensors: Any = None, *args: Any, **kwargs: Any) -> Any:
    return _probe.stepping.backward(
        lambda losses: backward(losses, grad_tensors, *args, **kwargs), tensors, grad_tensors
    )


def _grad(grad: Callable[..., Any], outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    keeps_graph = kwargs.get("create_graph") or (len(args) > 2 and args[2])
    if keeps_graph or calls.inner is not None:
        return grad(outputs, inputs, *args, **kwargs)
    inputs = inputs if isinstance(inputs, (torch.Tensor, list, tuple, dict)) else _as_tuple(inputs)
    return _probe.stepping.grad(lambda: grad(outputs, inputs, *args, **kwargs), outputs, inputs)


def _as_tuple(values: Any) -> Any:
    return tuple(values) if hasattr(values, "__next__") else values


def _wrap_optimizers() -> None:
    """Each class's `step` is wrapped when its first optimizer is made, as old torch has no step hooks."""

    def noticing(original: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(original)
        def notice(optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
            # First, so that torch's own wrapper goes around ours: torch.compile takes off the outermost one.
            _wrap_step(type(optimizer))
            original(optimizer, *args, **kwargs)
            _probe.stepping.made(optimizer)

        return notice

    base = torch.optim.Optimizer
    base.__init__, base.__setstate__ = noticing(base.__init__), noticing(base.__setstate__)


@trace.guarded
def _wrap_step(kind: Any) -> None:
    original = kind.step
    if getattr(original, "_orch_watched", False):
        return

    @functools.wraps(original)
    def step(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            private.break_graph()
        return _probe.stepping.step(original, optimizer, args, kwargs)

    step._orch_watched = True  # type: ignore[attr-defined]
    kind.step = step


def _wrap_scalers() -> None:
    """A subclass, such as FSDP's ShardedGradScaler, may have methods of its own."""
    base = getattr(getattr(torch, "amp", None), "GradScaler", None) or torch.cuda.amp.GradScaler
    for kind in (base, *base.__subclasses__()):
        _wrap_scaler(kind)
    base.__init_subclass__ = classmethod(lambda kind, **_: _wrap_scaler(kind))


def _wrap_scaler(kind: Any) -> None:
    for name, layer in (("scale", _scale), ("step", _scaler_step)):
        if name in vars(kind):
            around(kind, name, layer)


def _scale(scale: Callable[..., Any], scaler: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
    if not scaler.is_enabled():
        return scale(scaler, outputs, *args, **kwargs)
    _probe.recorder.closeup.spy.stop()
    scaled = scale(scaler, outputs, *args, **kwargs)
    _probe.stepping.scaled(scaler, outputs, scaled)
    return scaled


def _scaler_step(step: Callable[..., Any], scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    before = _probe.stepping.calls
    result = step(scaler, optimizer, *args, **kwargs)
    if _probe.stepping.calls == before and scaler.is_enabled():
        _probe.stepping.skipped(optimizer)
    return result
