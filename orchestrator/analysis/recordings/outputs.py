"""Compares two recordings of a script that only evaluates, by the sums of its models' outputs."""

from dataclasses import replace

from orchestrator.analysis.differences.locating import Cells, Replayer, labels_of
from orchestrator.analysis.differences.scalar_gaps import GROWN_ROUNDING
from orchestrator.analysis.differences.tensors.describing import describe
from orchestrator.analysis.differences.tensors.pairs import align
from orchestrator.analysis.differences.tensors.scanning import scan
from orchestrator.analysis.programs.deciding import results_apart
from orchestrator.records.differences import Comparison
from orchestrator.records.events import Ending
from orchestrator.records.notes import Note


def compare_outputs(replays: Replayer, cells: Cells) -> Comparison:
    """Weights and inner values don't count. Its first note says why the runs are the same, or why that is open."""
    labels, tensor_traces = labels_of(cells), [replays.tensors(stored) for stored in cells]
    traces = [replays.trace(stored) for stored in cells]
    one, other = (
        replace(trace, records=tuple(each for each in trace.records if each.role == "output"))
        for trace in tensor_traces
    )
    found, pairs = scan(one, other), align(one, other)
    result = Comparison(cells=(cells[0].id, cells[1].id), labels=labels, differ=True)
    is_paired = len(pairs) == len(one.records) == len(other.records) and all(pair.same_shape for pair in pairs)
    if not (pairs and is_paired):
        return replace(result, notes=(Note("recorded-calls-unlike"),))
    if found.material:
        whole = align(*tensor_traces)
        rng_states_differ = any(
            pair.other and pair.one.facts != pair.other.facts for pair in whole if pair.one.role == "random"
        )
        starts = (pair for pair in whole if pair.one.role in ("init", "input") and not pair.is_withheld)
        if rng_states_differ and (found.material.pair.one.used_rng or not all(pair.same_bits for pair in starts)):
            return replace(result, notes=(Note("recorded-draws-differ"),))
        first = describe(found.material, found, labels, 0)
        return replace(result, first_difference=first, first_bit_difference=first)
    gap = max((pair.distance() for pair in pairs if not pair.is_withheld), default=0.0)
    doubts = [Note("evaluation-withheld")] * any(pair.is_withheld for pair in pairs)
    doubts += [Note("recorded-calls-missing")] * (
        not all(end.has_outputs for trace in traces for end in trace.all(Ending))
    )
    doubts += [Note("outputs-not-numbers")] * any(each.tensor.nans for each in one.records if each.tensor)
    doubts += [Note("recorded-outputs-apart", gap=gap)] * (not gap <= GROWN_ROUNDING)
    doubts += [Note("recorded-metric-differs", name=name) for name in results_apart(traces, GROWN_ROUNDING)]
    same = Note("recorded-outputs-same", labels=labels, count=len(pairs), gap=gap)
    return replace(result, notes=tuple(doubts) or (same,), differ=bool(doubts))
