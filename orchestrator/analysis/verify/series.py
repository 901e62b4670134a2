"""The numbers of every step on every rank, and where those of two runs part."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.records.differences import Stage
from orchestrator.records.events import Marks
from orchestrator.records.runs import Trace

# In the order in which a step makes them.
STAGES: dict[str, Stage] = {
    "inputs": "data",
    "loss": "forward",
    "grad_norm": "gradients",
    "lr": "update",
    "further_lr": "update",
    "evaluation": "evaluation",
}
_STEPS_TO_MATCH = 3
_NORM_ROUNDING = 1e-6  # the probe's own: it sums a norm otherwise in a process's first steps

Series = dict[tuple[str, int], dict[int, float]]  # (name, rank) -> step -> value


@dataclass(frozen=True)
class StepGap:
    step: int
    quantity: str  # a key of STAGES
    rank: int
    size: float  # relative
    values: tuple[float, float]


def series_of(ranks: Sequence[Trace]) -> Series:
    found: Series = {}
    for rank, trace in enumerate(ranks):
        for name, curve in trace.curves.items():
            if _quantity(name) in STAGES:
                found[name, rank] = dict(zip(curve.steps.tolist(), curve.values.tolist(), strict=True))
        for marks in trace.all(Marks):
            for name in marks.values.keys() & STAGES.keys():
                numbered = enumerate(marks.values[name], marks.first)
                found.setdefault((name, rank), {}).update((step, mark) for step, mark in numbered if mark is not None)
    return found


def _quantity(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def step_gaps(one: Series, other: Series, steps: range) -> list[StepGap]:
    """Every value that differs at all, earliest first. A step that only one run has is no gap."""
    gaps = []
    for name, rank in one.keys() & other.keys():
        ours, theirs = one[name, rank], other[name, rank]
        shared = [step for step in ours.keys() & theirs.keys() if step in steps]
        # A mark is a sum with both signs, and a loss may cross zero, so a small value alone is no yardstick.
        finite = [abs(ours[step]) for step in shared if np.isfinite(ours[step])]
        typical = float(np.median(finite)) if finite else 0.0
        for step in shared:
            a, b = ours[step], theirs[step]
            if a != b and not (np.isnan(a) and np.isnan(b)):
                size = abs(a - b) / max(abs(a), abs(b), typical) if np.isfinite(a - b) else float("inf")
                if size > _NORM_ROUNDING or _quantity(name) != "grad_norm":
                    gaps.append(StepGap(step, _quantity(name), rank, size, (a, b)))
    return sorted(gaps, key=lambda gap: (gap.step, list(STAGES).index(gap.quantity), gap.rank))


def largest(gaps: Sequence[StepGap]) -> float:
    return max((gap.size for gap in gaps), default=0.0)


def batch_shift(straight: Series, resumed: Series, step: int) -> int:
    """How many steps later, or if negative earlier, the straight run had the batches that the resumed one starts on."""
    ours, theirs = straight.get(("inputs", 0), {}), resumed.get(("inputs", 0), {})
    start = [theirs[at] for at in range(step, step + _STEPS_TO_MATCH) if at in theirs]
    places = [at for at in ours if start and [ours.get(at + ahead) for ahead in range(len(start))] == start]
    return min((at - step for at in places), key=lambda shift: (shift != 0, shift > 1, abs(shift)), default=0)
