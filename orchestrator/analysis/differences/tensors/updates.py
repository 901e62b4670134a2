"""Judges the change that a step made to a parameter or buffer, given how far apart its gradients were."""

import math
from dataclasses import dataclass

from orchestrator.analysis.differences.tensors import rounding_bounds
from orchestrator.analysis.differences.tensors.pairs import Pair, update_gap
from orchestrator.analysis.differences.tensors.rounding_drift import RoundingDrift
from orchestrator.records.locations import Identity
from orchestrator.records.notes import Note

_LINEAR = {"SGD", "ASGD"}
_VALUE_BY_VALUE = {"Adam", "AdamW", "SparseAdam", "Adamax", "NAdam", "RAdam", "Adagrad", "Adadelta", "RMSprop"}
# They choose the kernel, never the result.
IMPLEMENTATION = ("foreach", "fused", "capturable", "differentiable", "initial_lr")


@dataclass(frozen=True)
class UpdateGap:
    distance: float
    norms: tuple[float, float] | None
    is_material: bool


@dataclass
class _History:
    state: Pair | None = None
    optimizer: Pair | None = None
    gradient_distance: float | None = None  # the largest, since an optimizer remembers; None with no gradient yet
    near_zero_share: float = 0.0
    largest_update: float = 0.0


class Updates:
    def __init__(self, noise: RoundingDrift) -> None:
        self._noise = noise
        self._optimizer: Pair | None = None
        self._histories: dict[Identity, _History] = {}
        self._worst_gradient = 0.0

    def _history(self, pair: Pair) -> _History:
        return self._histories.setdefault(pair.one.location.identity, _History())

    def use(self, optimizer: Pair) -> None:
        self._optimizer = optimizer

    def optimizer_of(self, pair: Pair) -> Pair | None:
        return self._history(pair).optimizer

    def start(self, pair: Pair) -> None:
        self._history(pair).state = pair

    def resume(self, pair: Pair) -> None:
        """Unwatched gradients, which momentum still holds, were at least as far apart as the state that they left."""
        history = self._history(pair)
        history.state = pair
        if history.gradient_distance is not None:
            history.gradient_distance = max(history.gradient_distance, pair.distance())

    def take_gradient(self, pair: Pair) -> None:
        history = self._history(pair)
        history.optimizer = self._optimizer
        history.gradient_distance = max(history.gradient_distance or 0.0, pair.distance())
        history.near_zero_share = max(
            [history.near_zero_share, *(tensor.near_zero_share for tensor in pair.tensors if tensor)]
        )
        self._worst_gradient = max(
            self._worst_gradient, history.gradient_distance, history.near_zero_share * bool(pair.gap)
        )

    def judge(self, pair: Pair) -> UpdateGap | None:
        history = self._history(pair)
        before, history.state = history.state, pair
        measured = update_gap(before, pair) if before and pair.same_shape else None
        if measured is None:
            return None
        gap, norms = measured
        if pair.one.is_buffer:
            return self._judge_buffer(pair, gap)
        history.largest_update = max(history.largest_update, *norms)
        eps = rounding_bounds.epsilon_of(pair)
        beyond_storage = max(gap - 2 * eps * pair.norm, 0.0)
        # Momentum and the gradient may cancel, and leave an update that is small but no more exact.
        size = max(*norms, history.largest_update / 10)
        is_material = beyond_storage > size * max(rounding_bounds.floor(eps), self._bar(history)) > 0
        return UpdateGap(gap / max(norms) if max(norms) else 0.0, norms, is_material)

    def _judge_buffer(self, pair: Pair, gap: float) -> UpdateGap:
        """A buffer may hold anything that the passes or the parameters gave."""
        noise = self._noise
        before = max(noise.largest.get("pass", 0.0), noise.largest.get("evaluation", 0.0), noise.in_state())
        distance = noise.state_distance(pair)
        bar = max(rounding_bounds.floor(max(rounding_bounds.epsilon_of(pair), noise.eps)), rounding_bounds.jump(before))
        return UpdateGap(pair.distance(), None, gap > 0 and distance > bar)

    def _bar(self, history: _History) -> float:
        if history.gradient_distance is None:  # it follows other parameters, as a moving average does
            return max(rounding_bounds.jump(self._worst_gradient), rounding_bounds.adaptive(self._worst_gradient, 0.0))
        before = max(history.gradient_distance, self._noise.outputs)
        optimizer = history.optimizer
        kinds = {side.location.name for side in (optimizer.one, optimizer.other) if side} if optimizer else set()
        if differing_settings(optimizer):
            return 5 * before
        if kinds and kinds <= _LINEAR:
            return rounding_bounds.jump(before)
        if kinds <= _VALUE_BY_VALUE:
            return max(rounding_bounds.jump(before), rounding_bounds.adaptive(before, history.near_zero_share))
        if self._worst_gradient or before:  # a line search or a preconditioner can make anything of rounding
            return math.inf if "LBFGS" in kinds else max(0.5, rounding_bounds.adaptive(before, history.near_zero_share))
        return 0.0


def differing_settings(optimizer: Pair | None) -> tuple[Note, ...]:
    """A setting that only one torch has is left out."""
    if optimizer is None or optimizer.other is None:
        return ()
    one, other = optimizer.one.facts or {}, optimizer.other.facts or {}
    kinds = (optimizer.one.location.name, optimizer.other.location.name)
    found = [Note("optimizer-classes", kinds=kinds)] if kinds[0] != kinds[1] else []
    for name in one:
        if name in other and not name.startswith(IMPLEMENTATION) and not _alike(one[name], other[name]):
            found.append(Note("optimizer-setting", name=name, values=(one[name], other[name])))
    return tuple(found)


def _alike(one: list[float], other: list[float]) -> bool:
    return len(one) == len(other) and all(math.isclose(a, b, rel_tol=1e-5) for a, b in zip(one, other, strict=True))
