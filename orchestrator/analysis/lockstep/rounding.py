"""Tells rounding from a real difference by experiment: a real difference repeats, and rounding doesn't.

The controls replay both sides with the same small nudge to their weights. Every sum then rounds otherwise and every
near-tie is gone, while whatever one side really does otherwise is still there, in the same direction and size.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import quantiles

from orchestrator.analysis.differences.tensors.pairs import Pair
from orchestrator.analysis.differences.tensors.rounding_bounds import FLOAT32
from orchestrator.analysis.differences.tensors.step_faults import gradient_scale
from orchestrator.analysis.lockstep.gaps import LEAST, Alignment, Gap, kind_of
from orchestrator.analysis.lockstep.observations import NUDGE
from orchestrator.records.locations import Identity

_CARRIED = 32 * FLOAT32 / NUDGE  # of what the nudge does to a tensor, so much may be a constant's rounding
_FEW = 16  # numbers, among which two roundings may agree by chance
_LASTING = 3  # steps
_GROSS = 0.3
IsReal = Callable[[Gap], bool]


class Controls:
    def __init__(self, sides: Alignment, nudged: Alignment) -> None:
        self._sides, self._nudged = sides, nudged
        misses: dict[Identity, list[float]] = defaultdict(list)
        for gap in sides.gaps.values():
            if _is_few(gap) and (miss := self._miss(gap)) is not None:
                misses[gap.place].append(miss * (miss > gap.size / 2) / (sides.whole_norm(gap) or 1.0))
        self._noise = {place: quantiles([0.0, *each])[2] for place, each in misses.items()}
        # Where the first side doesn't get its own batch again, two gaps may be alike by chance.
        batches: dict[Identity, list[tuple[Gap, bool]]] = defaultdict(list)
        for gap in sides.gaps.values():
            if gap.pair.one.role == "input" and gap.size and (moved := self._moved(gap)):
                batches[gap.place].append((gap, gap.is_suspect and moved > max(gap.size / 30, 3 * NUDGE * gap.norm)))
        self._unsteady: set[tuple[int, bool]] = set()
        for each in batches.values():
            is_noise = 2 * sum(is_far for _, is_far in each) > len(each)  # which now and then comes close by luck
            self._unsteady |= {(gap.step, gap.pair.stage == "evaluation") for gap, is_far in each if is_far or is_noise}

    def _miss(self, gap: Gap) -> float | None:
        """How far the controls' difference is from this one."""
        again = self._nudged.gaps.get(gap.pair.key)
        if again is None or gap.is_broken or again.is_broken:
            return None
        again = Gap(again.pair, 0.0, 0.0, 0.0, before=again.before) if gap.before else Gap(again.pair, 0.0, 0.0, 0.0)
        return math.dist(gap.vector, again.vector) if len(gap.vector) == len(again.vector) else None

    def _moved(self, gap: Gap) -> float:
        """How far the first side's tensor is from its own control's."""
        again = self._nudged.gaps.get(gap.pair.key)
        return Pair(gap.pair.key, gap.pair.one, again.pair.one).gap if again else 0.0

    def is_real(self, gap: Gap) -> bool:
        again, entry = self._nudged.gaps.get(gap.pair.key), gap.pair.one
        if again is None or not gap.is_suspect or (gap.step, entry.stage == "evaluation") in self._unsteady:
            return False
        if gap.is_broken:
            return again.is_broken
        if (miss := self._miss(gap)) is None or miss > math.hypot(*gap.vector) / 2:
            return False
        if _is_few(gap) and gap.allowed:
            # Rounding comes in whole units, so it repeats exactly or not at all. The nudge moves a real gap slightly.
            least = 0.0 if 0 < miss < 100 * NUDGE * gap.size else FLOAT32
            if gap.size <= max(8 * self._noise[gap.place], least) * self._sides.whole_norm(gap):
                return False
        if entry.role == "saved" and self._moved(gap) > max(gap.size / 8, 30 * NUDGE * gap.norm):
            return False  # it holds clocks
        return entry.role == "update" or gap.size > _CARRIED * self._moved(gap)

    def left_open(self, gap: Gap) -> float:
        """The size of a real difference that could lie beneath it."""
        again = self._nudged.gaps.get(gap.pair.key, gap)
        return min(each.norm if each.is_broken else each.size for each in (gap, again))


def _is_few(gap: Gap) -> bool:
    tensor = gap.pair.one.tensor
    return bool(tensor and min(tensor.size, len(tensor.sketch)) < _FEW)


def beyond_doubt(sides: Alignment, eps: float) -> IsReal:
    """For runs that have no controls: only what no rounding gives, even where it flips a ReLU's sign or an argmax."""
    differing = {gap.step for gap in sides.gaps.values() if gap.pair.one.role == "output" and gap.distance > eps**0.5}
    rounded = {gap.step for gap in sides.gaps.values() if gap.pair.one.group == "pass" and not gap.pair.same_bits}
    scaled = {step for step, pairs in sides.by_step.items() if gradient_scale(pairs)}
    only_rounded = rounded - differing - scaled

    def is_real(gap: Gap) -> bool:
        role, share = gap.pair.one.role, eps**0.5
        if role in ("input", "target") or (role == "update" and not gap.pair.one.is_buffer):
            return gap.is_suspect
        if role == "gradient" and gap.step in only_rounded:
            share = _GROSS
        return gap.is_broken or gap.size > share * (sides.whole_norm(gap) if role == "gradient" else gap.norm)

    return is_real


def shares(sides: Alignment, gaps: Iterable[Gap], size: Callable[[Gap], float]) -> dict[tuple[int, str, str], float]:
    """For each step and kind of tensor: the gaps taken together, beside the tensors taken together."""
    squares: dict[tuple[int, str, str], float] = defaultdict(float)
    for gap in gaps:
        squares[kind_of(gap)] += (size(gap) / (sides.whole_norm(gap) or 1.0)) ** 2
    return {kind: math.sqrt(total) for kind, total in squares.items()}


def could_miss(passed: dict[tuple[int, str, str], float]) -> float:
    """The largest difference that was taken for rounding. In training it must last, as a flipped ReLU doesn't."""
    series: dict[tuple[str, str], list[float]] = defaultdict(list)
    for (_, group, role), share in sorted(passed.items()):
        series[group, role].append(share)
    levels = (lasting(each)[0] if group in ("gradients", "pass") else max(each) for (group, _), each in series.items())
    return max([LEAST, *levels])


def lasting(series: Sequence[float]) -> tuple[float, int]:
    """The highest level that it keeps for some entries in a row, and the first of those."""
    levels = [min(series[at : at + _LASTING]) for at in range(max(len(series) - _LASTING, 0) + 1)]
    return max(levels), levels.index(max(levels))
