"""One step's operators as the probe recorded them, and the flow of values between them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from orchestrator.analysis.differences.tensors.pairs import Fingerprint, gap, read_fingerprint
from orchestrator.analysis.differences.tensors.rounding_bounds import FLOAT32, epsilon
from orchestrator.records.explanations import SourceLine

LineKey = tuple[bool, str, str]  # whether in the backward pass, the file and the code, which outlasts a shifted number


@dataclass(frozen=True, eq=False)
class Value:
    tensor: Fingerprint
    error: float = 0.0  # its distance from the same step in float64

    def distance(self, other: "Value") -> float:
        one, two = self.tensor, other.tensor
        if one.size != two.size or (one.nans, one.infinities) != (two.nans, two.infinities):
            return 2.0
        apart = 0.0 if one.crc == two.crc or one.is_withheld or two.is_withheld else gap(one, two)
        return apart and apart / max(one.norm, two.norm)


@dataclass(frozen=True)
class Operand:
    value: Value
    source: int | None  # the operator that made it; None if it was there before
    learns: bool  # it requires a gradient
    name: str | None  # of a parameter or buffer


@dataclass(frozen=True)
class OperatorSite:
    index: int
    stack: tuple[SourceLine, ...]  # innermost first
    module: str | None
    module_class: str | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Operator:
    index: int
    name: str
    phase: str  # forward, backward or update
    site: OperatorSite | None  # None where no line of the user's led to it
    inputs: tuple[Operand, ...]
    outputs: tuple[Value, ...]
    after: tuple[int, ...]  # those that last wrote the memory that it changes in place
    scalars: str | None  # None where a recording withholds them
    view: bool
    random: bool
    opaque: bool  # it takes or gives a sparse, nested or quantized tensor
    given_infinity: bool
    with_gradients: bool
    forward: int | None = None  # the operator whose backward pass it is part of
    rounding: float = 0.0  # its distance from float64 on the very same inputs
    varies: bool = False  # when run again on the same inputs

    @property
    def line(self) -> LineKey | None:
        return (self.phase == "backward", self.site.stack[0].file, self.site.stack[0].code) if self.site else None

    @property
    def has_withheld_inputs(self) -> bool:
        return self.scalars is None or any(operand.value.tensor.is_withheld for operand in self.inputs)

    def has_other_scalars(self, twin: "Operator") -> bool:
        return None not in (self.scalars, twin.scalars) and self.scalars != twin.scalars

    @property
    def error(self) -> float:
        return max((value.error for value in self.outputs), default=0.0)

    @property
    def input_error(self) -> float:
        return max((operand.value.error for operand in self.inputs), default=0.0)


@dataclass(frozen=True)
class TraceEnd:
    """What the step is for: an output of a model, a loss, a gradient or an updated parameter."""

    role: str
    name: str
    operand: Operand | None  # None for a parameter with no gradient
    gap: float | None = None  # from float64
    size: float | None = None  # in float64; of an update, how far it moves


@dataclass(frozen=True, eq=False)
class OperatorTrace:
    step: int
    operators: tuple[Operator, ...]
    sites: tuple[OperatorSite, ...]
    ends: dict[tuple[str, str, int], TraceEnd]  # by role, name and occurrence, in order
    is_whole: bool
    has_float64: bool

    @cached_property
    def by_line(self) -> dict[LineKey | None, list[Operator]]:
        found = defaultdict(list)
        for operator in self.operators:
            found[operator.line].append(operator)
        return dict(found)

    @cached_property
    def epsilon(self) -> float:
        dtypes = {value.tensor.dtype for operator in self.operators for value in operator.outputs}
        return max([FLOAT32, *map(epsilon, dtypes)])

    @cached_property
    def totals(self) -> dict[tuple[str, int], tuple[float, float]]:
        """The gap and the size of all ends of one role and occurrence together."""
        found: dict[tuple[str, int], tuple[float, float]] = {}
        for (role, _, turn), end in self.ends.items():
            gap, size = found.get((role, turn), (0.0, 0.0))
            found[role, turn] = math.hypot(gap, end.gap or 0.0), math.hypot(size, end.size or 0.0)
        return found

    def ancestors(
        self, starts: Iterable[int | None], follows: Callable[[Operand], bool] = lambda _: True, most: int | None = None
    ) -> list[Operator]:
        """With those at `starts`, in the order in which they ran. `most` keeps the nearest."""
        found = list(dict.fromkeys(index for index in starts if index is not None))
        seen = set(found)
        for index in found:
            operator = self.operators[index]
            for source in (*(operand.source for operand in operator.inputs if follows(operand)), *operator.after):
                if source is not None and source not in seen:
                    seen.add(source)
                    found.append(source)
        return [self.operators[index] for index in sorted(found[:most])]

    def shown_as(self, operator: Operator) -> Operator:
        """Users know a part of the backward pass by the operator that they called."""
        return operator if operator.forward is None else self.operators[operator.forward]


def read_operator_trace(line: Mapping[str, Any]) -> OperatorTrace:
    values = [Value(read_fingerprint(found), found.get("error", 0.0)) for found in line["values"]]
    sites = [
        OperatorSite(index, tuple(SourceLine(**frame) for frame in site["stack"]), site["module"], site["module_class"])
        for index, site in enumerate(line["sites"])
    ]

    def operand(found: Mapping[str, Any]) -> Operand:
        return Operand(values[found["value"]], found["source"], found["learns"], found["name"])

    def operator(index: int, found: Mapping[str, Any]) -> Operator:
        linked: dict[str, Any] = {
            "site": None if found["site"] is None else sites[found["site"]],
            "inputs": tuple(map(operand, found["inputs"])),
            "outputs": tuple(values[place] for place in found["outputs"]),
            "after": tuple(found["after"]),
        }
        return Operator(index=index, **{**found, **linked})

    ends, counts = {}, Counter[tuple[str, str]]()
    for end in line["ends"]:
        key = (end["role"], end["name"])
        given = operand(end["input"]) if "input" in end else None
        ends[(*key, counts[key])] = TraceEnd(*key, given, end.get("gap"), end.get("size"))
        counts[key] += 1
    operators = tuple(operator(index, found) for index, found in enumerate(line["operators"]))
    return OperatorTrace(line["step"], operators, tuple(sites), ends, not line["partial"], not line["exhausted"])
