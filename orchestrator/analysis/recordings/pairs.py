"""Where two recorded runs first differ, and whether they are the same."""

from dataclasses import replace
from typing import Literal

import numpy as np

from orchestrator.analysis.differences.fidelity import order, position
from orchestrator.analysis.differences.locating import Cells, Replayer, compare_cells, labels_of, only_evaluate
from orchestrator.analysis.differences.losses.last_weights import bits_differ, weights_agree
from orchestrator.analysis.differences.scalar_gaps import GROWN_ROUNDING, gaps_by_name, marks_of
from orchestrator.analysis.differences.stored_numbers import stored_differences
from orchestrator.analysis.differences.tensors.comparable import comparable
from orchestrator.analysis.differences.tensors.extra_evaluations import without_extra_evaluations
from orchestrator.analysis.differences.tensors.pairs import TensorTrace, align
from orchestrator.analysis.explain.search import is_plain
from orchestrator.analysis.lockstep.settings import other_settings
from orchestrator.analysis.verify.verdicts import with_failure
from orchestrator.records.differences import Comparison, Difference
from orchestrator.records.lockstep import LockstepResult
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.verification import Equivalence

_DOUBTS = (
    "replay-differs",
    "printed-metric-differs",
    "lengths-differ",
    "jump-may-be-rounding",
    "too-many-tensors",
    "optimizer-differs",
)


def compare_recorded(replays: Replayer, cells: Cells) -> Comparison:
    """Only some steps were watched, so the numbers of the others may show an earlier difference."""
    comparison = compare_cells(replays, cells)
    if only_evaluate(replays, cells):
        return comparison
    notes = tuple(note for note in comparison.notes if note.code != "no-replay")
    if any(note.code == "replay-differs" for note in notes):
        return replace(comparison, notes=notes)
    first = comparison.first_difference
    traces = (replays.trace(cells[0]), replays.trace(cells[1]))
    one, other = ([replays.tensors(cell, rank) for rank in replays.ranks(cell)] for cell in cells)
    tensor_traces = without_extra_evaluations(*comparable(one, other)[0])
    material, bits = stored_differences(traces, tensor_traces, comparison.labels)
    if material and (first is None or first.kind != "material" or material.step < first.step):
        earliest = min(filter(None, (comparison.first_bit_difference, bits, material)), key=position)
        notes = tuple(note for note in notes if note.code not in ("parted-unwatched", "gap-hides-faults"))
        comparison = replace(comparison, first_difference=material, first_bit_difference=earliest, differ=True)
    found = comparison.first_difference
    if found and found.kind == "material" and any(_withholds_before(trace, found) for trace in tensor_traces):
        notes += (Note("may-begin-in-withheld", is_all=any(trace.withholds_all for trace in tensor_traces)),)
    if not (found and found.kind == "material") and (setting := next(other_settings(align(*tensor_traces)), None)):
        notes += tuple(setting.notes())
    if any("withheld_evaluation" in marks_of(trace) for trace in traces):
        notes += (Note("evaluation-withheld"),)
    return replace(comparison, notes=notes)


def _withholds_before(tensor_trace: TensorTrace, found: Difference) -> bool:
    """Data and initial values come from no tensor that was watched."""
    hidden = (entry for entry in tensor_trace.records if entry.tensor and entry.tensor.is_withheld)
    is_earlier = any(order(entry.step, entry.stage) <= position(found) for entry in hidden)
    return is_earlier and found.stage not in ("init", "data")


def compared_in_lockstep(cells: Cells, result: LockstepResult) -> Comparison:
    first = result.first_difference
    notes = (Note("agree-in-lockstep", steps=result.steps),) * (result.verdict == "same")
    return Comparison(
        cells=(cells[0].id, cells[1].id),
        labels=labels_of(cells),
        first_difference=first,
        first_bit_difference=first,
        notes=(*notes, *result.notes, *result.stepped_over),
        differ=result.verdict != "same",
    )


def equivalence_of(comparison: Comparison, cells: Cells, traces: tuple[Trace, Trace], most: int | None) -> Equivalence:
    """Without lockstep, rounding grows. So runs are `same` only if their numbers stay together in every step."""
    labels, first = comparison.labels, comparison.first_difference
    steps = min(*(trace.steps for trace in traces), most or traces[0].steps)
    undecided = Equivalence(verdict="inconclusive", summary=Note("needs-lockstep"), notes=comparison.notes)
    # With no tensor to see, other initial weights or other random numbers look like any fault.
    is_blind = Note("may-begin-in-withheld", is_all=True) in comparison.notes
    if first and is_plain(first) and not is_blind and first.step < (most or first.step + 1):
        scale = next((note.fields["scale"] for note in first.notes if note.code == "gradient-multiple"), None)
        summary = Note("lockstep-different", labels=labels, step=first.step)
        found = Equivalence(verdict="different", summary=summary, first_difference=first, gradient_scale=scale)
        return replace(found, steps=first.step + 1, notes=comparison.notes)
    if any(
        stored.result.failure and trace.steps < (most or trace.steps + 1)
        for stored, trace in zip(cells, traces, strict=True)
    ):
        return with_failure(undecided, cells, labels)
    if not steps and comparison.notes and comparison.notes[0].code.startswith(("recorded-", "evaluation-", "outputs-")):
        verdict: Literal["same", "inconclusive"] = "inconclusive" if comparison.differ else "same"
        return Equivalence(verdict=verdict, summary=comparison.notes[0], notes=comparison.notes[1:])
    if not steps:
        return replace(undecided, summary=Note("no-steps-to-compare"), notes=())
    if doubt := next((note for note in comparison.notes if note.code in _DOUBTS), None):
        return replace(undecided, summary=doubt, notes=tuple(note for note in comparison.notes if note != doubt))
    gap = float(np.max([each[:steps].max() for each in gaps_by_name(*traces).values()], initial=0))
    ends_apart = steps == traces[0].steps and bits_differ(*traces) and weights_agree(*traces) is False
    if (first and first.kind == "material" and first.step < steps) or gap > GROWN_ROUNDING or ends_apart:
        return undecided
    if (unseen := Note("evaluation-withheld")) in comparison.notes:
        return replace(undecided, summary=unseen, notes=())
    return Equivalence(
        verdict="same", summary=Note("recordings-same", labels=labels, steps=steps, gap=gap), steps=steps
    )
