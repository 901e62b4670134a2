"""`gradients`: follows each gradient from the backward pass that gave it to the optimizer that uses it."""

from __future__ import annotations

import collections
from typing import Any

from ..inspection import shards
from .findings import Findings
from .samples import are_equal, cosine, is_zero, sample
from .tape import LOSSES, Op
from .weights import Weight, Weights

_ALIKE = 0.98  # the cosine of two gradients of which one was only clipped or scaled


class _Gradient:
    def __init__(self) -> None:
        self.before: Any = None
        self.weights: Any = None  # before the last pass, where there is no optimizer
        self.given: Any = None  # as the last backward pass left it, until a step uses it
        self.used: Any = None  # as the last step left it
        self.is_stale = False
        self.site: int | None = None
        self.dropped: set[int | None] = set()  # the backward passes whose gradients were cleared unused


class _Turns:
    """How often each fault showed in one optimizer's steps."""

    def __init__(self) -> None:
        self.steps = self.judged = 0
        self.faults: dict[str, list[tuple[int | None, dict[str, Any]]]] = collections.defaultdict(list)


class Gradients:
    def __init__(self, findings: Findings, weights: Weights) -> None:
        self._findings, self._weights = findings, weights
        self._gradients: dict[Weight, _Gradient] = collections.defaultdict(_Gradient)
        self._turns: dict[int, _Turns] = collections.defaultdict(_Turns)
        self._cuts: dict[Weight, Op] = {}
        self._passes: list[tuple[int | None, bool]] = []  # since the last step; and whether each loss was a plain mean
        self._root: int | None = None
        self._clearing: int | None = None
        self._early_clip: int | None = None
        self._scale: tuple[float, bool | None] = (1.0, None)  # a scaler's, and whether the last loss had it
        self.drops = 0  # passes whose gradients were cleared with no step in between

    def begin_again(self) -> None:
        """What happened while nothing watched is unknown."""
        self._gradients.clear()
        self._passes = []

    def before_backward(self, is_by_hand: bool) -> None:
        has_dropped = False
        if is_by_hand:
            self._follow_step_by_hand()
        for weight in self._weights.all():
            own, now = self._gradients[weight], weight.gradient
            if is_zero(now):
                if own.given is not None and self._passes and bool(own.given.isfinite().all()):
                    own.dropped.add(own.site)
                    has_dropped = True
                own.given, own.is_stale = None, False
            elif are_equal(now, own.used):
                own.is_stale = True
            own.before, own.used = now, None
        self.drops += has_dropped

    def _follow_step_by_hand(self) -> None:
        """With no optimizer, a step is what has moved the weights since the last pass."""
        moved = {}
        for weight in self._weights.all():
            own, now = self._gradients[weight], sample(weight.alive())
            if own.given is not None and weight.is_owned and not are_equal(now, own.weights):
                moved[weight] = own
            own.weights = now
        if moved:
            turns = self._turns[0]
            turns.steps, turns.judged = turns.steps + 1, turns.judged + 1
            if stale := [weight for weight, own in moved.items() if own.is_stale]:
                turns.faults["gradients-are-stale"].append(
                    (moved[stale[0]].site, {"names": self._weights.names(stale)})
                )
            for own in moved.values():
                own.used, own.given = own.given, None

    def after_backward(self, site: int | None, root: Op | None, scale: tuple[float, bool | None]) -> None:
        self._passes.append((site, bool(root and root.name in LOSSES)))
        self._root, self._scale = self._root if root is None else root.site, scale
        for weight in self._weights.all():
            own, now = self._gradients[weight], weight.gradient
            if not is_zero(now) and not are_equal(now, own.before):
                own.given, own.site = now, site
                weight.had_gradient = True

    def note_cuts(self, ops: list[Op]) -> None:
        """For each parameter that led to the loss, the first function after which there was no gradient to have."""
        cuts: dict[Op, Op | None] = {}  # the first cut after an op, on its best way to the loss
        for op in sorted(ops, key=lambda op: -op.number):
            cut = cuts.get(op) if op.has_gradient else op
            for parent in op.parents:
                if parent not in cuts or cut is None:
                    cuts[parent] = cut
            for parameter in op.parameters:
                self._cuts.setdefault(self._weights.of(parameter), cut or op)

    def note_clearing(self, site: int | None) -> None:
        self._clearing = site

    def note_clipping(self, site: int | None, limit: float) -> None:
        scale, is_scaled = self._scale
        given = [(weight, own.given) for weight, own in self._gradients.items() if own.given is not None]
        if is_scaled and limit * 16 < scale and given and all(are_equal(each.gradient, own) for each, own in given):
            self._early_clip = site

    def note_skipped_step(self) -> None:
        self._passes, self._early_clip = [], None
        for own in self._gradients.values():
            own.given = None

    def before_step(self, optimizer: Any, weights: list[Weight], site: int | None) -> None:
        turns = self._turns[id(optimizer)]
        turns.steps += 1
        every = [(weight, self._gradients[weight], weight.gradient) for weight in weights]
        seen = [(weight, own, now) for weight, own, now in every if not is_zero(now)]
        kept = [(weight, own, now) for weight, own, now in seen if cosine(now, own.given) > _ALIKE]
        turns.judged += bool(seen)
        stale = [(weight, own) for weight, own, _ in kept if own.is_stale]
        stale += [(weight, own) for weight, own, now in seen if own.site is not None and are_equal(now, own.used)]
        if stale:
            names = self._weights.names(weight for weight, _ in stale)
            turns.faults["gradients-are-stale"].append((self._passes[0][0] if self._passes else site, {"names": names}))
        if not seen and any(own.given is not None or own.dropped for _, own, _ in every):
            turns.faults["gradients-are-cleared"].append((self._clearing or site, {}))
        if any(own.site in own.dropped for _, own, _ in kept):
            turns.faults["passes-are-dropped"].append((self._clearing or site, {}))
        if kept:
            ratios = sorted(float(now.norm() / own.given.norm()) for _, own, now in kept)
            self._judge_scale(turns, ratios[len(ratios) // 2], optimizer, site)
        for _, own, _ in every:
            own.given, own.dropped = None, set()
        self._passes, self._early_clip = [], None

    def _judge_scale(self, turns: _Turns, ratio: float, optimizer: Any, site: int | None) -> None:
        scale, is_scaled = self._scale
        if self._early_clip is not None:
            turns.faults["clipped-while-scaled"].append((self._early_clip, {"scale": scale}))
        elif scale > 2 and is_scaled and abs(ratio - 1) < 1e-3 and getattr(optimizer, "grad_scale", None) is None:
            turns.faults["gradients-are-scaled"].append((site, {"scale": scale}))
        elif scale > 2 and is_scaled is False and ratio * scale < 1.01:
            turns.faults["loss-is-not-scaled"].append((self._passes[-1][0] if self._passes else site, {"scale": scale}))
        elif ratio > 1.01 and shards.world_size() == 1:
            self._findings.remark("gradients", "gradients-are-multiplied", site, factor=ratio)
        elif len(self._passes) > 1 and len(set(self._passes)) == 1 and self._passes[0][1] and ratio > 0.99:
            self._findings.remark("gradients", "passes-are-summed", self._passes[0][0], count=len(self._passes))

    def after_step(self, weights: list[Weight]) -> None:
        for weight in weights:
            self._gradients[weight].used = weight.gradient

    def finish(self, held: set[Weight], backwards: int) -> None:
        """`held` are the parameters of optimizers that stepped. A fault counts if it is the loop's habit."""
        findings = self._findings
        for turns in self._turns.values():
            for code, cases in turns.faults.items():
                is_habit = len(cases) >= (turns.steps - 1 if code in _OF_EVERY_STEP else 2)
                if is_habit and len(cases) > 1:
                    findings.failed("gradients", code, cases[0][0], **cases[0][1])
            if turns.judged > 1:
                findings.passed("gradients", "gradients-are-fresh")
        idle = [each for each in self._weights.all() if each in held and not each.had_gradient and not each.steps]
        idle = [each for each in idle if each.first is not None and not each.has_moved]
        cut = [each for each in idle if each in self._cuts and each.is_training and not self._cuts[each].is_frozen]
        if cut and backwards > 1:
            last = max((self._cuts[each] for each in cut), key=lambda op: (not op.has_gradient, op.number))
            findings.failed("gradients", "gradients-are-cut", last.site, names=self._weights.names(cut))
        elif idle and len(idle) == len(held) and backwards > 1:
            findings.failed("gradients", "loss-is-cut", self._root)


_OF_EVERY_STEP = ("gradients-are-cleared", "passes-are-dropped")  # now and then, a script skips a bad batch so
