"""Which of the script's lines make one step's batch, loss and settings, and which change its gradients.

Between runs on other numbers of ranks no single value pairs up, but the whole gradient does, at any line.
"""

from __future__ import annotations

import linecache
import os
import sys
import traceback
import weakref
from typing import TYPE_CHECKING, Any, Callable

import torch

from ..inspection.fingerprints import checksum, folded
from ..inspection.tensors import has_values, nodes_behind, tensors_in
from ..lockstep.activity import busy
from ..process import trace
from ..process.frames import is_script, module_of
from ..process.trace import guarded
from ..wrapping import around, calls

if TYPE_CHECKING:
    from .recorder import Recorder

_MOST_READINGS = 2000


class History:
    def __init__(self, recorder_now: Callable[[], Recorder], step: int, workdir: str) -> None:
        self._recorder_now, self._step, self._workdir = recorder_now, step, workdir
        self._makers: dict[int, tuple[Any, dict[str, Any]]] = {}  # by a tensor's id
        self._running: dict[int, dict[str, Any]] = {}  # the line that each frame is at, by its id
        self._state: int | None = None  # the gradients' checksum, from the end of a backward pass on
        self._is_after_backward = False
        self._has_passed = self._in_backward = False
        self._settings: list[Any] = []
        self._setter: dict[str, Any] | None = None  # the last line to change the optimizers' settings
        self._readings = 0
        around(torch.nn.Module, "__call__", self._called)
        around(torch.autograd, "backward", self._backward)
        frame: Any = sys._getframe()
        while frame:
            frame.f_trace, frame = self._on_line if _is_users(frame) else None, frame.f_back
        sys.settrace(self._on_call)

    def _on_call(self, frame: Any, *_: Any) -> Any:
        """Within a model or a backward pass, shards are gathered and gradients are half made."""
        return self._on_line if calls.inner is None and not self._in_backward and _is_users(frame) else None

    @property
    def _recorder(self) -> Recorder:
        return self._recorder_now()

    @property
    def _is_due(self) -> bool:
        return self._recorder.step == self._step and not self._recorder.muted

    def _called(self, original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if calls.inner is None and self._is_due and torch.is_grad_enabled() and not self._has_passed:
            self._has_passed = any(True for _ in module.parameters())
            self._note_maker("batch", (args, kwargs) if self._has_passed else ())
        return original(module, *args, **kwargs)

    def _backward(self, original: Any, tensors: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_due:
            self._note_maker("loss", [tensors])
            self._write("setting", self._setter)
            self._state, self._is_after_backward = None, True
        before, self._in_backward = self._in_backward, True
        try:
            return original(tensors, *args, **kwargs)
        finally:
            self._in_backward = before

    @guarded
    def _note_maker(self, what: str, values: Any) -> None:
        for _, tensor in list(tensors_in(values))[:1]:
            known = [(made, line) for alive, line in self._makers.values() if (made := alive()) is not None]
            lines = [line for made, line in known if made is tensor]
            if not lines and _is_in_a_library():  # which may have scaled the script's loss
                by_node = {made.grad_fn: line for made, line in known}
                lines = [by_node[node] for node in nodes_behind([tensor]) if node in by_node]
            self._write(what, next(iter(lines or [*self._running.values()][-1:]), None))

    def _write(self, what: str, line: dict[str, Any] | None) -> None:
        if line:
            code = linecache.getline(line["file"], line["line"]).strip()
            place = {**line, "file": os.path.relpath(line["file"], self._workdir), "code": code}
            trace.append(trace.path_of("history", trace.rank()), {"type": what, **place})

    def _on_line(self, frame: Any, event: str, result: Any) -> Any:
        finished = self._running.pop(id(frame), None)
        if finished and self._recorder.step <= self._step:
            self._follow_settings(finished)
        if finished and self._is_due:
            self._after(finished, [*frame.f_locals.values(), result])
        if event != "return":
            file = frame.f_code.co_filename
            self._running[id(frame)] = {"file": file, "line": frame.f_lineno, "function": frame.f_code.co_name}
        return self._on_line

    @guarded
    def _follow_settings(self, line: dict[str, Any]) -> None:
        groups = (group for each in self._recorder.optimizers.alive() for group in each.param_groups)
        settings = [value for group in groups for value in group.values() if isinstance(value, (float, tuple))]
        if settings != self._settings:
            self._settings, self._setter = settings, line

    @guarded
    def _after(self, line: dict[str, Any], values: list[Any]) -> None:
        for value in values:
            if isinstance(value, torch.Tensor) and self._makers.get(id(value), (lambda: None,))[0]() is not value:
                self._makers[id(value)] = weakref.ref(value), line
        if not self._is_after_backward or self._readings > _MOST_READINGS:
            return
        self._readings += 1
        with busy():
            gradients = self._gradients()
            state = checksum(folded(gradients)) if gradients else 0
            if self._state is None and gradients:
                self._recorder.closeup.add_together("backward", gradients, stage="gradients")
                self._write("passed", line)
            elif self._state and state != self._state:
                self._write("change", line)
        self._state = state

    def _gradients(self) -> list[Any]:
        recorder = self._recorder
        given = [(each, each.grad) for each in recorder.optimizers.parameters() if each.grad is not None]
        shares = (share for pair in given for _, share in recorder.registry.split(*pair))
        return list(filter(has_values, shares))


def _is_users(frame: Any) -> bool:
    return is_script(frame) and not frame.f_code.co_filename.startswith("<")


def _is_in_a_library() -> bool:
    """Whether something other than the script has called torch."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return not is_script(next(each for each in frames if not module_of(each).startswith(("torch.", "_orch_probe."))))
