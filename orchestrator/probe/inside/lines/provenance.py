"""Remembers which event last set each variable, and which last made or changed each object."""

from __future__ import annotations

import weakref
from typing import Any

from .events import Event
from .sites import Site
from .values import Summary, arrays_in, items_of

_PLAIN = (int, float, bool, str, type(None))


class Provenance:
    def __init__(self) -> None:
        self.scopes: dict[str, dict[str, Event]] = {}
        self.callers: dict[str, dict[str, Event]] = {}  # for each function, the operands of its latest call
        self.returned: dict[str, dict[int, Event]] = {}  # and what had been returned to its caller, by id
        self._by_name: dict[str, Event] = {}  # for what another module or a class set
        self._attributes: dict[tuple[int, str], Event] = {}
        self._objects: dict[int, tuple[Any, Event]] = {}
        self._by_value: dict[int | None, Event] = {}

    def bind(self, site: Site, event: Event) -> None:
        for name in site.binds:
            self.scopes.setdefault(site.scopes[0], {})[name] = self._by_name[name] = event.part_for(name)

    def bind_attribute(self, owner: Any, name: str, event: Event) -> None:
        self._attributes[id(owner), name] = self._by_name[name] = event

    def made(self, value: Any, event: Event) -> None:
        if type(value) in _PLAIN:
            return
        try:
            self._objects[id(value)] = weakref.ref(value), event
        except TypeError:  # holding on to it would change when it is freed
            self._objects[id(value)] = type(value), event
        if event.value.get("data"):
            self._by_value[event.bits] = event

    def maker_of(self, value: Any) -> Event | None:
        held, event = self._objects.get(id(value), (None, None))
        return event if held is type(value) or (type(held) is weakref.ref and held() is value) else None

    def exported(self, sent: dict[int, Any]) -> tuple[Any, Any, Any]:
        """In plain values, what another process must know of the objects that it is `sent`, which are by their ids."""
        makers = [(value, self.maker_of(value)) for key, value in sent.items() if key in self._objects]
        return (
            [(value, _plain(maker)) for value, maker in makers if maker],
            [(sent[key], name, _plain(event)) for (key, name), event in self._attributes.items() if key in sent],
            {name: _plain(event) for name, event in self._by_name.items()},
        )

    def adopt(self, makers: Any, attributes: Any, by_name: Any) -> None:
        for value, event in makers:
            self.made(value, _event(*event))
        self._attributes.update({(id(owner), name): _event(*event) for owner, name, event in attributes})
        self._by_name.update({name: _event(*event) for name, event in by_name.items()})

    def held_by(self, holder: Any, depth: int = 3) -> dict[str, int]:
        """The changes that lines made to what a library's object holds, behind its back."""
        found = {}
        for name, value in list(getattr(holder, "__dict__", {}).items())[:64]:
            for number, each in enumerate((value, *arrays_in(value))):
                if maker := self.maker_of(each):
                    found[f"state {name} {number}"] = maker.number
                    inner = self.held_by(each, depth - 1) if depth and maker.bits is None else {}
                    found.update({f"state {name} {label}": event for label, event in inner.items()})
        return found

    def by_value(self, value: Any, summary: Summary) -> Event | None:
        maker = self.maker_of(value)
        return maker if maker and _fits(maker, summary) else self._by_value.get(summary.get("bits", -1))

    def of_variable(self, site: Site, value: Any, summary: Summary) -> dict[str, Event]:
        function = site.parameter_of
        scopes = site.scopes[: site.scopes.index(function) + 1] if function in site.scopes else site.scopes
        bound = next((self.scopes[name][site.name] for name in scopes if site.name in self.scopes.get(name, ())), None)
        if bound is None and function:
            given = self.callers.get(function, {})
            default = self.scopes.get(f"{function} defaults", {}).get(site.name)
            named = [event for label, event in given.items() if label == f"{site.name}="]
            passed = [event for event in (*named, *given.values(), default) if event and event.bits is not None]
            bound = next((event for event in passed if event.bits == summary.get("bits")), None)
            if bound is None and self.by_value(value, summary) is None:
                gathered = self._gathered(value, self.returned.get(function, {}))
                return gathered or {f"given {label}": event for label, event in given.items()}
        elif bound is None and (elsewhere := self._by_name.get(site.name)) and _fits(elsewhere, summary):
            bound = elsewhere
        return self._best(bound, value, summary)

    def _gathered(self, value: Any, returned: dict[int, Event]) -> dict[str, Event]:
        """A library may collect what one user function returns for another, as a loader does for collating."""
        items = (returned and items_of(value)) or ()
        return {f"item {n}": returned[id(item)] for n, (_, item) in enumerate(items) if id(item) in returned}

    def of_attribute(self, owner: Any, name: str, value: Any, summary: Summary) -> dict[str, Event]:
        bound = self._attributes.get((id(owner), name))
        if bound is None and (elsewhere := self._by_name.get(name)) and elsewhere.bits is not None:
            bound = elsewhere if _fits(elsewhere, summary) else None
        return self._best(bound, value, summary)

    def _best(self, bound: Event | None, value: Any, summary: Summary) -> dict[str, Event]:
        maker = self.maker_of(value)
        changed_since = maker and maker.kind == "effect" and (bound is None or maker.order > bound.order)
        if bound and bound.bits == summary.get("bits") and not changed_since:
            return {"value": bound}
        found = maker if changed_since else self.by_value(value, summary) or bound or maker
        return {"value": found} if found else {}


def _plain(event: Event) -> tuple[str, int, int, Summary]:
    return event.kind, event.number, event.order, event.value


def _event(kind: str, number: int, order: int, value: Summary) -> Event:
    event = Event(kind)
    event.number, event.order, event.value = number, order, value
    return event


def _fits(event: Event, summary: Summary) -> bool:
    return event.bits is None or "bits" not in summary or event.bits == summary["bits"]
