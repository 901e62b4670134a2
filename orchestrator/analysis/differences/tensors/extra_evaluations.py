"""An evaluation pass that only one run makes must not be paired with another pass of the other run."""

from collections import defaultdict
from dataclasses import replace

from orchestrator.analysis.differences.tensors.pairs import TensorRecord, TensorTrace

_Pass = list[TensorRecord]
_OPENING = ("random", "mode", "input")


def without_extra_evaluations(one: TensorTrace, other: TensorTrace) -> tuple[TensorTrace, TensorTrace]:
    """The same two objects, if they evaluate equally often in every step that both watched."""
    mine, theirs = _passes(one), _passes(other)
    extra: set[int] = set()
    for step in mine.keys() | theirs.keys():
        fewer, more = sorted((mine.get(step, []), theirs.get(step, [])), key=len)
        if len(fewer) < len(more) and one.covers(step) and other.covers(step):
            extra.update(id(record) for each in _unmatched(fewer, more) for record in each)
    if not extra:
        return one, other
    kept = (tuple(record for record in trace.records if id(record) not in extra) for trace in (one, other))
    return replace(one, records=next(kept)), replace(other, records=next(kept))


def _passes(tensor_trace: TensorTrace) -> dict[int, list[_Pass]]:
    passes: dict[int, list[_Pass]] = defaultdict(list)
    for record in tensor_trace.records:
        if record.stage == "evaluation":
            own = passes[record.step]
            if not own or (record.role in _OPENING and own[-1][-1].role not in _OPENING):
                own.append([])
            own[-1].append(record)
    return passes


def _unmatched(fewer: list[_Pass], more: list[_Pass]) -> list[_Pass]:
    """Each of the fewer passes takes the first with its inputs, or else with their shapes, or else the first."""
    left = {at: (_inputs(each, "crc"), _inputs(each, "shape")) for at, each in enumerate(more)}
    for each in fewer:
        values, shapes = _inputs(each, "crc"), _inputs(each, "shape")
        del left[max(left, key=lambda at: (left[at][0] == values, left[at][1] == shapes))]
    return [more[at] for at in left]


def _inputs(records: _Pass, aspect: str) -> list[object]:
    return [getattr(record.tensor, aspect) for record in records if record.role == "input" and record.tensor]
