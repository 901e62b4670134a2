"""What happens around a module's call."""

from __future__ import annotations

import threading
import weakref
from typing import Any, Callable

import torch

from .. import private
from ..inspection import settings
from ..process.trace import guarded
from ..recording.models import Model
from ..recording.recorder import Recorder
from . import precision, replicas
from .stepping import Stepping


class Forward:
    def __init__(self, recorder: Recorder, stepping: Stepping) -> None:
        self._recorder, self._stepping = recorder, stepping
        self._dtype = precision.autocast_dtype(recorder.orders.get("precision"))
        self._device = "cpu"
        self._training: Callable[[], Any] = lambda: None  # the last module that trained, which may take the short way
        self._autocast: Any = weakref.WeakValueDictionary()  # by id: the modules that were called under it

    def outermost(self, original: Callable[..., Any], module: Any, args: Any, kwargs: Any, calls: Any) -> Any:
        """The short way, for a model that goes on training. A step empties the CPU's caches, so each call counts."""
        recorder, stepping = self._recorder, self._stepping
        if (
            not (recorder.is_routine and self._training() is module and module.training and torch.is_grad_enabled())
            or stepping.in_backward
            or stepping.repeating
            or threading.get_ident() != recorder.thread
            or settings.is_intercepted()
            or settings.is_tracing()
        ):
            return self._any_outermost(original, module, args, kwargs, calls)
        recorder.mark_inputs(args, kwargs)
        calls.inner = False
        try:
            return original(module, *args, **kwargs)
        finally:
            calls.inner = None

    def _any_outermost(self, original: Callable[..., Any], module: Any, args: Any, kwargs: Any, calls: Any) -> Any:
        """A module with no parameters, such as a loss or a transform, is no model: calls pass straight through it."""
        found = None if self._stepping.in_backward else self._place(module)
        if found is None:
            if self._stepping.in_backward and self._autocast.get(id(module)) is module:
                return self._recompute(lambda: original(module, *args, **kwargs), module, calls)
            return original(module, *args, **kwargs)
        name, model = found
        recorder = self._recorder
        recording = not recorder.muted and not self._stepping.repeating and threading.get_ident() == recorder.thread
        learning = torch.is_grad_enabled()
        recorder.calls += 1
        current = None
        if recording and learning:
            model.trained = model.trained or model.has_trainable
            recorder.mark_inputs(args, kwargs)
        lockstep = recorder.closeup.lockstep if recording else None
        if lockstep:
            recorder.closeup.share_state()
            lockstep.enter(module.training)
        if recording and recorder.closeup.on:
            current = recorder.closeup.enter(name, model, module, args, kwargs)

        def call() -> Any:
            if recording and recorder.is_early:
                self._observe(module)
            return original(module, *args, **kwargs)

        calls.inner = current is not None and current.is_detailed
        try:
            result = call() if self._dtype is None else self._call_autocast(call, module)
        finally:
            calls.inner = None
            if lockstep:
                lockstep.leave()
        if current is not None:
            recorder.closeup.leave(name, module, current, result)
        if recording and not (learning and (module.training or not model.seen_in_training_mode)):
            recorder.mark_evaluation(result)
        model.seen_in_training_mode = model.seen_in_training_mode or (learning and module.training)
        if recording and learning and module.training and self._dtype is None:
            self._training = weakref.ref(module)
        return result

    def _call_autocast(self, call: Callable[[], Any], module: Any) -> Any:
        self._autocast[id(module)] = module
        return precision.call_autocast(call, module, self._dtype)

    def _recompute(self, call: Callable[[], Any], module: Any, calls: Any) -> Any:
        """A checkpoint around the model repeats its call, and knows nothing of an autocast that began inside."""
        calls.inner = False
        try:
            return self._call_autocast(call, module)
        finally:
            calls.inner = None

    def inner(self, original: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
        if settings.is_tracing() or settings.is_intercepted():
            return original(module, *args, **kwargs)
        closeup = replicas.current.replica or self._recorder.closeup
        self._observe_autocast()
        closeup.inner(module, (args, kwargs), is_output=False)
        result = original(module, *args, **kwargs)
        closeup.inner(module, result, is_output=True)
        return result

    @guarded
    def _place(self, module: Any) -> tuple[str, Model] | None:
        recorder = self._recorder
        if settings.is_intercepted():
            return None
        found = recorder.registry.lookup(module)
        is_bare = not private.children_of(module) and not private.parameters_of(module)
        if is_bare or (found is None and next(module.parameters(), None) is None) or settings.is_tracing():
            return None
        if not recorder.begun:
            recorder.begin()
        if recorder.muted:
            return found or ("", Model(""))
        return found or recorder.registry.place(module)

    @guarded
    def _observe(self, module: Any) -> None:
        parameter = next(module.parameters(), None)
        if parameter is not None:
            self._device = parameter.device.type
            self._observe_autocast()
            if not self._recorder.backwards:
                self._recorder.registry.note_trained([parameter])

    @guarded
    def _observe_autocast(self) -> None:
        if dtype := settings.autocast_dtype(self._device):
            self._recorder.autocast.add(dtype)
