"""Adds the ranks' summaries of their parts of a tensor up to the summary of the whole."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from orchestrator.analysis.differences.tensors.pairs import Fingerprint, TensorRecord, TensorTrace, packed
from orchestrator.records.locations import Identity

_Key = tuple[int, str, Identity, int]  # step, role, place and occurrence
_FEWEST_TO_REPEAT = 4


def assembled(tensor_traces: Sequence[TensorTrace], rank: int) -> TensorTrace:
    """As that rank sees the run: with its own parts, and for the rest those of the first rank that holds them."""
    keyed = [list(_keyed(trace)) for trace in tensor_traces]
    own = keyed[rank]
    parts: dict[_Key, dict[str, TensorRecord]] = defaultdict(dict)
    for key, entry in chain(own, *keyed):
        if entry.part:
            parts[key].setdefault(entry.part, entry)
    held = {key for key, _ in own}
    elsewhere: dict[tuple[int, str], list[_Key]] = defaultdict(list)  # by step and role
    for key in parts:
        if key not in held:
            elsewhere[key[:2]].append(key)
    last = {key[:2]: number for number, (key, _) in enumerate(own)}
    records, is_partial = [], any(trace.partial for trace in tensor_traces)
    for number, (key, entry) in enumerate(own):
        if not entry.part:
            records.append(entry)
        keys = [key] if entry.part and key in parts else []
        if last[key[:2]] == number:
            keys += elsewhere[key[:2]]
        for due in keys:
            found = [each for _, each in sorted(parts.pop(due).items())]
            records.append(replace(_whole(found), count=_count_if_short(found)))
            is_partial |= records[-1].count is not None and entry.role != "saved"  # a file's gap is the script's doing
    return replace(tensor_traces[rank], records=tuple(records), partial=is_partial)


def _keyed(tensor_trace: TensorTrace) -> Iterator[tuple[_Key, TensorRecord]]:
    counts: Counter[tuple[object, ...]] = Counter()
    for entry in tensor_trace.records:
        name = (entry.step, entry.role, entry.location.identity)
        yield (*name, counts[name, entry.part]), entry
        counts[name, entry.part] += 1


def _count_if_short(parts: Sequence[TensorRecord]) -> int | None:
    """A gradient that is None on some rank counts as zeros there."""
    first, count = parts[0], sum(each.count or 0 for each in parts)
    if first.count is None or not first.tensor or not all(each.tensor for each in parts):
        return None
    return count if count < first.tensor.size else None


def _whole(parts: Sequence[TensorRecord]) -> TensorRecord:
    filled = [each for each in parts if each.tensor and each.count != 0]
    tensors = [each.tensor for each in filled if each.tensor]
    if len(tensors) < 2:
        return replace((filled or parts)[0], part="")
    moves = [each.moved for each in filled if each.moved is not None]
    varied = [
        t.crc
        for t, each in zip(tensors, filled, strict=True)
        if t.minimum != t.maximum and (each.count or 0) >= _FEWEST_TO_REPEAT
    ]
    return replace(
        filled[0],
        tensor=_sum(tensors, overlap=filled[0].count is None),
        moved=math.hypot(*moves) if len(moves) == len(filled) else None,
        repeats_a_part=len(set(varied)) < len(varied),
        part="",
    )


def _sum(tensors: Sequence[Fingerprint], *, overlap: bool) -> Fingerprint:
    """Parts that `overlap` are several tensors folded into one, whose norm is its sketch's."""
    is_withheld = any(tensor.is_withheld for tensor in tensors)
    sketch = [] if is_withheld else [sum(values) for values in zip(*(each.sketch for each in tensors), strict=True)]
    return replace(
        tensors[0],
        crc=-1 - zlib.crc32(repr([tensor.crc for tensor in tensors]).encode()),
        norm=0.0 if is_withheld else math.hypot(*(sketch if overlap else (tensor.norm for tensor in tensors))),
        packed_sketch=packed(sketch),
        minimum=min((tensor.minimum for tensor in tensors if tensor.minimum is not None), default=None),
        maximum=max((tensor.maximum for tensor in tensors if tensor.maximum is not None), default=None),
        mean=None if is_withheld else sum(tensor.mean or 0.0 for tensor in tensors),
        nans=sum(tensor.nans for tensor in tensors),
        infinities=sum(tensor.infinities for tensor in tensors),
        is_withheld=is_withheld,
    )
