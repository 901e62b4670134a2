"""Judges a step's passes and gradients, given that both sides began it with the same state."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestrator.analysis.differences.tensors import rounding_bounds
from orchestrator.analysis.differences.tensors.pairs import Pair
from orchestrator.analysis.differences.tensors.rounding_bounds import FLOAT32, epsilon_of, floor
from orchestrator.analysis.differences.tensors.step_faults import gradient_scale, resized_batch_norm, step_epsilon
from orchestrator.records.locations import Identity

_MOST_CANCELLED = 0.04  # of the largest gradient, in 16 bits
_FAINT_BAR = 0.01  # for a gradient that is tiny beside the largest
_UNRELATED = 0.7
_MOST_TIPPED = 0.6


@dataclass(frozen=True)
class Jump:
    """A gradient that differs by more than smooth arithmetic gives."""

    gradient: Pair
    origin: Pair  # the first tensor of the step that differs
    distance: float
    is_certain: bool  # or else rounding may have tipped a ReLU, a maximum or a choice
    tips: float = 0.0  # how many of those a step can expect
    has_choices: bool = False


@dataclass
class Gradients:
    steps: int  # how many will be judged
    eps: float = 0.0
    could_miss: float = 0.0
    _peak: float = 0.0
    _real: set[str] = field(default_factory=set)  # parameters whose gradients have been more than rounding
    _agreed: set[Identity] = field(default_factory=set)
    _harmless: set[Identity] = field(default_factory=set)  # they differed, and the gradients didn't

    def judge(self, pairs: Sequence[Pair], other_order: bool = False) -> Jump | None:
        self.eps = eps = step_epsilon(pairs) or FLOAT32
        self.could_miss = max(self.could_miss, floor(eps))
        passes = [pair for pair in _passes(pairs) if not (other_order and pair.stage == "data")]
        apart = self._apart(passes)
        gradients = [pair for pair in pairs if pair.one.role == "gradient"]
        graphs = [s.facts for p in pairs if p.one.role == "graph" for s in (p.one, p.other) if s and s.facts]
        rounded = not all(pair.same_bits for pair in passes)
        kinks, choices = (rounded and any(facts[name] for facts in graphs) for name in ("kinks", "choices"))
        # What agreed until now and no longer does needs no large gap in the gradients to count.
        news = [pair for pair in apart if _where(pair) in self._agreed and _shows(pair, choices)]
        jumped = self._jumped(gradients, min(eps, FLOAT32) if news else eps)
        self._real.update(pair.one.location.name for pair in gradients if pair.norm and pair.distance() < _FAINT_BAR)
        if not jumped:
            self._harmless.update(map(_where, apart))
            self._agreed.update(_where(pair) for pair in passes if _where(pair) not in self._harmless)
            return None
        distance = max(pair.distance() for pair in jumped)
        shown = [pair for pair in apart if _shows(pair, choices)]
        scale = gradient_scale(pairs)
        origin = _origin(apart, jumped[0]) if scale is None else jumped[0]
        if scale is None and origin.stage != "data" and (resized := resized_batch_norm(pairs)):
            module = resized[0]  # whose output has the same mean and norm however the batch is split
            origin = next((p for p in passes if p.one.per_batch and p.one.location.module == module), origin)
        is_certain = (
            not kinks
            or bool(news or (shown and eps <= FLOAT32))
            or scale is not None
            or any(pair.finiteness_differs for pair in jumped)
            or (not choices and distance > self.single_bar())
        )
        units = sum(pair.one.tensor.size for pair in passes if pair.one.tensor and pair.one.role == "inner")
        return Jump(jumped[0], origin, distance, is_certain, units * eps / 2 if units > 64 else math.inf, choices)

    def before_overflow(self, pairs: Sequence[Pair]) -> Pair | None:
        """A loss scale makes only gradients overflow. It explains neither other inputs nor an infinite result."""
        self.eps = step_epsilon(pairs) or FLOAT32
        apart = self._apart(_passes(pairs))
        lost = any(pair.finiteness_differs and pair.one.role in ("output", "loss") for pair in apart)
        news = any(_where(pair) in self._agreed and _shows(pair, choices=True) for pair in apart)
        return apart[0] if lost or news else None

    def is_harmless(self, pair: Pair) -> bool:
        return (*pair.one.location.identity, 0) in self._harmless

    def single_bar(self) -> float:
        """More than tipping is likely to give in any one of the steps. See `rounding_bounds.kink`."""
        return min(20 * math.sqrt(self.steps * self.eps / 2), _MOST_TIPPED)

    def lasting_bar(self) -> float:
        """More than it gives in most of them."""
        return 5 * math.sqrt(self.eps / 2)

    def _apart(self, passes: Sequence[Pair]) -> list[Pair]:
        return [pair for pair in passes if self._is_apart(pair) and _where(pair) not in self._harmless]

    def _is_apart(self, pair: Pair) -> bool:
        if pair.same_bits:
            return False
        if not pair.same_shape:
            return pair.stage == "data" or pair.one.role == "output"
        eps = epsilon_of(pair) if pair.stage == "data" else self.eps
        return pair.finiteness_differs or pair.distance() > floor(eps)

    def _jumped(self, gradients: Sequence[Pair], eps: float) -> list[Pair]:
        """A sum whose true value is zero, as for a bias before BatchNorm, is all rounding, so sizes count too."""
        largest = max((pair.norm for pair in gradients), default=0.0)
        self._peak = max(self._peak, largest)
        cancelled = min(rounding_bounds.cancellation(eps), _MOST_CANCELLED)
        modules: dict[str, float] = defaultdict(float)
        for pair in gradients:
            modules[pair.one.location.module] = max(modules[pair.one.location.module], pair.norm)

        def jumps(pair: Pair) -> bool:
            if pair.finiteness_differs:
                return True
            if pair.gap > cancelled * max(largest, self._peak / 10):
                return pair.distance() > floor(eps)
            # Adam makes a full step of a tiny gradient, so it is held against its own module's.
            stands_out = eps <= FLOAT32 and pair.gap > 10 * cancelled * modules[pair.one.location.module]
            is_real = stands_out and (pair.one.location.name in self._real or not _is_noise(pair))
            return is_real and pair.distance() > _FAINT_BAR and largest > self._peak / 100

        return [pair for pair in gradients if not pair.same_bits and jumps(pair)]


def _passes(pairs: Sequence[Pair]) -> list[Pair]:
    return [pair for pair in pairs if pair.one.group == "pass" and pair.one.facts is None and pair.other]


def _is_noise(pair: Pair) -> bool:
    one, other = pair.tensors
    if one is None or other is None:
        return False
    alike = min(one.norm, other.norm) > pair.norm / 30 or not min(one.norm, other.norm)
    aligned = sum(a * b for a, b in zip(one.sketch, other.sketch, strict=True))
    lengths = math.hypot(*one.sketch) * math.hypot(*other.sketch)
    return one.size < 8 or (alike and abs(aligned) <= 0.95 * lengths and pair.distance() > _UNRELATED / 2)


def _shows(pair: Pair, choices: bool) -> bool:
    """Whether it lies where no tipping reaches: in the first input, or with no choices, in a model's output."""
    return (pair.one.role == "input" and not pair.key[3]) or (pair.one.role in ("output", "target") and not choices)


def _origin(apart: Sequence[Pair], gradient: Pair) -> Pair:
    """A difference within a model counts only if one came out of it."""
    if any(pair.one.role != "inner" or pair.one.location.role == "loss-argument" for pair in apart):
        return apart[0]
    return gradient


def _where(pair: Pair) -> Identity:
    return (*pair.one.location.identity, pair.key[3])
