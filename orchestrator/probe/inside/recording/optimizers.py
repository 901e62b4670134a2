"""Decides which optimizer's steps are the run's steps."""

from __future__ import annotations

import weakref
from typing import Any

_TURNS_TO_TAKE_OVER = 32
_MOST_NUMBERED = 8


class TrackedOptimizer:
    def __init__(self, optimizer: Any, made_at: int) -> None:
        self.optimizer = weakref.ref(optimizer)
        self.made_at = made_at  # the run's step
        self.turns = 0  # its steps since the leader's last
        self.number = 0  # as in `loss_2`; given when it first has a loss of its own
        self.keys: list[int] = []
        self.tracked: list[Any] = []
        self.total_norm: Any = None


class Optimizers:
    """The first one to step leads, until the script retires it for another, as for a second phase or a new fold."""

    def __init__(self) -> None:
        self._known: dict[int, TrackedOptimizer] = {}
        self.leader: TrackedOptimizer | None = None
        self._numbered = 1

    def __len__(self) -> int:
        return len(self._known)

    def add(self, optimizer: Any, step: int) -> TrackedOptimizer:
        known = self._known[id(optimizer)] = TrackedOptimizer(optimizer, step)
        weakref.finalize(optimizer, self._known.pop, id(optimizer), None).atexit = False
        return known

    def find(self, optimizer: Any) -> TrackedOptimizer | None:
        return self._known.get(id(optimizer))

    def alive(self) -> list[Any]:
        return [optimizer for known in list(self._known.values()) if (optimizer := known.optimizer()) is not None]

    def parameters(self) -> list[Any]:
        return [parameter for optimizer in self.alive() for parameter in parameters_of(optimizer)]

    def leads(self, known: TrackedOptimizer, step: int) -> bool:
        leader = self.leader
        if leader is None or leader is known or leader.optimizer() is None:
            return True
        if known.made_at >= step and known.made_at > leader.made_at:
            return True
        return known.turns >= (1 if set(leader.keys) <= set(known.keys) else _TURNS_TO_TAKE_OVER)

    def stepped(self, known: TrackedOptimizer, leads: bool) -> None:
        known.turns += 1
        if leads:
            self.leader = known
            for other in list(self._known.values()):
                other.turns = 0

    def number(self, known: TrackedOptimizer) -> int:
        if not known.number:
            self._numbered = known.number = min(self._numbered + 1, _MOST_NUMBERED)
        return known.number


def keys_of(parameters: list[Any]) -> list[int]:
    """They tell objects apart as `id` does, but `id` calls every audit hook."""
    return list(map(object.__hash__, parameters))


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
