"""Turns the calls that rewritten code makes into events: each a value, and the events that it came from."""

from __future__ import annotations

import os
import sys
import threading
import time
from typing import Any, Callable

from ..process import portable, trace
from ..process.imports import is_a
from .events import Event, EventLog, user_frame
from .literals import Literals, public_name
from .loading import REWRITTEN
from .provenance import Provenance
from .sites import Site
from .state import TrainingState
from .values import Summaries, arrays_in, is_array

_RARE = 4  # visits of a line that are recorded whatever the step
_LONG = 64  # items, past which a container isn't read merely to index it or to add to it
_MOST_RETURNS = 20_000
_READS = ("name", "attribute", "item", "next")


class _Thread(threading.local):
    def __init__(self) -> None:
        self.running: list[Event] = []
        self.busy = False
        self.batch: Any = None  # within a loader's fetch: what it fetches, and whether that is recorded


class Tracer:
    """`orders` has the watched `windows`, the axes' values as `settings`, limits, and perhaps a call to `capture`."""

    def __init__(self, orders: dict[str, Any]) -> None:
        self.orders, self.thread, self.log, self.provenance = orders, _Thread(), EventLog(), Provenance()
        self.summaries = Summaries(orders["settings"], orders["items"], orders.get("values", float("inf")))
        self.state = TrainingState(self.log, self.summaries, self.provenance.maker_of)
        self.step_now: Callable[[], int] = lambda: 0
        self.on_made: Callable[[Any], None] = lambda value: None
        self.on_stop: Callable[[], None] = lambda: None
        self.stopped = False
        self.backward: Event | None = None  # while one runs; on a GPU, its hooks run in another thread
        self._last_step = max((last for _, last in orders["windows"]), default=-1)
        self._limits = {name: orders[name] for name in ("seconds", "events", "values") if name in orders}
        self._seconds = 0.0
        self._settled_in = 0
        self._has_skipped = False  # a line, since all of the state was last looked at

    def forked(self) -> None:
        self.thread.running = []
        self.log.forked()

    def shielded(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Nothing that the tracer does is itself traced, and none of its faults reaches the script."""
        self.thread.busy, started = True, time.monotonic()
        try:
            return work(*arguments)
        except Exception as error:
            trace.report_fault("following lines", error)
            return self.stop("fault")
        finally:
            self.thread.busy = False
            self._seconds += time.monotonic() - started
            spent = {"seconds": self._seconds, "events": self.log.written, "values": self.summaries.values_read}
            if reached := {name: self._limits[name] for name in self._limits if spent[name] > self._limits[name]}:
                self.stop("limit", limits=reached)

    def stop(self, reason: str | None = None, **facts: Any) -> None:
        if not self.stopped:
            self.stopped = True
            if reason:
                self.log.note({"type": "stopped", "reason": reason, **facts})
            self.log.flush()
            self.on_stop()

    def stop_if_over(self) -> None:
        """For a process that knows no step, such as a loader's worker."""
        if self._last_step < 0 or os.path.exists(marker("over")):
            self.stop()

    def context(self) -> tuple[Any, bool]:
        """What visits are counted in, and whether it is watched."""
        self.log.step = step = self.step_now()
        if step > self._last_step and portable.IS_ON and not self.stopped:
            open(marker("over"), "ab").close()
            self.stop()
        return self.thread.batch or (step, step == 0 or self.is_near(step, 0))

    def is_near(self, step: int, ahead: int) -> bool:
        return any(first - ahead <= step <= last for first, last in self.orders["windows"])

    def wants(self, site: Site) -> bool:
        if self.stopped or self.thread.busy:
            return False
        context, watched = self.context()
        if site.context != context:
            site.context, site.visits = context, 0
        site.visits += 1
        site.total += 1
        visits = site.visits
        if site.total <= _RARE or (watched and (visits <= self.orders["visits"] or not visits & (visits - 1))):
            return True
        if watched and visits == self.orders["visits"] + 1:
            self.log.note({"type": "skipped"})
        site.latest, self._has_skipped = None, True
        self.summaries.stores += site.kind == "store"
        if self.thread.running:
            self.thread.running[-1].facts["blind"] = True
        return False

    def caller(self, frame: Any) -> Event | None:
        """The running event that led to this frame, unless a line that isn't recorded lies between."""
        running = self.thread.running
        return running[-1] if running and running[-1].frame is user_frame(frame) else None

    def enter(self, site: Site, frame: Any) -> None:
        caller = self.caller(frame.f_back)
        self.provenance.scopes[site.scopes[0]] = {}
        operands = caller.operands.items() if caller else ()
        self.provenance.callers[site.scopes[0]] = {label: event for label, (event, _) in operands}
        self.provenance.returned[site.scopes[0]] = caller.returned if caller else {}
        if caller and caller.frame is frame.f_back:
            caller.facts["own"] = True

    def begin(self, site: Site, frame: Any) -> Event:
        running = self.thread.running
        if getattr(getattr(sys.gettrace(), "__code__", None), "co_filename", "") in REWRITTEN:
            self.stop("tracer")  # it would run recorded lines at every call
        if site.label and running:
            event = Event(site.kind, site, running[-1].visit)
            event.facts["stack"] = running[-1].facts.get("stack")
            if "test" in running[-1].sources:  # a branch of `a if test else b`
                event.facts["guard"] = running[-1].sources["test"]
        else:
            if not site.is_nested:  # what an exception left open in this frame is over
                del running[next((n for n, each in enumerate(running) if each.frame is frame), len(running)) :]
            event = Event(site.kind, site, (site.context, site.visits))
            event.facts["stack"] = self.log.stack_above(frame)
            if site.guard and site.guard.latest:
                event.facts["guard"] = site.guard.latest.number
            self.settle_unseen(None if self._has_skipped else ())
        if self.orders.get("capture") == [site.key, *event.visit]:
            event.literals = Literals()
        event.frame = frame
        running.append(event)
        return event

    def settle_unseen(self, near: Any) -> None:
        near = self.reach(near)
        self.state.settle(self.backward, everything=self._settled_in != self.log.step, near=near)
        self._settled_in, self._has_skipped = self.log.step, self._has_skipped and near is not None

    def reach(self, values: Any) -> Any:
        """What a line may have changed; None for anything. Within a model, that would cost lines times parameters."""
        return values if any(map(_is_a_models, self.thread.running)) else None

    def close(self, event: Event) -> Event | None:
        """Gives the event that it ran within."""
        running = self.thread.running
        if event in running:
            del running[running.index(event) :]
        else:
            event.facts["blind"] = True
        event.frame = None
        if event is self.backward:
            self.backward = None
        return running[-1] if running else None

    def end(self, event: Event, value: Any, *, has_value: bool = True) -> None:
        outer, site = self.close(event), event.site
        if self.stopped or site is None:
            return
        self.context()
        if site.label == "self" and type(value) in (list, dict) and len(value) > _LONG:
            summary = {"text": f"a {type(value).__name__} of {len(value)}", "partial": True}
        else:
            summary = self.summaries.of(value) if has_value else {"text": "", "partial": True}
        if event.kind in ("call", "store", "next"):
            self._after_effects(event, value)
        if event.kind == "display" or (event.kind == "store" and "value" in event.operands):
            parts = [part for part, _ in event.operands.values()]
            event.elements = parts if event.kind == "display" else event.operands["value"][0].elements
        self.finish(event, value, summary)
        self.provenance.bind(site, event)
        site.latest = event
        if event.kind == "store":
            self._bind_attributes(event)
        if event.literals:
            self.log.note(event.literals.record(event, value))
        if outer and site.label:
            outer.operands[site.label], outer.sources[site.label] = (event, value), event.number
            if outer.literals:
                outer.literals.add(site.label, value)
        elif outer and site.returns:
            self.give(outer, site.key, event, value)
        if site.label != "self" and not site.label.startswith("target"):
            event.operands = {}
        event.callee, event.returned = None, {}

    def give(self, outer: Event, name: str, event: Event, value: Any) -> None:
        if len(outer.sources) > _MOST_RETURNS:
            outer.facts["blind"] = True
            return
        outer.sources[f"return {name} {outer.count(name)}"] = event.number
        outer.returned[id(value)] = event

    def finish(self, event: Event, value: Any, summary: dict[str, Any]) -> None:
        """Links the event to where its value came from, and writes it."""
        returned = event.returned.get(id(value)) if value is not None else None
        if returned and returned.bits == summary.get("bits") and event.kind != "other":
            event.kind, event.sources, event.elements = "copy", {"value": returned.number}, returned.elements
            event.facts.pop("blind", None)
        elif event.kind in _READS or _is_lookup(event, value):
            self._link(event, value, summary)
        self.log.write(event, summary)
        if event.kind == "name":
            return
        for each in {id(each): each for each in (value, *arrays_in(value))}.values():
            maker = self.provenance.maker_of(each)
            is_new = maker is None or (each is value and maker.bits != event.bits and event.kind not in _READS)
            if is_new or (type(each) in (list, dict, tuple) and event.kind not in (*_READS, "copy")):
                item = event if each is value else self._item(event, each)
                self.provenance.made(each, item)
        if event.kind == "call":
            self.state.adopt(value, event)
            self.on_made(value)

    def _item(self, whole: Event, array: Any) -> Event:
        item = Event("name", whole.site, (*whole.visit, whole.count("item")))
        item.sources = {"value": whole.number}
        return self.log.write(item, self.summaries.of(array))

    def _link(self, event: Event, value: Any, summary: dict[str, Any]) -> None:
        assert event.site
        holder, owner = event.operands.get("self", (None, None))
        found: dict[str, Event] = {}
        if event.kind == "name":
            found = self.provenance.of_variable(event.site, value, summary)
        elif event.kind == "attribute" and event.site.name == "grad" and is_a(owner, "torch", "Tensor"):
            found = {"value": self.state.gradient_event(owner)} if getattr(owner, "is_leaf", False) else {}
        elif event.kind == "attribute" and event.site.name == "training" and is_a(owner, "torch.nn", "Module"):
            found = {"value": self.state.mode_event(owner)}
        elif event.kind == "attribute" and not is_array(owner):
            found = self.provenance.of_attribute(owner, event.site.name, value, summary)
        elif holder and not is_array(owner) and (maker := self.provenance.maker_of(value)):
            found = {"value": maker} if maker.bits == summary.get("bits") else {}
        tracked = self.state.event_for(value)
        if tracked and not (found.get("value") and found["value"].order > tracked.order and event.kind == "name"):
            found = {"value": tracked}
        if found and event.kind != "name":
            event.sources.pop("self", None)
        event.sources.update({label: source.number for label, source in found.items()})
        if event.kind != "attribute" or found or type(owner).__module__ in ("__main__", "__mp_main__"):
            event.facts["selects"] = not is_array(owner)

    def _after_effects(self, event: Event, value: Any) -> None:
        assert event.site
        if event.callee is not None and not event.facts.get("own"):
            event.facts["call"] = public_name(
                event.callee, event.operands.get("self", (None, None))[1], event.site.name
            )
        held = self._held(event)
        writes = event.kind == "store" or value is None or "out=" in event.operands
        near = [each for _, _, each in held if is_array(each)]
        for _, each in event.operands.values():
            if is_a(each, "torch.nn", "Module") and event.kind == "call" and not event.returned:
                event.sources.update(self.state.sources_of(each))
                near.append(each)
        for _, _, each in held:
            self.summaries.forget(each) if writes else None
        written = event.kind == "store" or event.site.name.endswith("_") or event.facts.get("call", "").endswith("_")
        addresses = {each.data_ptr() for _, _, each in held if written and _is_dense(each)}
        self.state.settle(event, reread=addresses, near=self.reach(near))
        for label, operand, each in held:
            self._note_change(event, label, operand, each)

    def _held(self, event: Event) -> list[tuple[str, Event, Any]]:
        """The objects that it was given, and those that they are parts of."""
        held = []
        for label, (operand, each) in event.operands.items():
            held.append((label, operand, each))
            while operand.kind in ("item", "attribute") and "self" in operand.operands:
                operand, each = operand.operands["self"]
                held += [("whole", operand, each)] * (is_array(each) or type(each) in (list, dict))
        return held

    def _note_change(self, event: Event, label: str, operand: Event, value: Any) -> None:
        assert event.site
        is_module = is_a(value, "torch.nn", "Module")
        if operand.value.get("fixed") or type(value) in (int, float, str, bool, tuple) or self.state.event_for(value):
            return
        if is_module and label == "self" and event.site.name in ("train", "eval"):
            self.state.set_mode(value, event)
        if operand.bits is None:
            summary = operand.value
            works_on_it = label == "self" and not is_module and not event.facts.get("own") and event.kind == "call"
            is_routine = is_a(value, "torch.optim", "Optimizer") and event.site.name in ("step", "zero_grad")
            if is_routine or not (works_on_it or (label.startswith(("target", "whole")) and event.kind == "store")):
                return
        else:
            summary, maker = self.summaries.of(value), self.provenance.maker_of(value)
            is_known = maker and maker.order > operand.order and maker.bits == summary.get("bits")
            if is_known or summary.get("bits") == operand.bits:
                return
        assert operand.site
        sources = {**event.sources, "before": operand.number}
        self.provenance.made(value, self.log.effect(event, operand.site.place["text"], summary, sources))

    def _bind_attributes(self, event: Event) -> None:
        for label, (_, owner) in event.operands.items():
            if label.startswith("target ") and not label[7].isdigit():
                self.provenance.bind_attribute(owner, label[7:], event.part_for(label))


def _is_a_models(event: Event) -> bool:
    """Whether it calls a module, or makes one."""
    base = getattr(sys.modules.get("torch.nn"), "Module", ())
    return event.kind == "module" or (issubclass(type(event.callee), type) and issubclass(event.callee, base))


def _is_lookup(event: Event, value: Any) -> bool:
    """A dict's method that hands out a tensor which the dict already held."""
    owner = event.operands.get("self", (None, None))[1]
    return event.kind == "call" and issubclass(type(owner), dict) and is_array(value)


def _is_dense(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch) and type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided  # type: ignore[union-attr]


def marker(name: str) -> str:
    """A file whose presence tells a loader's workers that watched steps are `far` off, or that they are `over`."""
    return os.path.join(os.environ["ORCH_PROBE_FOLDER"], f"lines.{name}")
