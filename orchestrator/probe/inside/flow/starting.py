"""Starts the flow's record in a replay, adds what leaves the program, and writes it all at the end."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import json
import os
import sys
import time
from typing import Any, Iterator

from ..lines import loading
from ..lockstep import exchange
from ..lockstep.activity import busy
from ..process import trace
from ..process.imports import after_import
from ..results.outlets import Outlets, parts_of
from . import arrays, expressions
from .choices import Choices
from .graph import Flow
from .sessions import Sessions

_DEEPEST = 16


@trace.guarded
def start() -> None:
    orders = json.loads(os.environ["ORCH_PROBE"])
    if "--multiprocessing-fork" not in sys.argv:  # a loader's worker; its batches are leaves where they arrive
        _Program(orders["watch"]["flow"], orders["own_folders"])


class _Program(Outlets):
    def __init__(self, orders: dict[str, Any], own_folders: list[str]) -> None:
        self._stem = f"{trace.rank():04}-{time.time_ns()}"
        data = open(_outgoing(f"flow/{self._stem}.bin"), "wb", buffering=0)  # noqa: SIM115
        self._flow = flow = Flow(own_folders[0], data, orders)
        self._choices = Choices(flow, _their_choices())
        self._tensors: Any = None
        self._models: Any = None
        self._opened: dict[str, int | None] = {}  # where each file was last opened for writing
        super().__init__(own_folders)
        sys.addaudithook(self._note_opening)
        if orders.get("detailed"):
            os.environ["JAX_DISABLE_JIT"] = "1"
        if not orders.get("as_written"):
            setattr(builtins, expressions.HOOKS, expressions.Hooks(flow, self._choices))
            loading.rewrite_files_in(own_folders[0], self._rewritten)
        after_import("torch", self._follow_operators)
        after_import("onnxruntime", Sessions(flow).follow)
        os.register_at_fork(after_in_child=lambda: setattr(flow, "is_on", False))
        atexit.register(self._end)

    def _rewritten(self, source: str, _path: str) -> Any:
        if tree := expressions.rewritten(source):
            self._flow.mention("rewritten")
        return tree

    def _follow_operators(self, _torch: Any) -> None:
        from . import models, tensors

        if self._flow.orders.get("lifted"):
            models.lift()
        self._tensors = tensors.Tensors(self._flow, self._choices)
        self._models = models.Models(self._tensors)
        self._tensors.follow_escapes()
        self._models.follow()
        self._tensors.start()

    def _note_opening(self, event: str, arguments: Any) -> None:
        if event == "open" and isinstance(arguments[0], str) and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._opened[os.path.basename(arguments[0])] = self._flow.places.here()

    def _has_begun(self) -> bool:
        return self._flow.is_on

    def _write(self, kind: str, **facts: Any) -> None:
        flow = self._flow
        if facts.get("source") or flow.count or flow.has_left or not facts.get("lines"):
            is_read_back = facts.get("source") and not facts.get("is_save")
            site = self._opened.get(facts["source"]) if is_read_back else flow.places.here()
            flow.note(kind, site=site, step=flow.calls, **facts)

    def _take_apart(self, source: str, content: Any) -> list[str]:
        flow, lines = self._flow, []
        site = flow.places.here()
        with busy():
            for key, value in _leaves(content, "", set()):
                if isinstance(value, (int, float, str)):
                    lines.append(f"{key} = {value}"[:400])
                    continue
                is_tensor = arrays.is_tensor(value)
                origin = self._tensors.read(value, site) if is_tensor else flow.known(value, site)
                saved = flow.add(value, "saved", [origin], site)
                flow.note("saved", values=[saved], source=source, key=key, step=flow.calls, is_tensor=is_tensor)
        return lines

    @trace.guarded
    def _end(self) -> None:
        if not self._flow.is_on:
            return
        self.finish()
        if self._models:
            self._models.note_vocabulary()
            self._tensors.stop()
        with open(_outgoing(f"flow/{self._stem}.json"), "w") as file:
            file.write(json.dumps(self._flow.finished()))
        with open(_outgoing(f"choices/{self._stem}.json"), "w") as file:
            file.write(json.dumps(self._choices.made))


def _outgoing(name: str) -> str:
    return exchange.outgoing(name, is_needed=True) or ""


def _their_choices() -> list[list[float]]:
    folder, found = exchange.handed(""), []
    for name in sorted(os.listdir(folder)) if folder else ():
        with open(f"{folder}/{name}") as file:
            found += json.load(file)
    return found


def _leaves(value: Any, key: str, within: set[int]) -> Iterator[tuple[str, Any]]:
    if arrays.is_tensor(value):
        from .tensors import has_numbers

        yield from [(key, value)] * has_numbers(value)
    elif arrays.is_array(value) or isinstance(value, (int, float, str)):
        yield key, value
    elif len(within) < _DEEPEST and id(value) not in within and not isinstance(value, (bytes, type)):
        with contextlib.suppress(AttributeError):
            value = value.tolist()  # an array of texts
        for name, part in parts_of(value):
            yield from _leaves(part, f"{key}.{name}".strip("."), within | {id(value)})
