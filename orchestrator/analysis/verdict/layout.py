"""Which configuration and seed each run has, and which runs are copies of each other."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.metrics import BY_NAME, MetricRules, is_cost
from orchestrator.records.runs import Run

Array = NDArray[Any]

UNSET = "(unset)"  # the level of a run that lacks the axis


def numbered(values: Iterable[Hashable]) -> Array:
    """Each value's rank by first appearance."""
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(value, len(seen)) for value in values], dtype=np.intp)


@dataclass(frozen=True, eq=False)
class Layout:
    runs: tuple[Run, ...]
    axes: tuple[str, ...]
    configurations: tuple[tuple[str, ...], ...]  # each one's level on every axis
    configuration: Array  # by run
    seed: Array  # by run
    fingerprints: tuple[bytes, ...]  # by run, of all that it recorded but its costs
    whole: bool = False  # as the table's

    @property
    def seed_count(self) -> int:
        """How many seeds the typical configuration has."""
        pairs = set(zip(self.configuration.tolist(), self.seed.tolist(), strict=True))
        return int(np.median(np.bincount([configuration for configuration, _ in pairs])))

    def level(self, axis: str) -> list[str]:
        return [run.axes.get(axis, UNSET) for run in self.runs]

    def repeats_match(self) -> bool | None:
        repeats = [group for group in self._grouped(self.configuration, self.seed) if len(group) > 1]
        if not repeats or all(run.seed is None for run in self.runs):
            return None
        return all(map(self._alike, repeats))

    def seeds_change_nothing(self) -> bool:
        finished = [
            [index for index in group if not self.runs[index].failure] for group in self._grouped(self.configuration)
        ]
        reseeded = [group for group in finished if len({self.runs[index].seed for index in group}) > 1]
        return bool(reseeded) and all(map(self._alike, reseeded))

    def each_seed_agrees(self) -> bool:
        return all(map(self._alike, self._grouped(self.seed)))

    def is_identical(self) -> bool:
        """Whether each seed gave the same bits everywhere, and shared seeds link all configurations."""
        shared = [group for group in self._grouped(self.seed) if len(group) > 1]
        if not shared or not all(map(self._alike, shared)):
            return False
        if any(run.seed is None for run in self.runs) and sum(map(len, shared)) < len(self.runs):
            return False
        links = [set(self.configuration[group].tolist()) for group in shared]
        reached = links[0]
        while joining := [link for link in links if link & reached and not link <= reached]:
            reached = reached.union(*joining)
        return len(reached) == len(self.configurations)

    def _grouped(self, *keys: Array) -> list[list[int]]:
        groups = defaultdict(list)
        for index, key in enumerate(zip(*(key.tolist() for key in keys), strict=True)):
            groups[key].append(index)
        return list(groups.values())

    def _alike(self, group: Sequence[int]) -> bool:
        bits = {self.runs[index].bits for index in group} - {None}
        return len(bits) <= 1 and len({self.fingerprints[index] for index in group}) == 1


def configuration_of(run: Run, axes: Sequence[str]) -> tuple[str, ...]:
    return tuple(run.axes.get(axis, UNSET) for axis in axes)


def lay_out(runs: Sequence[Run], axes: Sequence[str], *, whole: bool = False, rules: MetricRules = BY_NAME) -> Layout:
    levels = [configuration_of(run, axes) for run in runs]
    costs = {name for name in {name for run in runs for name in run.curves} if rules.describe(name).kind == "cost"}
    fingerprints = tuple(_fingerprint(run, costs) for run in runs)
    seeds: list[Hashable] = []
    for index, (run, fingerprint) in enumerate(zip(runs, fingerprints, strict=True)):
        # Runs with no seed are independent, unless two match in more digits than chance allows.
        seeds.append(run.seed if run.seed is not None else fingerprint if _is_distinctive(run) else index)
    configurations = tuple(dict.fromkeys(levels))
    return Layout(tuple(runs), tuple(axes), configurations, numbered(levels), numbered(seeds), fingerprints, whole)


def _fingerprint(run: Run, costs: set[str]) -> bytes:
    digest = hashlib.sha1(repr(run.failure).encode(), usedforsecurity=False)
    for name, curve in sorted(run.curves.items()):
        # The probe's own sum of squares can round differently in runs whose parameters are the same.
        if name not in costs and not (run.bits and name.startswith("grad_norm")):
            digest.update(ascii(name).encode())
            digest.update(np.where(np.isnan(curve.values), np.nan, curve.values).astype(float, copy=False).data)
    return digest.digest()


def _is_distinctive(run: Run) -> bool:
    values = [value for name, curve in run.curves.items() if not is_cost(name) for value in curve.values[:8].tolist()]
    # Short decimals tie by chance, and so do accuracies such as 2/3.
    finite = set(filter(math.isfinite, values))
    unusual = {value for value in finite if abs(value) < 1e15 and float(f"{value:.5g}") != value}
    return len(finite) > 5 or any(not _is_simple_fraction(value) for value in unusual)


def _is_simple_fraction(value: float) -> bool:
    multiples = value * np.arange(1, 1001)
    return bool((np.abs(multiples - multiples.round()) < 1e-9).any())
