"""Finds the function in which a change gets to where it has no business."""

from __future__ import annotations

import collections
from typing import Any, Callable

from .reruns import Rerun, differ, differing
from .tape import Op, Tape, ancestors

_CHOICES = ("topk", "argmax", "argmin", "argsort", "sort", "max", "nonzero")


def is_confined(changed: Any, size: int, allowed: Any) -> bool:
    """Whether all changes lie at `allowed` indices of one dimension of `size`, which may be merged with another."""
    for dim, length in enumerate(changed.shape):
        if length and not length % size:
            at = changed.movedim(dim, 0).reshape(length, -1).any(1).nonzero().cpu()
            if allowed[at % size].all() or allowed[at // (length // size)].all():
                return True
    return not changed.any()


class Contrast:
    """Two reruns that kept their values, with their functions paired."""

    def __init__(self, one: Rerun, other: Rerun, *, is_trimmed: bool = False) -> None:
        """If the other's inputs are trimmed, tensors are compared as far as both go."""
        self.one, self.other, self._is_trimmed = one, other, is_trimmed
        theirs = _keyed(other.tape)
        self._partners = {op: theirs.get(key) for key, op in _keyed(one.tape).items()}

    def changed(self, op: Op | None) -> bool:
        return bool(op and self._shows(op, differ))

    def origin(self, original: Any, is_wrong: Callable[[Any, Any], bool] = differ) -> Op | None:
        """The first of the functions that lead to this tensor of the script's by wrong values alone."""
        last = self.one.tape.maker(self.one.of(original))
        chain = list(ancestors([last], lambda op: op is last or self._shows(op, is_wrong)))
        return min(chain, key=lambda op: op.number, default=None)

    def leak(self, original: Any, size: int, allowed: Any) -> Op | None:
        """Where the change first left the `allowed` indices for good."""
        return self.origin(original, lambda one, other: not is_confined(differing(one, other), size, allowed))

    def _shows(self, op: Op, is_wrong: Callable[[Any, Any], bool]) -> bool:
        if (partner := self._partners.get(op)) is None:
            return op in self._partners
        pairs = [(overlap(a, b) if self._is_trimmed else a, b) for a, b in zip(op.values, partner.values)]
        return any(one.shape != other.shape or (one.numel() and is_wrong(one, other)) for one, other in pairs)

    def is_routed(self, origin: Op) -> bool:
        """Experts with a limited capacity, and the like: the function that leaks also chooses among its inputs."""
        places = self.one.tape.places
        own = places.function(origin.site)
        return any(
            op.name in _CHOICES
            and len(op.values) > (op.name == "max")
            and places.function(op.site) == own
            and self.changed(op)
            for op in ancestors([origin])
        )

    def given(self, op: Op) -> list[Any]:
        """Its tensor arguments that are the same in both runs, less the weights."""
        inputs = op.step.inputs if op.step else []
        return [each for each in inputs if not (each.requires_grad or self.changed(self.one.tape.maker(each)))]

    def masking(self, origin: Op) -> Op:
        """Scores between all positions may rightly hold anything. Where a mask follows, it is that which failed."""
        chain = {origin}
        for op in self.one.tape.ops:
            if op.shape[-2:] == origin.shape[-2:] and not chain.isdisjoint(op.parents):
                chain.add(op)
                if op.name in ("masked_fill", "where", "add") and any(each.dim() > 1 for each in self.given(op)):
                    return op
        return origin


def overlap(whole: Any, part: Any) -> Any:
    return whole[tuple(map(slice, part.shape))] if whole.dim() == part.dim() else whole


def _keyed(tape: Tape) -> dict[tuple[str, int, int], Op]:
    counts: collections.Counter[tuple[str, int]] = collections.Counter()
    keyed = {}
    for op in tape.ops:
        counts[op.name, op.site] += 1
        keyed[op.name, op.site, counts[op.name, op.site]] = op
    return keyed
