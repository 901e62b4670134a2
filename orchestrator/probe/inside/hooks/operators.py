"""Starts what a cell's orders ask of single operators, and tells the watcher how a step goes on."""

from __future__ import annotations

import atexit
from typing import Any, Callable

import torch

from ..inspection.settings import torch_release
from ..process import faults, trace
from ..recording.optimizers import parameters_of
from ..recording.recorder import Recorder
from .stepping import Stepping

_HAS_MODES = torch_release() >= (1, 13)


def attach(recorder: Recorder) -> Stepping | None:
    """Gives the Stepping to use instead of the plain one, if operators are watched."""
    watch = recorder.orders.get("watch") or {}
    orders = watch.get("operators") or {}
    emulation = None
    is_lifted = watch.get("lockstep", {}).get("lifted")
    if is_lifted:
        if not _HAS_MODES:
            faults.fail(f"torch {torch.__version__} can't be replayed in float32; that takes torch 1.13")
        from ..operators import widening

        widening.turn_autocast_off()
        widening.keep_shards_wide()
        assert recorder.closeup.lockstep
        recorder.closeup.lockstep.widen_with(widening.Widening().start)
    elif recorder.orders.get("precision") == "tf32-emulated" and not watch.get("flow", {}).get("lifted"):
        if not _HAS_MODES:
            faults.fail(f"torch {torch.__version__} can't emulate TF32; that takes torch 1.13")
        from ..operators.tf32 import EmulatedTF32

        emulation = EmulatedTF32(recorder)
        emulation.start()
    if not orders:
        return None
    if not _HAS_MODES:
        trace.append(trace.path_of("operators"), {"type": "unsupported", "torch": str(torch.__version__)})
        return None
    from ..operators.float32 import InFloat32
    from ..operators.sites import Sites
    from ..operators.watching import Watcher

    sites = Sites(recorder.orders["own_folders"][0], recorder.registry)
    if "float32" in orders:
        InFloat32(orders["float32"], sites, emulation).__enter__()
        return None
    watcher = Watcher(orders, recorder, sites)
    atexit.register(watcher.step_ends)
    watcher.step_begins(0)
    return WatchedStepping(recorder, watcher)


class WatchedStepping(Stepping):
    def __init__(self, recorder: Recorder, watcher: Any) -> None:
        super().__init__(recorder)
        self._watcher, self._step = watcher, 0

    def backward(self, run: Callable[[Any], Any], tensors: Any, weights: Any) -> Any:
        if self.in_backward:
            return super().backward(run, tensors, weights)
        super().backward(lambda losses: self._backward(lambda: run(losses), tensors), tensors, weights)
        if self._recorder.step != self._step:  # there is no optimizer
            self._watcher.update_begins(self._recorder.registry.trainable())
        return self._follow(None)

    def grad(self, run: Callable[[], Any], outputs: Any, inputs: Any) -> Any:
        if self.in_backward:
            return super().grad(run, outputs, inputs)
        return self._follow(super().grad(lambda: self._backward(run, outputs), outputs, inputs))

    def _backward(self, run: Callable[[], Any], tensors: Any) -> Any:
        self._watcher.backward_begins(list(tensors) if isinstance(tensors, (list, tuple)) else [tensors])
        try:
            return run()
        finally:
            self._watcher.backward_ends()

    def step(self, original: Callable[..., Any], optimizer: Any, args: Any, kwargs: Any, skipped: bool = False) -> Any:
        if skipped or self._in_step:
            return self._follow(super().step(original, optimizer, args, kwargs, skipped))

        def update(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            overflowed = getattr(optimizer, "found_inf", None)  # a fused optimizer skips such a step by itself
            if not (overflowed or any(map(callable, [*args[:1], kwargs.get("closure")]))):
                self._watcher.update_begins(parameters_of(optimizer))
            return original(optimizer, *args, **kwargs)

        self._optimizer = optimizer
        try:
            return self._follow(super().step(update, optimizer, args, kwargs))
        finally:
            self._watcher.backward_ends()

    def _measuring(self, closure: Callable[..., Any], measure: Callable[[], None]) -> Callable[..., Any]:
        def measure_and_tell() -> None:
            measure()
            self._watcher.update_begins(parameters_of(self._optimizer))

        return super()._measuring(closure, measure_and_tell)

    def _follow(self, result: Any) -> Any:
        if self._recorder.step != self._step:
            self._step = self._recorder.step
            self._watcher.step_ends()
            self._watcher.step_begins(self._step)
        return result
