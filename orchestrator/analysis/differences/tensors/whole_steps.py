"""Makes two runs comparable however each split its steps into micro-batches and over ranks.

Where the splits differ, a step's parts of one tensor become one record of what no order of rows changes.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from orchestrator.analysis.differences.tensors.pairs import Fingerprint, TensorRecord, TensorTrace, packed
from orchestrator.records.locations import Identity, Location

Samples = Counter[frozenset[int]]  # each is the checksums of its rows in the inputs and the targets
TensorTraces = tuple[TensorTrace, TensorTrace]


@dataclass(frozen=True)
class WholeStep:
    """One run's records of one step, for each rank."""

    ranks: Sequence[Sequence[TensorRecord]]
    group: str = "pass"  # or "evaluation"
    echoes: frozenset[int] = frozenset()  # ranks whose passes are left out, since an earlier one had the same batch

    @cached_property
    def parts(self) -> dict[Identity, list[TensorRecord]]:
        parts = defaultdict(list)
        for entry in (entry for rank, own in enumerate(self.ranks) if rank not in self.echoes for entry in own):
            if entry.group == self.group and entry.tensor:
                parts[entry.location.identity].append(entry)
        return parts

    @cached_property
    def data(self) -> dict[Identity, list[TensorRecord]]:
        return {where: parts for where, parts in self.parts.items() if parts[0].role in ("input", "target")}

    @cached_property
    def micro_batches(self) -> list[TensorRecord]:
        """Of the model's first input."""
        return next(iter(self.data.values()), [])

    @cached_property
    def samples(self) -> Samples:
        sizes = [len(entry.rows) for entry in self.micro_batches]
        columns = [parts for parts in self.data.values() if [len(entry.rows) for entry in parts] == sizes]
        batches = zip(*columns, strict=True)
        return Counter(frozenset(row) for batch in batches for row in zip(*(part.rows for part in batch), strict=True))

    @property
    def rows(self) -> int:
        return sum(_shape(entry)[0] for entry in self.micro_batches if _shape(entry))

    def without_echoes(self) -> "WholeStep":
        batches = [
            [entry.tensor.crc for entry in own if entry.group == self.group and entry.role == "input" and entry.tensor]
            for own in self.ranks
        ]
        return replace(self, echoes=frozenset(at for at, own in enumerate(batches) if own and own in batches[:at]))

    @property
    def losses(self) -> list[float]:
        parts = self.parts.get(Location(role="loss").identity, [])
        return [entry.tensor.mean for entry in parts if entry.tensor and entry.tensor.mean is not None]

    def apart_on_ranks(self, role: str) -> set[str]:
        """The parameters whose gradients, or initial values, aren't the same on every rank."""
        checksums = defaultdict(set)
        for records in self.ranks:
            own = defaultdict(list)
            for entry in records:
                if entry.role == role and entry.tensor and not (entry.is_buffer or entry.tensor.is_withheld):
                    own[entry.location.name].append(entry.tensor.crc)
            for name, found in own.items():
                checksums[name].add(tuple(found))
        return {name for name, found in checksums.items() if len(found) > 1}


def is_split_otherwise(one: WholeStep, other: WholeStep) -> bool:
    if len(one.ranks) != len(other.ranks):
        return True
    mine, theirs = one.micro_batches, other.micro_batches
    if not (mine and theirs):
        return False
    if [_shape(entry) for entry in mine] != [_shape(entry) for entry in theirs]:
        regrouped = len(mine) != len(theirs) and _shape(mine[0]) != _shape(theirs[0])
        return regrouped or (len(mine) > 1 and one.rows == other.rows and one.samples == other.samples)
    return [entry.rows for entry in mine] != [entry.rows for entry in theirs] and one.samples == other.samples


def whole_steps(one: Sequence[TensorTrace], other: Sequence[TensorTrace]) -> list[TensorTraces]:
    """Takes each run's ranks, and gives a pair for each rank. Every step gains a record of role `whole`."""
    sides = [_steps_of(one), _steps_of(other)]
    shared = sides[0].keys() & sides[1].keys()
    for step in shared:
        sides[0][step], sides[1][step] = _of_one_size(sides[0][step], sides[1][step])
    split = {step for step in shared if is_split_otherwise(sides[0][step], sides[1][step])}
    joined = {(step, "pass"): _joined(sides[0][step], sides[1][step]) for step in split}
    for step in shared:
        mine, theirs = _of_one_size(*(WholeStep(side[step].ranks, "evaluation") for side in sides))
        if _is_batched_otherwise(mine, theirs):
            joined[step, "evaluation"] = _joined(mine, theirs)

    def rebuilt(side: int, tensor_traces: Sequence[TensorTrace], rank: int) -> TensorTrace:
        tensor_trace = tensor_traces[min(rank, len(tensor_traces) - 1)]
        records, begun, evaluated = [], set(), set()
        for entry in tensor_trace.records:
            step = entry.step
            if step not in begun and entry.stage not in ("init", "update", "evaluation", "reported"):
                begun.add(step)
                facts = {"step": sides[side][step], "is_split": step in split}
                records.append(TensorRecord(step, "forward", "whole", Location(role="graph"), facts=facts))
                records += joined[step, "pass"][side] if step in split else []
            if rank and len(one) != len(other) and entry.stage in ("evaluation", "reported"):
                continue  # the first rank stands for all
            if (step, entry.group) not in joined or (entry.facts is not None and entry.group == "pass"):
                records.append(entry)
            elif entry.group == "evaluation" and step not in evaluated:
                evaluated.add(step)
                records += joined[step, "evaluation"][side]
        return replace(tensor_trace, records=tuple(records), partial=any(trace.partial for trace in tensor_traces))

    return [(rebuilt(0, one, rank), rebuilt(1, other, rank)) for rank in range(max(len(one), len(other)))]


def _steps_of(tensor_traces: Sequence[TensorTrace]) -> dict[int, WholeStep]:
    steps: dict[int, list[list[TensorRecord]]] = defaultdict(lambda: [[] for _ in tensor_traces])
    for rank, tensor_trace in enumerate(tensor_traces):
        for entry in tensor_trace.records:
            steps[entry.step][rank].append(entry)
    return {step: WholeStep(ranks) for step, ranks in steps.items()}


def _is_batched_otherwise(one: WholeStep, other: WholeStep) -> bool:
    """Whether two evaluations take as many samples, in other batches or on other ranks."""
    return 0 < one.rows == other.rows and is_split_otherwise(one, other)


def _of_one_size(one: WholeStep, other: WholeStep) -> tuple[WholeStep, WholeStep]:
    """Under tensor parallelism several ranks work on one batch, which then counts once."""
    if len(one.ranks) == len(other.ranks) or one.rows == other.rows:
        return one, other
    alone = one.without_echoes(), other.without_echoes()
    return alone if alone[0].rows == alone[1].rows else (one, other)


def _joined(one: WholeStep, other: WholeStep) -> tuple[list[TensorRecord], list[TensorRecord]]:
    """Left out are a mean over the batch, such as the loss, and whatever was padded to another width."""
    found: tuple[list[TensorRecord], list[TensorRecord]] = ([], [])
    for where, mine in one.parts.items():
        theirs = other.parts.get(where, [])
        if not theirs or not all(map(_shape, (*mine, *theirs))) or mine[0].role == "loss":
            continue
        is_constant = all(len({entry.tensor for entry in side}) == 1 for side in (mine, theirs))
        if is_constant and _shape(mine[0]) == _shape(theirs[0]):
            records = [mine[0], theirs[0]]
        else:
            records = [_join(mine), _join(theirs)]
            sizes = {math.prod(_shape(entry)) for entry in records}
            widths = {_shape(entry)[1:] for entry in (*mine, *theirs)}
            if len(sizes) == 1 and _shape(records[0]) != _shape(records[1]):
                records = [_reshaped(entry, tuple(sizes)) for entry in records]
            elif len(sizes) > 1 and not (mine is one.micro_batches and len(widths) == 1):
                continue
        for side, entry in zip(found, records, strict=True):
            side.append(entry)
    return found


def _join(parts: Sequence[TensorRecord]) -> TensorRecord:
    tensors = [entry.tensor for entry in parts if entry.tensor]
    size, total = sum(tensor.size for tensor in tensors), sum((tensor.mean or 0.0) * tensor.size for tensor in tensors)
    rest = {tensor.shape[1:] for tensor in tensors}
    rows = sorted(row for entry in parts for row in entry.rows)
    whole = Fingerprint(
        dtype=tensors[0].dtype,
        shape=(sum(tensor.shape[0] for tensor in tensors), *rest.pop()) if len(rest) == 1 else (size,),
        crc=hash(tuple(rows or sorted(tensor.crc for tensor in tensors))),
        norm=math.hypot(*(tensor.norm for tensor in tensors)),
        # The projection on a tensor of ones is the only one that no order changes.
        packed_sketch=packed([total / math.sqrt(size or 1)]),
        minimum=min((tensor.minimum for tensor in tensors if tensor.minimum is not None), default=None),
        maximum=max((tensor.maximum for tensor in tensors if tensor.maximum is not None), default=None),
        mean=total / (size or 1),
        nans=sum(tensor.nans for tensor in tensors),
        infinities=sum(tensor.infinities for tensor in tensors),
        is_withheld=any(tensor.is_withheld for tensor in tensors),
    )
    return replace(parts[0], tensor=whole, used_rng=any(entry.used_rng for entry in parts))


def _reshaped(entry: TensorRecord, shape: tuple[int, ...]) -> TensorRecord:
    return replace(entry, tensor=entry.tensor and replace(entry.tensor, shape=shape))


def _shape(entry: TensorRecord) -> tuple[int, ...]:
    return entry.tensor.shape if entry.tensor else ()
