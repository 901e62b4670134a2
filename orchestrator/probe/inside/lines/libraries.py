"""Follows work through the libraries that a line hands it to: modules, transforms, loaders and the backward pass."""

from __future__ import annotations

import contextlib
import os
import sys
import types
import zlib
from typing import Any, Callable

import torch

from .. import private, wrapping
from ..inspection.parts import Part
from ..process import trace
from ..process.imports import is_a
from ..recording.closeup import Closeup
from .events import Event, user_frame
from .literals import public_name
from .loading import REWRITTEN
from .tracer import Tracer, marker

_ATTACHING = __name__.replace("lines.libraries", "hooks.attaching")
_AHEAD = 40  # steps by which a loader's workers may lead


class LibraryCalls:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._wrapped: set[type] = set()
        self._layers: set[wrapping.Layer] = set()
        self._fetched = self._settled_at = 0

    def install(self) -> None:
        """Before the rest of the probe wraps torch, so that these see what a replay in lockstep hands on."""
        self._tracer.step_now, self._tracer.on_made = _step_now, self._wrap_transform
        self._follow(torch.nn.Module, "__call__", "module")
        self._follow(torch.autograd, "backward", "backward")
        self._follow(private.LoaderIterator, "__next__", "batch")
        wrapping.around(private.LoaderIterator, "__next__", self._marked)
        for fetcher in (private.MapFetcher, private.StreamFetcher):
            wrapping.around(fetcher, "fetch", self._fetch)
        Closeup._add = self._tying(Closeup._add)  # type: ignore[method-assign]

    def uninstall(self) -> None:
        wrapping.take_off(self._layers)

    def _wrap_transform(self, made: Any) -> None:
        kind = type(made)
        call = next((vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base)), None)
        if type(call) is types.FunctionType and kind not in self._wrapped and not isinstance(made, torch.nn.Module):
            self._wrapped.add(kind)
            if call.__code__.co_filename not in (*REWRITTEN, wrapping.__file__):
                self._follow(kind, "__call__", "transform")

    def _follow(self, owner: Any, name: str, kind: str) -> None:
        tracer = self._tracer

        def followed(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            if tracer.stopped or tracer.thread.busy:
                return original(*args, **kwargs)
            event = tracer.shielded(self._begin, kind, sys._getframe(1), args, kwargs)
            return self._run(event, original, args, kwargs)

        self._layers.add(followed)
        wrapping.around(owner, name, followed)

    def _run(self, event: Event | None, original: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if event is None:
            return original(*args, **kwargs)
        try:
            result = original(*args, **kwargs)
        finally:
            outer = self._tracer.close(event)
        self._tracer.shielded(self._end, event, outer, result)
        return result

    def _begin(self, kind: str, frame: Any, args: Any, kwargs: Any) -> Event | None:
        tracer = self._tracer
        outer, (context, watched) = tracer.caller(frame), tracer.context()
        if outer is None and kind != "batch":
            return None
        if not watched:
            if outer:
                outer.facts["blind"] = True
            return None
        visit = (*outer.visit, context, kind, outer.count((context, kind))) if outer else (context, kind)
        event = Event(kind, outer.site if outer else None, visit)
        event.frame, event.facts["stack"] = outer and outer.frame, outer and outer.facts.get("stack")
        event.facts["within"] = True
        tracer.settle_unseen(args[:1] if kind == "module" else None)
        given = {"self" if number == 0 else str(number - 1): each for number, each in enumerate(args)}
        if kind == "backward":
            losses = args[0] if args else kwargs["tensors"]
            tracer.backward = tracer.backward or event
            given = {f"loss {n}": each for n, each in enumerate([losses] if torch.is_tensor(losses) else losses)}
        else:
            event.facts["call"] = public_name(type(args[0]), None, "")
            given.update({f"{name}=": each for name, each in kwargs.items()})
        if kind == "batch":
            given = {}
            event.sources.update({"self": outer.sources["self"]} if outer and "self" in outer.sources else {})
        for label, each in given.items():
            event.operands[label] = (self._operand(event, outer, label, each), each)
            event.sources[label] = event.operands[label][0].number
        if kind == "module":
            event.sources.update(tracer.state.sources_of(args[0]))
        elif kind == "transform":
            event.sources.update(tracer.provenance.held_by(args[0]))
        tracer.thread.running.append(event)
        return event

    def _operand(self, event: Event, outer: Event | None, label: str, value: Any) -> Event:
        tracer = self._tracer
        summary = tracer.summaries.of(value)
        operand = Event("name", event.site, (*event.visit, label))
        operand.facts["within"] = True
        passed = [one for one, each in (outer.operands.values() if outer else ()) if each is value]
        source = tracer.state.event_for(value) or tracer.provenance.by_value(value, summary)
        if passed and passed[0].bits == summary.get("bits"):
            source = passed[0]
        if source:
            operand.sources["value"] = source.number
        elif outer and outer.facts.get("within"):
            # The library made it, within the call that is running.
            is_part = is_a(value, "torch.nn", "Module") and outer.kind == "module"  # of the running module alone
            operand.kind, operand.sources = "inner", {"self": outer.sources["self"]} if is_part else dict(outer.sources)
            operand.facts.update(outer.facts)
        elif outer:
            operand.sources = dict(list(outer.sources.items())[-8:])
        return tracer.log.write(operand, summary)

    def _end(self, event: Event, outer: Event | None, result: Any) -> None:
        tracer = self._tracer
        if event.kind == "backward":
            tracer.state.settle(event)
        elif event.kind == "module":
            module = event.operands["self"][1]
            buffers = {each.data_ptr() for each in module.buffers(recurse=False)}
            tracer.state.settle(event, reread=buffers, near=[module])
        else:
            tracer.state.settle_generators(event)
        name = event.kind
        tracer.finish(event, result, tracer.summaries.of(result))
        if outer:
            tracer.give(outer, name, event, result)
        event.operands, event.returned = {}, {}

    def _marked(self, original: Callable[..., Any], iterator: Any) -> Any:
        if not self._tracer.stopped:
            self._mark_distance()
        return original(iterator)

    def _mark_distance(self) -> None:
        if not self._tracer.is_near(_step_now(), _AHEAD):
            open(marker("far"), "ab").close()
        else:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(marker("far"))

    def _fetch(self, original: Callable[..., Any], fetcher: Any, index: Any) -> Any:
        """Visits are counted by what is fetched, so that they pair up whichever process fetches it."""
        tracer = self._tracer
        worker = torch.utils.data.get_worker_info()
        if worker and not tracer.stopped:
            tracer.stop_if_over()
        if tracer.stopped:
            return original(fetcher, index)
        watched = not os.path.exists(marker("far")) if worker else tracer.context()[1]
        name = "stream" if isinstance(fetcher, private.StreamFetcher) else repr(index)
        self._fetched += 1
        context = f"batch {zlib.crc32(name.encode())} {self._fetched if name == 'stream' else ''}"
        outer_batch, tracer.thread.batch = tracer.thread.batch, (context, watched)
        try:
            event = tracer.shielded(self._begin_fetch, context, fetcher, sys._getframe(1)) if watched else None
            return self._run(event, original, (fetcher, index), {})
        finally:
            tracer.thread.batch = outer_batch
            tracer.log.flush() if worker else None

    def _begin_fetch(self, context: str, fetcher: Any, frame: Any) -> Event:
        event = Event("fetch", None, (context,))
        event.frame = user_frame(frame)
        event.facts.update(within=True, call=public_name(type(fetcher.dataset), None, ""))
        if maker := self._tracer.provenance.maker_of(fetcher.dataset):
            event.sources["self"] = maker.number
        if (running := self._tracer.thread.running) and running[-1].kind == "batch":
            event.facts["loader"] = running[-1].sources.get("self", 0)
        event.sources.update(self._tracer.provenance.held_by(fetcher.dataset))
        self._tracer.state.settle_generators(None)
        self._tracer.thread.running.append(event)
        return event

    def _tying(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """Ties each tensor of the closeup to the event that made it. The search starts from one of these."""
        tracer = self._tracer

        def add(closeup: Any, role: str, location: dict[str, Any], tensor: Any, *args: Any, **more: Any) -> Any:
            # No line made many tensors as one, or a shard.
            is_made_up = location.get("role") == "parameters" or isinstance(tensor, Part)
            is_wanted = role in tracer.orders["roles"] and not (is_made_up or tracer.stopped or tracer.thread.busy)
            source = tracer.shielded(self._source_of, closeup, role, location, tensor) if is_wanted else None
            crc = original(closeup, role, location, tensor, *args, **more)
            if source:
                place = {"location": location, "crc": crc, "rank": trace.rank(), "step": tracer.log.step}
                tracer.log.note({"type": "watched", "event": source.number, **place})
                tracer.log.flush()
            return crc

        return add

    def _source_of(self, closeup: Any, role: str, location: dict[str, Any], tensor: Any) -> Event | None:
        tracer = self._tracer
        tracer.context()
        if role in ("gradient", "init", "update"):
            if tracer.log.written != self._settled_at:
                tracer.settle_unseen(None)
                self._settled_at = tracer.log.written
            if role != "gradient":
                return tracer.state.tracked_event(tensor, location["name"])
            everything = closeup._registry.everything()
            parameter = next(each.tensor for each in everything if each.location == location)
            return None if parameter is None else tracer.state.gradient_event(parameter)
        return self._operand(Event("watched"), tracer.caller(sys._getframe(1)), "", tensor)


def _step_now() -> int:
    probe = getattr(sys.modules.get(_ATTACHING), "_probe", None)
    return probe.recorder.step if probe else 0
