"""Judges what a step did to parameters and buffers, given that both sides stepped on the same gradients."""

import math
from collections.abc import Sequence

from orchestrator.analysis.differences.tensors.pairs import Pair, update_gap
from orchestrator.analysis.differences.tensors.rounding_bounds import epsilon_of, floor
from orchestrator.analysis.differences.tensors.scanning import Deviation
from orchestrator.analysis.differences.tensors.updates import differing_settings
from orchestrator.records.locations import Identity

_KERNELS = 3  # times the floor: a fused Adam takes its bias correction in float32
_TOGETHER = 1e-5


class SharedUpdates:
    def __init__(self) -> None:
        self._before: dict[Identity, Pair] = {}

    def start(self, pair: Pair) -> None:
        self._before[pair.one.location.identity] = pair

    def take_as_held(self, buffers: bool) -> None:
        """The follower now has the leader's values."""
        for where, pair in self._before.items():
            if pair.one.is_buffer == buffers and pair.same_shape:
                self._before[where] = Pair(pair.key, pair.one, pair.one)

    def are_together(self) -> bool:
        pairs = [pair for pair in self._before.values() if not pair.one.is_buffer and pair.same_shape]
        gap, norm = math.hypot(*(pair.gap for pair in pairs)), math.hypot(*(pair.norm for pair in pairs))
        return gap <= max(_TOGETHER, 4 * max(map(epsilon_of, pairs), default=0.0)) * norm

    def judge(self, pairs: Sequence[Pair], eps: float) -> Deviation | None:
        """`pairs` are the step's, and `eps` is that of its passes."""
        optimizers = [pair for pair in pairs if pair.one.role == "optimizer"]
        updates = [pair for pair in pairs if pair.one.role == "update"]
        for pair in updates:
            before = self._before.get(pair.one.location.identity)
            self.start(pair)
            if pair.same_bits or not pair.same_shape or before is None:
                continue
            if found := _buffer(pair, updates, eps) if pair.one.is_buffer else _parameter(before, pair):
                settings = [note for optimizer in optimizers for note in differing_settings(optimizer)]
                return Deviation(pair, found.distance, tuple(settings), found.update_norms)
        return None


def _parameter(before: Pair, pair: Pair) -> Deviation | None:
    if pair.finiteness_differs:
        return Deviation(pair, None)
    gap, norms = update_gap(before, pair) or (0.0, (0.0, 0.0))
    eps = epsilon_of(pair)
    if gap > _KERNELS * floor(eps) * max(norms) + 2 * eps * pair.norm:
        return Deviation(pair, gap / max(*norms, gap / 2), update_norms=norms)
    return None


def _buffer(pair: Pair, updates: Sequence[Pair], eps: float) -> Deviation | None:
    """A running mean may be all rounding, so it is held against its module's other buffers too."""
    module = pair.one.location.module
    others = [other for other in updates if other.one.is_buffer and other.one.location.module == module]
    size = max(other.norm for other in others if other is pair or epsilon_of(other))
    bar = floor(max(eps, epsilon_of(pair))) if epsilon_of(pair) else 0.0
    is_apart = pair.finiteness_differs or pair.distance(size / 10 if bar else 0.0) > bar
    return Deviation(pair, pair.distance()) if is_apart else None
