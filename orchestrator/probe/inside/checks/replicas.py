"""`ranks` and `data`: writes down what the driver needs to compare the ranks."""

from __future__ import annotations

from typing import Any

import torch

from ..inspection import shards
from ..inspection.parts import slot_of
from ..inspection.tensors import is_plain
from .findings import Findings
from .samples import sample
from .weights import Weight, Weights

_DETAILED_STEPS, _MOST_STEPS, _FEW = 6, 400, 4


def _summary(values: Any) -> list[float] | None:
    """Its norm, and two projections."""
    if values is None:
        return None
    ramp = torch.arange(len(values), dtype=torch.float64)
    return [float(values.norm()), float(values @ ramp.sin()), float(values @ (ramp * ramp).cos())]


class Replicas:
    def __init__(self, findings: Findings, weights: Weights) -> None:
        self._findings, self._weights = findings, weights
        self._given: dict[Weight, Any] = {}
        self._rows: dict[str, dict[str, Any]] = {}
        self._turns = 0

    def _chosen(self, weights: list[Weight], step: int) -> dict[str, Weight]:
        """By name and slot, since ranks rightly differ in their shards."""
        chosen = weights if step < _DETAILED_STEPS else [*weights[:_FEW], *weights[-_FEW:]] * (step < _MOST_STEPS)
        slots = {each: "" if is_plain(each.alive()) else slot_of(shards.part_of(each.alive())) for each in chosen}
        return {f"{self._weights.name(each)}|{slot}": each for each, slot in slots.items()}

    def after_backward(self, step: int) -> None:
        if step < _DETAILED_STEPS:
            self._given = {each: _summary(each.gradient) for each in self._weights.all()}

    def before_step(self, weights: list[Weight], step: int) -> None:
        self._rows = {
            name: {
                "before": _summary(sample(each.alive())),
                "given": self._given.get(each),
                "seen": _summary(each.gradient),
            }
            for name, each in self._chosen(weights, step).items()
        }

    def after_step(self, weights: list[Weight], step: int, sites: dict[str, Any], writers: dict[int, int]) -> None:
        for name, each in self._chosen(weights, step).items():
            if name in self._rows:
                self._rows[name].update(
                    after=_summary(sample(each.alive())), writer=self._findings.place(writers.get(each.key))
                )
        rows = {name: row for name, row in self._rows.items() if row.get("after") and not shards.STAGES}
        if rows:
            places = {name: self._findings.place(site) for name, site in sites.items()}
            places["call"] = self._findings.place(sites.get("call"), beside=sites.get("backward"))
            self._findings.write("weights", step=step, turn=self._turns, weights=rows, places=places)
        self._turns += 1
        self._given = {}
