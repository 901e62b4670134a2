"""The functions that rewritten code calls. Each hands its value back untouched."""

from __future__ import annotations

import builtins
import contextlib
import json
import os
import sys
from typing import Any, Callable, Iterator

from ..process import portable
from ..process.imports import after_import
from ..process.trace import guarded
from . import loading, originals, spawning
from .rewriting import HOOKS
from .sites import SITES, Site
from .tracer import Tracer

_tracer: Tracer
_is_compiling: Callable[[], bool] = bool
_ENDED = object()
_has_compiled = False
_undoings: list[Callable[[], None]] = []


@guarded
def start() -> None:
    global _tracer
    orders = json.loads(os.environ["ORCH_PROBE"])
    _tracer = Tracer(orders["watch"]["lines"])
    setattr(builtins, HOOKS, sys.modules[__name__])
    # A fork server runs the script's top level for its workers, and would never write what it recorded.
    os.register_at_fork(before=_tracer.log.flush, after_in_child=_tracer.forked)
    loading.rewrite_files_in(orders["own_folders"][0])
    if portable.IS_ON:
        portable.note_interpreter()
        after_import("torch", portable.note_interpreter)
        _tracer.on_stop = _step_aside
    _tracer.stop_if_over()
    if not _tracer.stopped:
        after_import("torch", _join_torch)
        after_import("multiprocessing.reduction", lambda reduction: spawning.follow(reduction, _tracer))


@guarded
def _step_aside() -> None:
    """A recorded job may go on for days, and should do so at its own speed."""
    loading.is_rewriting = False
    for site in SITES:
        site.latest = None
    if not _has_compiled:  # or torch would compile all over again
        originals.restore_all(loading.REWRITTEN)
        for undo in _undoings:
            undo()
    if not loading.hooks_are_global:
        never = frozenset().__contains__  # for the code that is running now: the cheapest call that there is
        globals().update(on=never, enter=never)


@guarded
def _before_compiling() -> None:
    global _has_compiled
    if not _has_compiled:
        loading.make_hooks_global()
        globals().update(_TRACEABLE)
        if _tracer.orders.get("is_brief"):  # the job itself, whose graphs must be as they would be alone
            _tracer.stop()
        _has_compiled = True


def _join_torch(_torch: Any) -> None:
    global _is_compiling
    from ..hooks.compiling import is_compiling, stay_out_of_graphs
    from .libraries import LibraryCalls

    _is_compiling = is_compiling
    calls = LibraryCalls(_tracer)
    calls.install()
    _undoings.append(calls.uninstall)
    stay_out_of_graphs(_before_compiling)


def on(site: int) -> bool:
    return not _is_compiling() and _tracer.wants(SITES[site])


def enter(site: int) -> None:
    if not (_is_compiling() or _tracer.stopped or _tracer.thread.busy):
        _tracer.enter(SITES[site], sys._getframe(1))


_TRACEABLE = {"on": on, "enter": enter}


def begin(site: int) -> Any:
    return _tracer.shielded(_tracer.begin, SITES[site], sys._getframe(1))


def end(event: Any, value: Any) -> Any:
    if event:
        _tracer.shielded(_tracer.end, event, value)
    return value


def calling(callee: Any) -> Any:
    if _tracer.thread.running:
        _tracer.thread.running[-1].callee = callee
    return callee


def stored(value: Any) -> None:
    if _tracer.thread.running:
        _tracer.thread.running[-1].returned[0] = value


def storing(site: int) -> Any:
    return _storing(_tracer.shielded(_tracer.begin, SITES[site], sys._getframe(1)))


@contextlib.contextmanager
def _storing(event: Any) -> Iterator[None]:
    try:
        yield
    finally:
        if event and 0 in event.returned:
            end(event, event.returned.pop(0))
        elif event:
            sets_item = any(label.startswith("index") for label in event.operands)
            end(event, None if sets_item else event.operands.get("value", (None, None))[1])


def each(site: int, iterable: Any) -> Any:
    if _is_compiling() or _tracer.stopped or _tracer.thread.busy:
        return iterable
    return _items(SITES[site], iterable, iter(iterable))


def _items(site: Site, iterable: Any, iterator: Any) -> Iterator[Any]:
    source = site.guard.latest if site.guard else None
    holder = iterable if hasattr(iterable, "shape") else None
    del iterable
    while not _tracer.stopped:
        event = _tracer.shielded(_tracer.begin, site, sys._getframe(1)) if _tracer.wants(site) else None
        if event and source:
            event.operands["self"], event.sources["self"] = (source, holder), source.number
        box = [next(iterator, _ENDED)]
        if box[0] is _ENDED:
            if event:
                _tracer.close(event)
            return
        yield end(event, box.pop())
    while (box := [next(iterator, _ENDED)])[0] is not _ENDED:  # `yield from` would close a generator on `break`
        yield box.pop()
