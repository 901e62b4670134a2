"""Where two runs first differ, by what they stored alone: the first steps' tensors, and a few numbers of every step."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.differences.losses.last_weights import bits_differ, weights_agree
from orchestrator.analysis.differences.scalar_gaps import (
    GROWN_ROUNDING,
    STAGES,
    StepGap,
    drifted_at,
    gaps,
    gaps_by_name,
    probed_series,
    step_gaps,
)
from orchestrator.analysis.differences.tensors import rounding_bounds
from orchestrator.analysis.differences.tensors.describing import Labels, describe
from orchestrator.analysis.differences.tensors.pairs import TensorTrace
from orchestrator.analysis.differences.tensors.scanning import scan
from orchestrator.analysis.differences.unwatched import blind_spots
from orchestrator.analysis.metrics import is_outcome
from orchestrator.records.differences import Comparison, Difference
from orchestrator.records.events import Ending
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import StoredCell

Traces = tuple[Trace, Trace]


def stored_differences(
    traces: Traces, tensor_traces: tuple[TensorTrace, TensorTrace], labels: Labels, rank: int = 0
) -> tuple[Difference | None, Difference | None]:
    """The first material difference, and the first of any size."""
    found = scan(*tensor_traces)
    material = describe(found.material, found, labels, rank) if found.material else None
    bits = describe(found.first_bit, found, labels, rank) if found.first_bit else None
    if material and not found.unseen:
        return material, bits
    for gap, is_material in _judged(traces, bits is not None, rank):
        if material and gap.step >= material.step:
            break
        if all(
            trace.covers(gap.step) and trace.records and not (trace.partial or trace.withholds)
            for trace in tensor_traces
        ):
            continue  # its tensors have said more than these numbers can
        bits = bits or _difference(gap, is_material)
        if is_material:
            return _difference(gap, is_material), bits
    return material, bits


def accounted_for(comparison: Comparison, cells: Sequence[StoredCell], traces: Sequence[Trace]) -> Comparison:
    """Says whether the stored runs differ at all, and whether their weights end the same in spite of it."""
    one, other = traces
    first = comparison.first_difference
    printed = [] if first else _printed_partings((one, other))
    same_ends = cells[0].result.failure == cells[1].result.failure and one.steps == other.steps
    same_bits = not bits_differ(one, other)
    # A pass more on one side changes the evaluations' mark, and nothing that the two have in common.
    explained = {"evaluation"} if Note("extra-evaluations") in comparison.notes else set()
    by_name = gaps_by_name(one, other)
    apart = any(gap.name not in explained for gap in step_gaps(by_name))
    differ = bool(first or printed or apart) or not (same_ends and same_bits)
    harmless = first and first.kind == "material" and first.stage != "evaluation" and weights_agree(one, other)
    notes = [*comparison.notes, *printed, *([Note("weights-end-alike")] if harmless else [])]
    notes += dict.fromkeys(note for trace in traces for note in blind_spots(trace))
    is_said = any(note.code == "gap-hides-faults" for note in notes)
    if first and first.kind == "rounding" and not is_said and (step := drifted_at(by_name)) is not None:
        notes.append(Note("gap-hides-faults", step=step))
    return replace(comparison, differ=differ, notes=tuple(notes))


def _printed_partings(traces: Sequence[Trace]) -> list[Note]:
    notes = []
    printed = traces[0].curves.keys() - probed_series(traces[0]).keys()
    for name in sorted(filter(is_outcome, printed & traces[1].curves.keys())):
        one, other = (trace.curves[name] for trace in traces)
        if len(apart := gaps(one, other, int(one.steps[-1]) + 1).nonzero()[0]):
            notes.append(Note("printed-metric-differs", name=name, step=int(apart[0])))
    return notes


def _weight_gaps(traces: Traces, marked: NDArray[Any] | None) -> NDArray[Any]:
    """After each step's update. The probe reads them as the next step begins, and whole at the end."""
    after = np.zeros(min(trace.steps for trace in traces))
    if marked is not None:
        after[:-1] = marked[1:]
    one, other = ((trace.steps, [ending.stopped for ending in trace.all(Ending)]) for trace in traces)
    if (
        one == other
        and len(after)
        and len({trace.weight_bits for trace in traces} - {None}) == 2
        and bits_differ(*traces)
    ):
        after[-1] = rounding_bounds.FLOAT32 if weights_agree(*traces) is not False else 1.0
    return after


def _judged(traces: Traces, rounded: bool, rank: int) -> Iterator[tuple[StepGap, bool]]:
    """Each gap, and whether it is material: whether it leaps beyond what the rounding so far could give."""
    by_name = gaps_by_name(*traces)
    by_name["weights"] = _weight_gaps(traces, by_name.get("weights"))
    dtypes = "+".join(trace.observed.get(key) or "" for trace in traces for key in ("dtype", "autocast"))
    on_tf32 = any("cuda" in (t.observed.get("device") or "") and t.observed.get("tf32_cudnn") for t in traces)
    eps = max(rounding_bounds.FLOAT32, *map(rounding_bounds.epsilon, [*dtypes.split("+"), "tf32" * on_tf32]))
    noise, exposure = eps * rounded, 0.0
    largest = dict.fromkeys(by_name, 0.0)
    for step, found in groupby(step_gaps(by_name, rank), lambda gap: gap.step):
        exposure += noise
        for gap in found:
            name, size = gap.name, gap.size
            is_rate = name.endswith("lr") and noise <= rounding_bounds.CHOICES_FLIP
            before = 0.0 if is_rate else max(noise, largest[name])
            bar = max(rounding_bounds.floor(0.0 if is_rate else eps), GROWN_ROUNDING, rounding_bounds.jump(before))
            if before and (name != "inputs" or noise > rounding_bounds.CHOICES_FLIP):
                bar = max(bar, rounding_bounds.non_smooth(before, exposure + before))
            if name == "weights" and (rounded or any(largest.values())):
                continue  # a few sampled values can't tell a leap from drift
            leaps = math.isinf(size) or (size > bar and noise <= rounding_bounds.DRIFTED)
            if name == "weights":
                # They also place what the next step's loss or gradient shows.
                later = [by_name[other][step + 1 :][:1].sum() for other in ("loss", "grad_norm") if other in by_name]
                leaps = leaps or max(later, default=0.0) > bar
            yield gap, bool(leaps)
            largest[name] = max(largest[name], size)
        noise = max([noise, *(size for name, size in largest.items() if not name.endswith("lr"))])


def _difference(gap: StepGap, is_material: bool) -> Difference:
    series = Note("stored-series", name=gap.name)
    found = Difference(
        step=gap.step,
        stage=STAGES[gap.name],
        where=series,
        kind="material" if is_material else "rounding",
        description=Note("stored-series-differs", series=series),
        distance=gap.size if math.isfinite(gap.size) and gap.name != "weights" else None,
        rank=gap.rank,
    )
    return replace(found, notes=(Note("or-the-update-before"),)) if found.stage == "forward" else found
