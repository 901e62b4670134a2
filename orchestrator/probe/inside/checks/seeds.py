"""`data`: notices a training loop that seeds a generator again, and so repeats its random numbers."""

from __future__ import annotations

import random
from typing import Any, Callable

import torch

from ..inspection import rng_states
from ..process.imports import after_import
from ..wrapping import around
from .findings import Findings

_MOST_REMEMBERED = 10_000


class Seeds:
    def __init__(self, findings: Findings, is_fetching: Callable[[], bool]) -> None:
        self._findings, self._is_fetching = findings, is_fetching
        self._seeded: dict[str, int | None] = {}  # by library: where, since the last backward pass
        self._start: dict[str, int] = {}
        self._seen: dict[tuple[str, int, int], int] = {}  # the step at which a generator stood there
        self._follow(torch, "torch", "manual_seed", "set_rng_state")
        self._follow(torch.random, "torch", "manual_seed", "set_rng_state")
        self._follow(random, "Python", "seed", "setstate")
        after_import("numpy.random", lambda module: self._follow(module, "NumPy", "seed", "set_state"))

    def _follow(self, owner: Any, library: str, seeding: str, restoring: str) -> None:
        def seed(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not self._is_fetching():  # a dataset may make each example from a seed of its own
                self._seeded[library] = self._findings.places.here()
                self._start[library] = rng_states.positions().get(library, 0)
            return result

        def restore(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            if not self._is_fetching():
                self._seeded.pop(library, None)
            return original(*args, **kwargs)

        around(owner, seeding, seed)
        around(owner, restoring, restore)

    def disregard_random_calls(self) -> None:
        """Those so far were an evaluation's, or a loader's for its order, which is looked at apart."""
        if self._seeded:
            self._start = rng_states.positions()

    def note_backward(self, step: int, optimizers: int) -> None:
        seeded, self._seeded = self._seeded, {}
        now = rng_states.positions() if seeded and len(self._seen) < _MOST_REMEMBERED else {}
        for library in seeded.keys() & now.keys():
            if now[library] != self._start.get(library):
                earlier = self._seen.setdefault((library, now[library], optimizers), step)
                if earlier != step:
                    fields = {"library": library, "step": step, "earlier": earlier}
                    self._findings.failed("data", "draws-repeat", seeded[library], **fields)
