"""One replay's values, and what became of them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from orchestrator.records.differences import TensorSummary
from orchestrator.records.explanations import SourceLine

Record = Mapping[str, Any]
Part = tuple[Sequence[Record], Any]  # one process's records, and the bytes of its values


@dataclass(frozen=True)
class Site:
    lines: tuple[SourceLine, ...] = ()  # the user's, innermost first
    is_direct: bool = True  # the line called the operation itself, and not a layer or a library
    library: str = ""


@dataclass(eq=False, kw_only=True)
class Value:
    number: int
    op: str
    inputs: list["Value"]
    shape: tuple[int, ...]
    dtype: str
    site: Site
    call: int | None  # of the model that made it
    facts: Record
    array: np.ndarray | None  # None where only its sums were kept
    depth: int
    users: list["Value"] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<{self.number} {self.op} {self.shape} {[line.line for line in self.site.lines]}>"

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def summary(self) -> TensorSummary:
        if self.array is None:
            total, _, squares = self.facts["sums"]
            return TensorSummary(dtype=self.dtype, shape=self.shape, mean=total / self.size, norm=squares**0.5)
        finite = self.array[np.isfinite(self.array)].astype(float)
        figures = (finite.min(), finite.max(), finite.mean(), np.linalg.norm(finite)) if finite.size else ()
        named: dict[str, Any] = dict(zip(("minimum", "maximum", "mean", "norm"), map(float, figures), strict=False))
        return TensorSummary(dtype=self.dtype, shape=self.shape, non_finite=self.size - finite.size, **named)


@dataclass(frozen=True, eq=False)
class Output:
    """Of a model's call."""

    value: Value
    key: str
    call: Record


class Flow:
    def __init__(self, parts: Iterable[Part]) -> None:
        self.values: list[Value] = []
        self.events: list[Record] = []  # with values and sites in place of their numbers
        for records, data in parts:
            self._read(records, data)
        self._by_type: dict[str, list[Record]] = defaultdict(list)
        for event in self.events:
            self._by_type[event["type"]].append(event)
        self.facts = {event["fact"] for event in self.all("fact")}

    def _read(self, records: Sequence[Record], data: Any) -> None:
        sites: dict[int | None, Site] = {None: Site()}
        own: list[Value] = []
        calls = sum(event["type"] == "call" for event in self.events)
        for record in records:
            if record["type"] == "site":
                lines = tuple(SourceLine(**line) for line in record["lines"])
                sites[len(sites) - 1] = Site(lines, record["is_direct"], record["library"])
            elif record["type"] == "value":
                own.append(self._value(record, [own[at] for at in record["inputs"]], sites, data, calls))
            else:
                named = {key: {n: own[at] for n, at in record[key].items()} for key in record.keys() & _BY_NAME}
                values = [own[at] for at in record.get("values", ())]
                step, site = record.get("step", 0) + calls, sites[record.get("site")]
                self.events.append({**record, **named, "values": values, "site": site, "step": step})

    def _value(self, record: Record, inputs: list[Value], sites: Mapping[Any, Site], data: Any, calls: int) -> Value:
        dtype, shape, array = record["dtype"], tuple(record["shape"]), None
        if "at" in record:
            kind = "<f8" if dtype == "float64" else "<f4" if "float" in dtype else "<i8"
            array = np.frombuffer(data, kind, math.prod(shape), record["at"]).reshape(shape)
        value = Value(
            number=len(self.values),
            op=record["op"],
            inputs=inputs,
            shape=shape,
            dtype=dtype,
            site=sites[record["site"]],
            call=None if record["call"] is None else record["call"] + calls,
            facts=record,
            array=array,
            depth=1 + max((each.depth for each in inputs), default=0),
        )
        for source in inputs if not record.get("is_shadow") else ():
            source.users.append(value)
        self.values.append(value)
        return value

    def all(self, kind: str) -> list[Record]:
        return self._by_type[kind]

    @cached_property
    def leaving(self) -> dict[Value, None]:
        """In their order: those that became a number, a text or a file."""
        kinds = ("escape", "saved", "choice")
        return {value: None for event in self.events if event["type"] in kinds for value in event["values"]}

    @cached_property
    def weights(self) -> set[Value]:
        return {value for event in self.all("state") for value in event["state"].values()}

    @cached_property
    def live(self) -> set[Value]:
        return ancestors([*self.leaving, *(each.value for each in self.outputs)])

    @cached_property
    def outputs(self) -> list[Output]:
        """Those that reach the outside without passing through another call. The rest, such as a cache, lead there."""
        direct = ancestors((each for each in self.leaving if _is_outside(each)), _is_outside)
        made = [Output(value, key, call) for call in self.all("call") for key, value in call["outputs"].items()]
        is_blind = "full" in self.facts
        found = {each for each in made if each.value in direct or each.call["is_blind"] or is_blind}
        # A loss says little, so what it was computed from counts too.
        losses = [each for each in found if each.value.size == 1]
        steps = {each.value.call for each in losses} - {each.value.call for each in found if each.value.size > 1}
        behind = ancestors((each.value for each in losses), lambda value: value.call in steps)
        found |= {each for each in made if each.key.endswith("logits']") and behind.intersection(each.value.inputs)}
        unused = [each for each in made if not each.value.users]
        return [each for each in made if each in found] or unused


_BY_NAME = {"outputs", "state"}


def _is_outside(value: Value) -> bool:
    return value.call is None


def ancestors(values: Iterable[Value], goes_through: Callable[[Value], bool] = lambda _: True) -> set[Value]:
    """They are among them."""
    found = set(values)
    waiting = list(found)
    while waiting:
        if goes_through(value := waiting.pop()):
            new = set(value.inputs) - found
            found |= new
            waiting += new
    return found
