"""How far a replay in lockstep goes, and in which steps it watches every tensor. The leader decides both."""

from __future__ import annotations

import os
import time
from typing import Any

from ..process import trace
from .channel import Channel

_DETAILED_STEPS, _DETAILED_RECORDS, _FEWEST_DETAILED = 50, 12_000, 3
_DETAILED_VALUES = 2e8
_TINY = 1e-3


class Deadline:
    """`orders` may hold `seconds` and `least_steps`."""

    def __init__(self, orders: dict[str, Any]) -> None:
        self._orders = orders
        self._began: float | None = None

    def start_clock(self) -> None:
        self._began = self._began or time.monotonic()

    def last_step(self, step: int) -> int | None:
        """Once the time is up. Ranks must end together, so the first gives the others a step's notice."""
        if "seconds" not in self._orders or self._began is None:
            return None
        if trace.rank():
            return step if os.path.exists(trace.path_of(f"ends-at-{step}")) else None
        if step + 1 < self._orders["least_steps"] or time.monotonic() - self._began <= self._orders["seconds"]:
            return None
        self._orders = {name: value for name, value in self._orders.items() if name != "seconds"}
        trace.append(trace.path_of(f"ends-at-{step + 1}"))
        return step + 1


class Reach(Deadline):
    """`orders` may also hold `detailed`: a step that is watched in detail in any case."""

    def __init__(self, channel: Channel, orders: dict[str, Any]) -> None:
        super().__init__(orders)
        self._channel = channel
        told = None if channel.leads else channel.receive("brief")
        self._brief_from: int | None = told.facts["step"] if told else None
        # By the leader's names. They get a summary of their own, since Adam makes a full step of any gradient.
        self.tiny: set[str] = set(told.facts["faint"] if told else ())
        self.norms: dict[str, float] = {}  # of the last gradients that were watched in detail

    def is_detailed(self, step: int, records: int, values: int) -> bool:
        is_enough = step >= _DETAILED_STEPS or (step > _FEWEST_DETAILED and records > _DETAILED_RECORDS)
        is_enough = is_enough or (step > 0 and values > _DETAILED_VALUES)
        if self._channel.leads and self._brief_from is None and is_enough:
            self._brief_from, largest = step, max(self.norms.values(), default=0.0)
            self.tiny = {name for name, norm in self.norms.items() if 0 < norm < _TINY * largest}
            self._channel.send("brief", {}, {"step": step, "faint": sorted(self.tiny)})
        # A step's update and evaluation come after its end.
        is_asked = self._orders.get("detailed") in (step, step - 1)
        return is_asked or self._brief_from is None or step < self._brief_from
