"""Tells one process's watcher when a training step begins, and when the script saves or loads."""

from __future__ import annotations

import functools
import os
import threading
from typing import Any, Callable

import torch

from ..process.trace import guarded
from ..recording.recorder import Recorder
from ..wrapping import around
from . import state
from .interrupting import Interrupting
from .job_start import JobCounter
from .resuming import Resuming
from .watcher import ResumeWatcher, turn_of


def attach(orders: dict[str, Any], recorder_now: Callable[[], Recorder]) -> None:
    watchers: list[ResumeWatcher] = []
    counter = JobCounter(orders.get("start"))
    if orders.get("start") is not None:
        watchers.append(counter)
    if wanted := orders.get("interrupt"):
        is_second = os.path.exists(os.path.join(wanted["folder"], "killed"))
        watchers.append(Resuming(wanted) if is_second else Interrupting(wanted, orders["own_folders"], counter))
        state.note_modules_as_they_are_made()
    if watchers:
        _Steps(watchers, recorder_now).wrap()


def _after(owner: Any, name: str, tell: Callable[..., None]) -> None:
    def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        tell(result, args, kwargs)
        return result

    around(owner, name, call)


class _Steps(threading.local):
    """A step begins at its first call of a model with gradients on.

    Some scripts evaluate with gradients on, so a call in eval mode counts only until one in training mode comes.
    """

    def __init__(self, watchers: list[ResumeWatcher], recorder_now: Callable[[], Recorder]) -> None:
        self._watchers, self._recorder_now = watchers, recorder_now
        self._is_inside = False
        self._turn: list[int] = []
        self._stage = 0  # how far that turn has come: 1 in eval mode, 2 in training mode, 3 backward

    def wrap(self) -> None:
        module, optimizer = torch.nn.Module, torch.optim.Optimizer
        around(module, "__call__", functools.partial(self._outermost, self._forward))
        for name in ("backward", "grad"):
            around(torch.autograd, name, functools.partial(self._outermost, self._backward))
        _after(module, "state_dict", lambda *_: self._tell("saving", None))
        _after(torch, "save", self._saved)
        _after(torch, "load", lambda loaded, *_: self._tell("loaded", loaded))
        torch.serialization.save = torch.save
        for owner in (module, optimizer):
            _after(owner, "load_state_dict", lambda *_: self._tell("loaded", None))

    def _outermost(self, before: Callable[[Any], bool], original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_inside or not before(args[0] if args else None):
            return original(*args, **kwargs)
        self._is_inside = True
        try:
            return original(*args, **kwargs)
        finally:
            self._is_inside = False

    def _saved(self, _: Any, args: Any, kwargs: Any) -> None:
        self._tell("saving", args[1] if len(args) > 1 else kwargs.get("f"))

    @guarded
    def _tell(self, what: str, value: Any) -> None:
        for watcher in self._watchers:
            getattr(watcher, what)(value)

    @guarded
    def _forward(self, module: Any) -> bool:
        if next(module.parameters(), None) is None:
            return False
        if torch.is_grad_enabled():
            self._reach(2 if module.training else 1)
        return True

    @guarded
    def _backward(self, _: Any) -> bool:
        self._reach(3)
        return True

    def _reach(self, stage: int) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        recorder = self._recorder_now()
        if not recorder.begun:
            recorder.begin()
        reached = self._stage if self._turn == turn_of(recorder) else 0
        if recorder.muted or stage <= reached:
            return
        for watcher in self._watchers:
            if stage < 3 or not reached:
                watcher.step_begins(recorder)
            if stage == 3:
                watcher.backward_begins(recorder)
        self._turn, self._stage = turn_of(recorder), stage
