"""One evaluation of one expression, and the file that these go to."""

from __future__ import annotations

import linecache
import os
import time
from typing import Any

from ..process import portable, trace
from .loading import REWRITTEN
from .sites import Site
from .values import Summary


class Event:
    """`sources` are the events that it was computed from, by what each is to it."""

    def __init__(self, kind: str, site: Site | None = None, visit: tuple[Any, ...] = ()) -> None:
        self.kind, self.site, self.visit = kind, site, visit
        self.number = self.order = 0  # given once it is written
        self.value: Summary = {}
        self.sources: dict[str, int] = {}
        self.facts: dict[str, Any] = {}
        self.elements: list[Event] = []  # of a tuple that was written out
        # Only while it runs:
        self.frame: Any = None
        self.callee: Any = None
        self.operands: dict[str, tuple[Event, Any]] = {}
        self.returned: dict[int, Event] = {}  # by the id of what the user's code returned within it
        self.counts: dict[Any, int] = {}
        self.literals: Any = None

    @property
    def bits(self) -> int | None:
        return self.value.get("bits")

    def part_for(self, target: str) -> Event:
        names = self.site.unpacks if self.site else ()
        return self.elements[names.index(target)] if target in names and len(names) == len(self.elements) else self

    def count(self, what: Any) -> int:
        self.counts[what] = self.counts.get(what, 0) + 1
        return self.counts[what]


def user_frame(frame: Any) -> Any:
    while frame is not None and frame.f_code.co_filename not in REWRITTEN:
        frame = frame.f_back
    return frame


def _code_at(path: str, line: int) -> str:
    return portable.source(linecache.getline(path, line).strip())


class EventLog:
    def __init__(self) -> None:
        self.written = 0
        self.step = 0
        self._waiting: list[dict[str, Any]] = []
        self._sites: set[int] = set()
        self._unseen: dict[tuple[str, int], int] = {}
        self._stacks: dict[tuple[tuple[str, int, str], ...], int] = {}

    def _next_number(self) -> int:
        self.written += 1
        return os.getpid() << 24 | self.written

    def stack_above(self, frame: Any) -> int:
        callers: list[tuple[str, int, str]] = []
        while (frame := user_frame(frame.f_back)) is not None and len(callers) < 12:
            line = frame.f_lineno or frame.f_code.co_firstlineno  # `except*` splits a group on no line
            callers.append((frame.f_code.co_filename, line, frame.f_code.co_name))
        if (key := tuple(callers)) not in self._stacks:
            self._stacks[key] = self._next_number()
            lines = [
                {"file": REWRITTEN[path], "line": line, "code": _code_at(path, line), "function": name}
                for path, line, name in callers
            ]
            self.note({"type": "stack", "number": self._stacks[key], "lines": lines})
        return self._stacks[key]

    def write(self, event: Event, value: Summary) -> Event:
        event.number, event.value, site = self._next_number(), value, event.site
        event.order = self.written
        if site is not None and site.index not in self._sites:
            self._sites.add(site.index)
            self.note({"type": "site", "key": site.key, **site.place})
        record = {"type": "event", "number": event.number, "kind": event.kind, "site": site and site.key}
        record.update(visit=event.visit, step=self.step, time=time.time(), sources=event.sources, **event.facts)
        self.note({**record, "value": {name: fact for name, fact in value.items() if fact is not False}})
        return event

    def effect(self, owner: Event | None, name: str, value: Summary, sources: dict[str, int], **facts: Any) -> Event:
        """A change to something that outlives `owner`. With no owner, no recorded line was seen to make it."""
        event = Event("unseen", None, (name,))
        if owner:  # two models may each have a tensor of that name
            namesakes = owner.count(("effect", name)) - 1
            event = Event("effect", owner.site, (*owner.visit, f"{name} {namesakes}" if namesakes else name))
        elif "holder" in facts:  # such as a trainer's update, which must pair with that of its own step
            when = facts["holder"], self.step
            self._unseen[when] = self._unseen.get(when, 0) + 1
            event.visit = (*when, self._unseen[when])
        event.sources, event.facts = sources, {**(owner.facts if owner else {}), "changes": name, **facts}
        return self.write(event, value)

    def note(self, record: dict[str, Any]) -> None:
        self._waiting.append(record)
        if len(self._waiting) > 2000:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            trace.append(trace.path_of(f"lines.{os.getpid()}"), *self._waiting)
            self._waiting = []

    def forked(self) -> None:
        self._waiting = []
