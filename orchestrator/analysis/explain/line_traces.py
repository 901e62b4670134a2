"""What a replay recorded of the user's expressions: their values, and what each was computed from."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator.analysis.differences.tensors.pairs import sketch_gap
from orchestrator.records.explanations import SourceLine

_SAME = 1e-12  # two libraries may sum equal values in another order
_TINY = 1e-4  # of the largest gradient


@dataclass(frozen=True, eq=False)
class Evaluation:
    """An expression's value on one visit, or with `changes`, a change that it made to something else."""

    number: int
    kind: str
    site: str | None
    visit: tuple[Any, ...]
    step: int
    time: float
    value: Mapping[str, Any]
    sources: dict[str, int]
    facts: Mapping[str, Any]

    @property
    def key(self) -> tuple[Any, ...]:
        return self.site, self.kind == "name", *self.visit

    @property
    def statement(self) -> str | None:
        return self.site and self.site.partition(".")[0]

    @property
    def changes(self) -> str | None:
        """Recordings pair a generator's changes by their stored name, so it is put into the user's words only here."""
        name = self.facts.get("changes")
        return name and name.replace("'s random stream", "'s RNG state")

    @property
    def is_comparable(self) -> bool:
        return "bits" in self.value and not self.value.get("partial")

    @property
    def is_withheld(self) -> bool:
        """By a recording, as too small to be posted."""
        return bool(self.value.get("withheld"))

    @property
    def is_fetch(self) -> bool:
        """A loader's gathering of one batch, whose visit tells which rows."""
        return self.site is None and self.kind in ("fetch", "copy")

    @property
    def is_gradient(self) -> bool:
        return bool(self.facts.get("holder", "").endswith(" gradient"))

    @property
    def is_data(self) -> bool:
        return bool(self.value.get("data"))


@dataclass
class LineTrace:
    evaluations: dict[int, Evaluation] = field(default_factory=dict)
    by_key: dict[tuple[Any, ...], Evaluation] = field(default_factory=dict)
    sites: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    stacks: dict[int, tuple[SourceLine, ...]] = field(default_factory=dict)
    histories: dict[str, list[Evaluation]] = field(default_factory=dict)  # of each parameter, gradient and setting
    watched: list[Mapping[str, Any]] = field(default_factory=list)
    visited: set[tuple[str | None, int]] = field(default_factory=set)  # sites, each with a step
    values: set[int] = field(default_factory=set)
    capture: Mapping[str, Any] | None = None
    stopped: str | None = None
    limits: Mapping[str, float] | None = None  # those that stopped it
    skipped: bool = False  # some visits, or some items of a container, weren't recorded

    def sources_of(self, evaluation: Evaluation) -> dict[str, Evaluation]:
        known = self.evaluations
        return {label: known[number] for label, number in evaluation.sources.items() if number in known}

    def tiny_sources_of(self, change: Evaluation) -> set[str]:
        """The gradients that are too small to sway the rest. A bias before a normalisation has only rounding in its."""
        gradients = {label: each for label, each in self.sources_of(change).items() if label[:14] == "state gradient"}
        norms = {label: each.value["norm"] for label, each in gradients.items() if "norm" in each.value}
        least = _TINY * max(norms.values(), default=0.0)
        return {label for label, norm in norms.items() if norm < least}

    def is_tiny(self, gradient: Evaluation) -> bool:
        """Beside the others that its backward pass made."""
        made = (each for history in self.histories.values() for each in history if each.facts.get("backward"))
        norms = [each.value.get("norm", 0.0) for each in made if each.key[:-1] == gradient.key[:-1]]
        return bool(gradient.value.get("norm", math.inf) < _TINY * max(norms, default=0.0))

    def state_before(self, call: Evaluation, state: Evaluation) -> Evaluation | None:
        """What `call` found in the parameter, gradient or setting of which `state` is a value in either run."""
        for each in reversed(self.histories.get(state.facts.get("holder", ""), ())):
            if each.time <= call.time and (each.site, each.visit[:-1]) != (call.site, call.visit):
                return each
        return None

    def rng_states_before(self, evaluation: Evaluation) -> dict[str, Evaluation]:
        """The state of each generator, by its label as a source."""
        earlier = (
            each for each in self.evaluations.values() if "stream" in each.facts and each.time <= evaluation.time
        )
        return {f"random {each.facts['stream']}": each for each in sorted(earlier, key=lambda each: each.time)}

    def guard_of(self, evaluation: Evaluation) -> Evaluation | None:
        return self.evaluations.get(evaluation.facts.get("guard", 0))

    def line_of(self, evaluation: Evaluation) -> SourceLine | None:
        site = self.sites.get(evaluation.site or "")
        return (site and SourceLine(**{name: site[name] for name in ("file", "line", "code", "function")})) or None

    def text_of(self, evaluation: Evaluation) -> str:
        return str(evaluation.changes or self.sites.get(evaluation.site or "", {}).get("text", ""))


def read_line_trace(records: Iterable[Mapping[str, Any]]) -> LineTrace:
    trace = LineTrace()
    for record in records:
        match record["type"]:
            case "event":
                own = {name: record[name] for name in ("number", "kind", "site", "step", "time", "value", "sources")}
                trace.evaluations[record["number"]] = Evaluation(visit=tuple(record["visit"]), facts=record, **own)
            case "site":
                trace.sites[record["key"]] = record
            case "stack":
                trace.stacks[record["number"]] = tuple(SourceLine(**line) for line in record["lines"])
            case "watched":
                trace.watched.append(record)
            case "capture":
                trace.capture = trace.capture or record
            case "skipped":
                trace.skipped = True
            case "stopped":
                trace.stopped, trace.limits = record["reason"], record.get("limits", trace.limits)
    fetched: dict[int | None, Evaluation] = {}
    for each in sorted(trace.evaluations.values(), key=lambda each: each.time):
        trace.by_key.setdefault(each.key, each)
        trace.skipped |= bool(each.value.get("partial"))
        trace.visited.add((each.site, each.step))
        trace.values.add(each.value.get("bits", -1))
        if "holder" in each.facts:
            trace.histories.setdefault(each.facts["holder"], []).append(each)
        batch = each.value.get("bits", each.value.get("batch"))
        if each.is_fetch:
            fetched[batch] = each
        elif each.kind == "batch" and (fetch := fetched.get(batch)):
            each.sources["fetch"] = fetch.number  # in a worker, which is another process
    return trace


def distance(one: Evaluation, other: Evaluation) -> float:
    """Relative: 0 for equal values, whatever their dtypes, and 1 or more for unlike ones."""
    mine, theirs = one.value, other.value
    if mine.get("bits") == theirs.get("bits") or one.is_withheld or other.is_withheld:
        return 0.0
    if mine.get("form") != theirs.get("form") or "sketch" not in mine or "sketch" not in theirs:
        return 1.0
    scaled = [[number / math.sqrt(len(each["sketch"])) for number in each["sketch"]] for each in (mine, theirs)]
    gap = sketch_gap(mine["norm"], scaled[0], theirs["norm"], scaled[1])
    found = gap / (max(mine["norm"], theirs["norm"]) or 1.0)
    if not math.isfinite(found):
        return 1.0
    return 0.0 if found < _SAME else max(found, 1.0) if mine.get("whole") and theirs.get("whole") else found
