"""The one alignment and distance of two runs' numbers of every step, and the steps that deserve a detailed replay."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.differences.tensors.pairs import Window
from orchestrator.records.differences import Stage
from orchestrator.records.events import Marks
from orchestrator.records.runs import Curve, Trace

STAGES: dict[str, Stage] = {  # of each series, in the order of a step
    "inputs": "data",
    "loss": "forward",
    "grad_norm": "gradients",
    "lr": "update",
    **{f"loss_{number}": "forward" for number in range(2, 9)},
    **{f"grad_norm_{number}": "gradients" for number in range(2, 9)},
    "further_lr": "update",
    "weights": "update",
    "evaluation": "evaluation",
}
NORM_BLUR = 1e-5
GROWN_ROUNDING = 1e-4  # up to here, a gap between two free-running runs may be rounding that has grown
_LEAP = 10
_LEAST_LEAP = 1e-5
_APART = 0.1
_BEFORE = 3  # steps watched ahead of a leap, whose cause may show a little late
_GRID = 12
_PROJECTIONS = ("inputs", "evaluation", "weights")
_INDEPENDENT = ("inputs", "lr", "further_lr")  # of the model's state, as a rule


@dataclass(frozen=True)
class StepGap:
    step: int
    name: str  # a key of STAGES
    size: float  # relative
    rank: int = 0


@dataclass(frozen=True)
class GapGrowth:
    steps: int  # that both runs took
    first_bit: int | None
    leaps: dict[int, float]  # step -> how many times the gap there exceeds the gaps before it


def probed_series(trace: Trace) -> dict[str, Curve]:
    """The probe's own numbers: no printed metric, and no cost."""
    if not trace.steps:
        return {}
    own = ("loss", "grad_norm", "lr", *(f"loss_{number}" for number in range(2, 9)))
    return {name: curve for name, curve in trace.curves.items() if name in own} | marks_of(trace)


def marks_of(trace: Trace) -> dict[str, Curve]:
    """The numbers that only the search reads, such as a projection of each step's inputs."""
    columns: dict[str, dict[int, float]] = defaultdict(dict)  # a step that was recorded again keeps its last value
    for event in trace.all(Marks):
        for name, block in event.values.items():
            columns[name].update((step, mark) for step, mark in enumerate(block, event.first) if mark is not None)
    return {
        name: Curve(np.array(sorted(marks), dtype=int), np.array([marks[step] for step in sorted(marks)], dtype=float))
        for name, marks in columns.items()
    }


def gaps(one: Curve, other: Curve, steps: int, *, against_typical: bool = False) -> NDArray[Any]:
    """The relative gap at each step: 0 where either has no value, and infinite where only one is finite."""
    shared, mine, theirs = np.intersect1d(one.steps, other.steps, return_indices=True)
    a, b = one.values[mine], other.values[theirs]
    finite = np.isfinite(a) & np.isfinite(b)
    size = np.where(finite, np.maximum(np.abs(a), np.abs(b)), 0.0)
    typical = float(np.median(size[finite])) if finite.any() else 0.0
    size = np.maximum(size, typical if against_typical else typical / 10)
    with np.errstate(all="ignore"):
        relative = np.where(finite & (a != b), np.abs(a - b) / size, 0.0)
    relative[np.isfinite(a) != np.isfinite(b)] = np.inf
    result = np.zeros(steps)
    result[shared[shared < steps]] = relative[shared < steps]
    return result


def gaps_by_name(one: Trace, other: Trace) -> dict[str, NDArray[Any]]:
    """The gaps in each of the probe's series, over the steps that both runs took."""
    steps = min(one.steps, other.steps)
    mine, theirs = probed_series(one), probed_series(other)
    by_name = {
        name: gaps(mine[name], theirs[name], steps, against_typical=name in _PROJECTIONS)
        for name in mine
        if name in theirs
    }
    if "weights" in by_name and by_name["weights"][:4].any():
        del by_name["weights"]  # the two may have sampled other tensors, and the first steps are watched anyway
    return by_name


def step_gaps(by_name: dict[str, NDArray[Any]], rank: int = 0) -> Iterator[StepGap]:
    """Every value that differs, in the order of execution."""
    names = [name for name in STAGES if name in by_name]
    differs = np.array([by_name[name] > _blur_of(name) for name in names], ndmin=2)
    for step, row in zip(*differs.T.nonzero(), strict=True):
        yield StepGap(int(step), names[row], float(by_name[names[row]][step]), rank)


def _blur_of(name: str) -> float:
    """The probe's own sums round otherwise under another torch, and in a process's first steps."""
    return NORM_BLUR if "grad_norm" in name else 1e-12 if name in _PROJECTIONS else 0.0


def drifted_at(by_name: dict[str, NDArray[Any]]) -> int | None:
    """The first step at which the losses are far apart."""
    far = np.flatnonzero(by_name.get("loss", np.zeros(0)) > _APART)
    return int(far[0]) if len(far) else None


def find_gap_growth(one: Trace, other: Trace) -> GapGrowth:
    steps = min(one.steps, other.steps)
    by_name = gaps_by_name(one, other)
    training = _largest([gap for name, gap in by_name.items() if name.startswith(("loss", "grad_norm"))], steps)
    before = _so_far(training)
    drifted = _so_far(_largest([gap for name, gap in by_name.items() if name.startswith("loss")], steps)) > _APART
    ratios = [np.where(drifted & np.isfinite(training), 0.0, _leaps(training, before, _LEAST_LEAP))]
    ratios += [_leaps(by_name[name], _so_far(by_name[name]), 1e-6) for name in _INDEPENDENT if name in by_name]
    if (evaluation := by_name.get("evaluation")) is not None:
        ratios.append(_leaps(evaluation, np.maximum(_so_far(evaluation), np.maximum(before, training)), _LEAST_LEAP))
    leaps = _largest(ratios, steps)
    first_bit = next((gap.step for gap in step_gaps(by_name)), None)
    return GapGrowth(steps, first_bit, {int(at): leaps[at] for at in leaps.nonzero()[0]})


def _largest(series: Sequence[NDArray[Any]], steps: int) -> NDArray[Any]:
    return np.max([np.zeros(steps), *series], axis=0)


def _so_far(gap: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([[0.0], np.maximum.accumulate(gap)])[:-1]


def _leaps(gap: NDArray[Any], before: NDArray[Any], least: float) -> NDArray[Any]:
    bar = np.maximum(_LEAP * before, least)
    with np.errstate(invalid="ignore"):
        return np.where(gap > bar, np.minimum(gap / bar, 1e30), 0.0)


def windows_for(points: Iterable[int], unseen: Iterable[Window], room: int) -> list[Window]:
    """Every step up to the last point if `room` steps suffice. Otherwise the start, the steps before each point, and
    a grid, which is finer in the `unseen` stretches, where the state is known to differ."""
    points = sorted(points)
    if points[-1] < room:
        return [(0, points[-1])]
    wanted = [(0, 2), *((max(point - _BEFORE, 0), point) for point in points)]
    for first, last in [(0, points[-1]), *unseen]:
        grid = np.linspace(first, last, _GRID).astype(int).tolist()
        wanted += [(first, last)] if last - first < max(room // 2, _GRID) else [(step, step) for step in grid]
    merged: list[Window] = []
    for first, last in sorted(wanted):
        if merged and first <= merged[-1][1] + 2:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged
