"""Lines two replays up, and measures how far apart each pair of their tensors is."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from orchestrator.analysis.differences.tensors.comparable import comparable
from orchestrator.analysis.differences.tensors.extra_evaluations import without_extra_evaluations
from orchestrator.analysis.differences.tensors.pairs import Fingerprint, Key, Pair, TensorRecord, align
from orchestrator.analysis.differences.tensors.rounding_bounds import FLOAT32, epsilon, epsilon_of
from orchestrator.analysis.differences.tensors.whole_steps import TensorTraces
from orchestrator.analysis.lockstep.observations import Observations
from orchestrator.analysis.lockstep.saved import saved_pairs
from orchestrator.records.locations import Identity

LEAST = 256 * FLOAT32  # no relative gap below it is looked into
_KERNELS = 10 * LEAST  # for what an optimizer made: a fused Adam takes its bias correction in float32


@dataclass(frozen=True)
class Gap:
    pair: Pair
    size: float  # the norm of the second side's tensor less the first's
    norm: float  # of the tensors, or of a parameter's update
    allowed: float  # as surely harmless
    is_broken: bool = False  # by another shape, by NaN against a number, or by one side's lacking it
    before: Pair | None = None  # a parameter as its step found it, where only the update is compared

    @property
    def step(self) -> int:
        return self.pair.key[0]

    @property
    def place(self) -> Identity:
        return self.pair.key[1:]

    @property
    def is_suspect(self) -> bool:
        return self.is_broken or self.size > self.allowed

    @property
    def distance(self) -> float:
        return 1.0 if self.is_broken else self.size and self.size / max(self.norm, self.size / 2)

    @cached_property
    def vector(self) -> list[float]:
        """The summary of the difference itself, since summaries subtract as their tensors do."""
        now = _difference(*self.pair.tensors)
        return _less(now, _difference(*self.before.tensors))[:-1] if self.before else now


def _summary(tensor: Fingerprint) -> list[float]:
    return [*tensor.sketch, tensor.norm]


def _less(one: Sequence[float], other: Sequence[float]) -> list[float]:
    return [a - b for a, b in zip(one, other, strict=False)]


def _difference(one: Fingerprint | None, other: Fingerprint | None) -> list[float]:
    """A gradient that is None counts as zeros."""
    if one and other:
        return _less(_summary(other), _summary(one))
    return [-value for value in _summary(one)] if one else _summary(other) if other else []


@dataclass(frozen=True)
class Alignment:
    """One rank of two replays."""

    tensor_traces: TensorTraces
    pairs: list[Pair]
    gaps: dict[Key, Gap]  # in the order of the run
    lone_evaluations: tuple[list[TensorRecord], list[TensorRecord]]  # of passes that the other side doesn't make

    @cached_property
    def by_step(self) -> dict[int, list[Pair]]:
        steps = defaultdict(list)
        for pair in self.pairs:
            steps[pair.key[0]].append(pair)
        return steps

    @cached_property
    def _whole_norms(self) -> dict[tuple[int, str, str], float]:
        squares: dict[tuple[int, str, str], float] = defaultdict(float)
        for gap in self.gaps.values():
            squares[kind_of(gap)] += gap.norm * gap.norm
        return {kind: math.sqrt(total) for kind, total in squares.items()}

    def whole_norm(self, gap: Gap) -> float:
        """Of all tensors of its kind in its step, such as all gradients."""
        return self._whole_norms[kind_of(gap)]


def kind_of(gap: Gap) -> tuple[int, str, str]:
    return gap.step, gap.pair.one.group, gap.pair.one.role


def names_of(follower: Observations, leader: Observations) -> dict[str, str]:
    return {own: theirs for own, theirs in follower.shared.names.items() if theirs in leader.shared.origins}


def aligned(one: Observations, other: Observations, leader: Observations) -> list[Alignment]:
    """For each rank. Both took their state from `leader`, which may be `one` itself."""
    start = {entry.location.identity: entry for entry in leader.tensor_traces[0].records if entry.role == "init"}
    found = []
    for recorded in comparable(one.tensor_traces, other.tensor_traces, names_of(other, leader)):
        tensor_traces = without_extra_evaluations(*recorded)
        kept = (
            {id(entry) for trace in tensor_traces for entry in trace.records}
            if tensor_traces[0] is not recorded[0]
            else None
        )
        lone = [[entry for entry in trace.records if kept and id(entry) not in kept] for trace in recorded]
        pairs = [pair for pair in align(*tensor_traces) if pair.one.stage != "reported"]
        # What is saved comes from the weights, and may be as far apart as those are.
        drift = max((pair.distance() for pair in pairs if pair.one.role == "update" and pair.same_shape), default=0.0)
        share = min(max(LEAST, 4 * drift), _KERNELS)
        saved = saved_pairs(tensor_traces, partial(_agrees, share=share))
        pairs = sorted([*pairs, *_lone_gradients(tensor_traces), *saved], key=lambda pair: pair.key[0])
        gaps = {gap.pair.key: gap for gap in _gaps(pairs, tensor_traces, other, start, share)}
        found.append(Alignment(tensor_traces, pairs, gaps, (lone[0], lone[1])))
    return found


def _lone_gradients(tensor_traces: TensorTraces) -> Iterator[Pair]:
    """Of a parameter that both sides have, and only one gives to its optimizer in a step that both take."""
    known = [{entry.location.identity for entry in trace.records if entry.role == "init"} for trace in tensor_traces]
    taken = [{entry.step for entry in trace.records if entry.role == "gradient"} for trace in tensor_traces]
    for side, (own, theirs) in enumerate((tensor_traces, tensor_traces[::-1])):
        for key, entry in own.keyed.items():
            is_shared = key[0] in taken[1 - side] and key[2] in known[1 - side] and theirs.covers(key[0])
            if entry.role == "gradient" and is_shared and key not in theirs.keyed:
                yield Pair(key, entry, None, swapped=bool(side))


def _gaps(
    pairs: Sequence[Pair],
    tensor_traces: TensorTraces,
    follower: Observations,
    start: dict[Identity, TensorRecord],
    saved_share: float,
) -> Iterator[Gap]:
    before: dict[Identity, Pair] = {}
    buffers: dict[tuple[int, str], float] = defaultdict(float)
    for pair in pairs:
        if pair.one.is_buffer and epsilon_of(pair):
            module = pair.key[0], pair.one.location.module
            buffers[module] = max(buffers[module], pair.norm)
    for pair in pairs:
        entry, step, where = pair.one, pair.key[0], pair.one.location.identity
        if entry.facts is not None:
            continue
        earlier = before.get(where) if entry.role == "update" else None
        if entry.role == "update":
            is_retaken = follower.shared.shares(step + 1, "parameters")
            before[where] = Pair(pair.key, entry, entry) if is_retaken else pair
        elif entry.role == "init":
            given = start.get(where) if follower.shared.shares(step, "init") else None
            before[where] = Pair(pair.key, given, given) if given else pair
        if not all(trace.covers(step) for trace in tensor_traces):
            continue
        is_folded = entry.location.role == "parameters"
        # A running mean may be all rounding, so it is compared with its module's other buffers too.
        share = (
            saved_share
            if entry.role == "saved"
            else _KERNELS
            if entry.role == "update" and not entry.is_buffer
            else LEAST
        )
        gap = _plain_gap(pair, share, buffers[step, entry.location.module] / 10 if entry.is_buffer else 0.0)
        if earlier and earlier.key[0] >= step - 1 and earlier.same_shape and not (entry.is_buffer or gap.is_broken):
            update = _update_gap(gap, earlier)
            yield gap if gap.is_suspect and not (update.is_suspect or is_folded) else update
        elif not (is_folded and entry.role == "update"):  # a frozen parameter may be in one side's sum alone
            yield gap


def _epsilon(pair: Pair) -> float:
    """0 for whole numbers. What is kept in float64 has mostly come from float32."""
    return epsilon_of(pair) and max(epsilon_of(pair), FLOAT32)


def _plain_gap(pair: Pair, share: float, least_norm: float = 0.0) -> Gap:
    eps, role = _epsilon(pair), pair.one.role
    share = eps and max(2 * eps, share)
    is_zeros = role == "gradient" and None in pair.tensors
    is_broken = pair.finiteness_differs or not (pair.same_shape or is_zeros)
    is_broken |= is_saved_narrower(pair)
    return Gap(pair, pair.gap, pair.norm, share * max(pair.norm, least_norm), is_broken)


def is_saved_narrower(pair: Pair) -> bool:
    return pair.one.role == "saved" and len({epsilon(tensor.dtype) > FLOAT32 for tensor in pair.tensors if tensor}) > 1


def _agrees(pair: Pair, share: float) -> bool:
    return not _plain_gap(pair, share).is_suspect


def _update_gap(whole: Gap, before: Pair) -> Gap:
    pair = whole.pair
    moved = math.hypot(*_difference(before.one.tensor, pair.one.tensor)[:-1])
    gap = replace(whole, before=before, norm=moved, allowed=_KERNELS * moved + 2 * _epsilon(pair) * pair.norm)
    return replace(gap, size=0.0 if pair.same_bits and before.same_bits else math.hypot(*gap.vector))
