"""What a page can plot. Templates pass these to the `plot` macro, and dashboards/plots.js draws them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Values = Sequence[float | None]

_UNITS = {"step_time": ("s", 1.0), "host_memory": ("MiB", 2**-20), "device_memory": ("MiB", 2**-20)}


def unit_of(metric: str) -> tuple[str, float]:
    """The unit in which a cost is shown, and the factor that brings its recorded values to it."""
    return _UNITS.get(metric, ("", 1.0))


def with_unit(metric: str) -> str:
    return f"{metric} ({unit})" if (unit := unit_of(metric)[0]) else metric


@dataclass(frozen=True, kw_only=True)
class Line:
    name: str
    x: Sequence[float | str]  # numbers, or the names of categories
    y: Values = ()  # None or NaN leaves a gap; empty for a band alone
    band: tuple[Values, Values] | None = None  # low and high, shaded
    extremes: tuple[Values, Values] | None = None  # low and high, as hairlines
    draw: Literal["line", "points", "both", "crosses"] = "line"
    style: int | None = None  # which colour, dash and symbol; by default, its place in the chart
    notes: Sequence[str] = ()  # shown on pointing at each point
    in_legend: bool = True  # lines of one name are shown and hidden together


@dataclass(frozen=True)
class Mark:
    """A labelled vertical line."""

    x: float | str
    text: str


@dataclass(frozen=True, kw_only=True)
class Chart:
    title: str
    lines: Sequence[Line]
    x_title: str = "step"
    x_labels: bool = True
    unit: str = ""  # of the vertical axis
    marks: Sequence[Mark] = ()
    log: bool = False  # how the vertical axis starts; the reader can switch it
    note: str = ""
    kind: Literal["lines"] = "lines"


@dataclass(frozen=True, kw_only=True)
class HeatMap:
    """Distances from zero upwards, coloured on a logarithmic scale."""

    title: str
    sides: tuple[str, str]  # the runs that are compared
    rows: Sequence[str]
    columns: Sequence[int]
    values: Sequence[Values]  # None: not recorded; NaN or infinity: one side isn't finite
    notes: Sequence[Sequence[str]] = ()  # laid out as `values`
    x_title: str = "step"
    note: str = ""
    kind: Literal["heat"] = "heat"
