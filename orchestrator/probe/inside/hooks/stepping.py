"""What happens around a backward pass and an optimizer's step."""

from __future__ import annotations

import weakref
from threading import get_ident
from typing import Any, Callable, Iterator

import torch

from .. import private
from ..inspection import settings, shards
from ..inspection.tensors import is_plain, readable
from ..process.trace import guarded, warn
from ..recording.optimizers import parameters_of
from ..recording.recorder import Recorder
from ..recording.scalars import on_host
from .precision import LossScaler


class Stepping:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.in_backward = False
        self.repeating = False  # in a closure's second or later evaluation
        self.calls = 0
        self.unscaled_loss: Any = None  # while a library that scales by means of its own runs the backward pass
        self._in_step = self._uses_backward = False
        self._scaler = LossScaler() if recorder.orders.get("precision") == "fp16" else None
        self._each_turn: Callable[[Any], None] | None = None
        self._script_scale: Any = None
        self._scaled: tuple[Any, Any] | None = None  # the script's last scaled loss, and what it was before
        self._witness: tuple[Any, int] | None = None  # a gradient on a device, and its version after the last pass

    @guarded
    def made(self, optimizer: Any) -> None:
        if self._recorder.optimizers.find(optimizer) is None:
            self._recorder.optimizers.add(optimizer, self._recorder.step)
            self._recorder.registry.optimized = set(map(id, self._recorder.optimizers.parameters()))

    @guarded
    def scaled(self, scaler: Any, loss: Any, scaled: Any) -> None:
        if settings.is_capturing():
            return
        self._scaler, self._script_scale = None, private.scale_of(scaler).clone()
        if is_plain(loss):
            self._scaled = (weakref.ref(scaled), loss.detach())

    def backward(self, run: Callable[[Any], Any], tensors: Any, weights: Any) -> Any:
        if weights is None and self._recorder.is_routine and self._took_loss_routinely(tensors):
            self.in_backward = True
            try:
                return run(tensors)
            finally:
                self.in_backward = False
        losses = None if self.in_backward else self._losses(tensors)
        if not losses:
            return run(tensors)
        recorder = self._recorder
        self._uses_backward = True
        self._before_backward(losses, weights, is_fallback=False)
        self.in_backward = True
        try:
            if self._scaler and "float16" in recorder.autocast and all(loss.numel() == 1 for loss in losses):
                self._scaler.backward(run, losses, [*recorder.optimizers.parameters(), *recorder.registry.trainable()])
            else:
                run(tensors)
        finally:
            self.in_backward = False
        if recorder.blocks.waits:
            self._choose_witness()
        if not len(recorder.optimizers) and not recorder.muted:
            recorder.measure_by_hand(None, self._take_overflow())
            recorder.end_step()
        return None

    @guarded
    def _took_loss_routinely(self, loss: Any) -> bool:
        """The short way, for a step's first loss where it is one unscaled number on the host."""
        recorder = self._recorder
        if self.in_backward or self.repeating or not self._uses_backward or recorder.blocks.waits:
            return False
        if self._scaler or self._script_scale is not None or self.unscaled_loss is not None:
            return False
        if "loss" in recorder.row or type(loss) is not torch.Tensor or not len(recorder.optimizers):
            return False
        if not on_host(loss) or loss.numel() != 1 or settings.is_tracing():
            return False
        recorder.row["loss"] = float(loss.item())
        recorder.thread = get_ident()
        recorder.backwards += 1
        return True

    def grad(self, run: Callable[[], Any], outputs: Any, inputs: Any) -> Any:
        """`autograd.grad` is the backward pass of a script that has no other."""
        losses = None if self.in_backward or self._uses_backward else self._losses(outputs)
        if not losses or losses[0].numel() != 1:
            return run()
        recorder = self._recorder
        by_hand = not len(recorder.optimizers) and isinstance(inputs, (torch.Tensor, list, tuple))
        inputs = [inputs] if isinstance(inputs, torch.Tensor) else inputs
        if by_hand and recorder.registry.has_modules and not any(isinstance(i, torch.nn.Parameter) for i in inputs):
            return run()  # a gradient with respect to the data
        self._before_backward(losses, None, is_fallback=True)
        self.in_backward = True
        try:
            gradients = run()
        finally:
            self.in_backward = False
        if by_hand and not recorder.muted:
            recorder.measure_by_hand(list(zip(inputs, gradients)), False)
            recorder.end_step()
        return gradients

    @guarded
    def _losses(self, tensors: Any) -> list[Any] | None:
        losses = list(tensors) if isinstance(tensors, (list, tuple)) else [tensors]
        losses = list(map(readable, losses))
        if any(loss is None for loss in losses) or settings.is_tracing():
            return None
        if not self._recorder.begun:
            self._recorder.begin()
        return losses

    def _before_backward(self, losses: list[Any], weights: Any, is_fallback: bool) -> None:
        recorder = self._recorder
        if recorder.muted or self.repeating:
            return
        # With several optimizers this pass may still belong to the last step.
        if recorder.has_run_enough and len(recorder.optimizers) <= 1:
            recorder.stop()
        recorder.closeup.spy.stop()
        recorder.blocks.scaled = self._script_scale is not None
        is_fallback = is_fallback or losses[0].numel() != 1
        value = None if is_fallback and shards.STAGES else self._value(losses, weights)  # only the last has a loss
        if "loss" in recorder.row and value is not None and not is_fallback and self._gradients_are_gone():
            recorder.discard_loss()
        recorder.add_loss(losses, value, is_fallback)

    def _gradients(self) -> Iterator[Any]:
        return (item.grad for item in self._recorder.optimizers.parameters() if item.grad is not None)

    @guarded
    def _choose_witness(self) -> None:
        gradient = next(self._gradients(), None)
        self._witness = None if gradient is None else (weakref.ref(gradient), private.version_of(gradient))

    @guarded
    def _gradients_are_gone(self) -> bool:
        """However the script cleared them. A gradient on a device is read only if it was touched, as reading waits."""
        if self.unscaled_loss is not None or shards.any_sharded(self._recorder.optimizers.parameters()):
            return False  # they may be gathering out of sight
        for gradient in self._gradients():
            untouched = (
                self._witness and self._witness[0]() is gradient and self._witness[1] == private.version_of(gradient)
            )
            if not is_plain(gradient) or untouched:
                return False
            if (private.sparse_values(gradient) if gradient.is_sparse else gradient).ne(0).any():
                return False
        return True

    @guarded
    def _value(self, losses: list[Any], weights: Any) -> Any:
        scaled, self._scaled = self._scaled, None
        if self.unscaled_loss is not None:
            return self.unscaled_loss
        if scaled is not None and scaled[0]() is losses[0] and len(losses) == 1 and weights is None:
            return scaled[1]
        if weights is None and len(losses) == 1:
            value = losses[0]
        else:
            weights = weights if isinstance(weights, (list, tuple)) else [weights] * len(losses)
            pairs = [(loss.detach(), weight) for loss, weight in zip(losses, weights)]
            value = sum((loss if weight is None else loss * weight.detach()).sum() for loss, weight in pairs)
        if value.numel() != 1:
            return None
        return value if self._script_scale is None else value.detach() / self._script_scale.to(value.device).reshape(())

    def _take_overflow(self) -> bool:
        overflowed = self._scaler is not None and self._scaler.overflowed
        if self._scaler is not None:
            self._scaler.overflowed = False
        return overflowed

    def step(self, original: Callable[..., Any], optimizer: Any, args: Any, kwargs: Any, skipped: bool = False) -> Any:
        recorder = self._recorder
        self.calls += 1
        is_plain_call = recorder.is_routine and not (args or kwargs or skipped or self._in_step or self._scaler)
        if is_plain_call and (known := recorder.measure_routinely(optimizer)):
            self._in_step = True
            try:
                result = original(optimizer)
            finally:
                self._in_step = False
            recorder.optimizers.stepped(known, True)
            recorder.end_step()
            return result
        return self._any_step(original, optimizer, args, kwargs, skipped)

    def _any_step(self, original: Callable[..., Any], optimizer: Any, args: Any, kwargs: Any, skipped: bool) -> Any:
        recorder = self._recorder
        if settings.is_capturing():
            warn("steps-in-cuda-graph")
            return original(optimizer, *args, **kwargs)
        if not recorder.begun:
            recorder.begin()
        identified = None if self._in_step or recorder.muted else recorder.identify(optimizer)
        if identified is None:
            if self._each_turn:
                self._each_turn(optimizer)
            return original(optimizer, *args, **kwargs)
        known, leads = identified
        if leads and recorder.has_run_enough:
            recorder.stop()
        hidden: list[tuple[Any, Any]] = []

        def measure() -> None:
            overflowed = self._take_overflow()
            recorder.measure(known, optimizer, leads, skipped or overflowed)
            overflowed = overflowed if self._leader_stepped() is None else not self._leader_stepped()
            if overflowed and type(optimizer).__name__ != "LBFGS":  # an optimizer passes over what has no gradient
                hidden.extend((parameter, parameter.grad) for parameter in parameters_of(optimizer))
                for parameter, _ in hidden:
                    parameter.grad = None

        if args and callable(args[0]):
            args = (self._measuring(args[0], measure), *args[1:])
        elif callable(kwargs.get("closure")):
            kwargs = {**kwargs, "closure": self._measuring(kwargs["closure"], measure)}
        else:
            measure()
        self._in_step = True
        try:
            result = original(optimizer, *args, **kwargs)
        finally:
            self._in_step = self.repeating = False
            for parameter, gradient in hidden:
                parameter.grad = gradient
        recorder.optimizers.stepped(known, leads)
        recorder.end_step() if leads else recorder.end_part(recorder.step - 1)
        return result

    def step_in_turns(self, run: Callable[[], Any], optimizer: Any, with_all_parameters: Callable[[], Any]) -> Any:
        """A step that a library makes of several of the optimizer's, each with gradients that exist only meanwhile."""
        recorder, closeup = self._recorder, self._recorder.closeup
        if self._in_step or recorder.muted or not recorder.begun:
            return run()
        with with_all_parameters():
            identified = recorder.identify(optimizer)
            if identified and identified[1] and recorder.has_run_enough:
                recorder.stop()
            if closeup.on and closeup.lockstep:
                closeup.lockstep.share_rule(optimizer)
        seen: dict[int, Any] = {}

        def see(stepped: Any) -> None:
            pairs = [(p, p.grad) for p in parameters_of(stepped) if p.grad is not None and id(p) not in seen]
            seen.update((id(parameter), gradient.clone()) for parameter, gradient in pairs)
            if closeup.lockstep:
                closeup.lockstep.take_gradients(pairs)

        self._in_step, self._each_turn = True, guarded(see) if closeup.on else None
        try:
            result = run()
        finally:
            self._in_step, self._each_turn = False, None
        if identified:
            known, leads = identified
            with with_all_parameters():
                recorder.measure(known, optimizer, leads, not seen, seen)
            recorder.optimizers.stepped(known, leads)
            recorder.end_step() if leads else recorder.end_part(recorder.step - 1)
        return result

    def _measuring(self, closure: Callable[..., Any], measure: Callable[[], None]) -> Callable[..., Any]:
        """A closure's first evaluation is the step's. Later ones, as in LBFGS, are part of the update."""

        def measured(*args: Any, **kwargs: Any) -> Any:
            result = closure(*args, **kwargs)
            if not self.repeating:
                measure()
                self.repeating = True
            return result

        return measured

    def skipped(self, optimizer: Any) -> None:
        """GradScaler met an overflow and left the step out. The script's loop still went round, so it counts."""
        if self._recorder.optimizers.find(optimizer) is None:
            optimizer = getattr(optimizer, "optimizer", optimizer)
        self.step(lambda _: self._leader_stepped() and optimizer.step(), optimizer, (), {}, skipped=True)

    def _leader_stepped(self) -> bool | None:
        lockstep = self._recorder.closeup.lockstep
        return lockstep.leader_stepped if lockstep else None
