"""Two replays' random calls and what they shared, and whether other random numbers amount to just another seed."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from orchestrator.analysis.differences.tensors.pairs import Pair
from orchestrator.records.notes import Note

_ORDERS = ("integer", "permutation", "multinomial")
_NUMBER = re.compile(r"-?[\d.]+(?:e[+-]\d+)?")
_FEWEST_TO_TEST = 128
_SURE = 2.7  # Kolmogorov and Smirnov's statistic, for one false alarm in a million
_INDEPENDENT = 0.4  # of the gap between two independent samples; a sketch's error stays well above it


@dataclass
class SharedStep:
    """One side's step, over all its ranks. A distribution is named with its parameters, as in `dropout(0.1)`."""

    shared: set[str] | None = None
    inside: Counter[str] = field(default_factory=Counter)  # random values within models, by distribution
    outside: Counter[str] = field(default_factory=Counter)
    patterns: set[str] = field(default_factory=set)  # which random calls a pass makes
    seeds: dict[str, int | None] = field(default_factory=dict)
    replaced: set[tuple[str, bool]] = field(default_factory=set)  # the distribution, and whether inside
    unshared: bool = False  # of those inside
    hidden: list[int] = field(default_factory=list)  # the random numbers that kernels took
    compiled: bool = False
    apart: dict[int, float] = field(default_factory=dict)  # by rank: its own gradients' gap to the leader's

    @property
    def drops_out(self) -> bool:
        return any(map(_is_dropout, self.inside)) or bool(self.hidden)

    @property
    def is_reordered(self) -> bool:
        return any(distribution.startswith(_ORDERS) and not inside for distribution, inside in self.replaced)

    @property
    def has_other_noise(self) -> bool:
        return any(inside or not distribution.startswith(_ORDERS) for distribution, inside in self.replaced)


@dataclass
class SharedRun:
    steps: dict[int, SharedStep] = field(default_factory=lambda: defaultdict(SharedStep))
    origins: dict[str, Mapping[str, Any]] = field(default_factory=dict)  # of initial values, by name
    names: dict[str, str] = field(default_factory=dict)

    def shares(self, step: int, kind: str) -> bool:
        return kind in (self.steps[step].shared or ())


def read_shared(lines: Iterable[Mapping[str, Any]]) -> SharedRun:
    """The lines of every rank."""
    run = SharedRun()
    for line in lines:
        step = run.steps[line["step"]]
        step.shared = set(line["held"]) if step.shared is None else step.shared & set(line["held"])
        step.hidden += line["hidden"]
        step.patterns.update(line["patterns"])
        step.compiled |= line["compiled"]
        step.apart |= {line["rank"]: line["apart"]} if "apart" in line else {}
        for call in line["draws"]:
            (step.inside if call["inside"] else step.outside)[call["law"]] += call["values"]
            step.seeds.setdefault(call["law"], call.get("seed"))
            step.unshared |= bool(call["inside"] and call["unheld"])
            if call["replaced"]:
                step.replaced.add((call["law"], call["inside"]))
        for name, origin in line.get("initial", {}).items():  # a small shard may tell less than another rank's
            if name not in run.origins or (origin.get("law") and not run.origins[name].get("law")):
                run.origins[name] = origin
        run.names |= line.get("names", {})
    return run


def other_distribution(one: SharedStep, other: SharedStep, inside: bool) -> Note | None:
    """Distributions of one family with other parameters; or within models, random calls on one side alone."""
    mine, theirs = (set(step.inside if inside else step.outside) for step in (one, other))
    own = [sorted(mine - theirs), sorted(theirs - mine)]
    families = [{distribution.partition("(")[0].removeprefix("feature_") for distribution in side} for side in own]
    unseen = [step.compiled or (bool(step.hidden) and not step.inside) for step in (one, other)]
    one_sided = inside and bool(own[0]) != bool(own[1]) and not any(unseen)
    if one_sided or families[0] & families[1]:
        return Note("another-distribution", laws=(tuple(own[0]), tuple(own[1])))
    return None


def other_dropout(one: SharedStep, other: SharedStep) -> Note | None:
    """For replays without dropout, whose numbers can't show it."""
    if one.compiled or other.compiled or one.inside == other.inside or one.patterns == other.patterns:
        return other_distribution(one, other, inside=True)
    return other_distribution(one, other, inside=True) or Note("other-number-of-draws")


def have_same_random_numbers(one: SharedStep, other: SharedStep) -> bool:
    """Within the models."""
    return one.hidden == other.hidden and not other.unshared and one.inside.keys() == other.inside.keys()


def twin_on_one_side(pair: Pair, initial: Iterable[Pair]) -> Pair | None:
    """A random tensor that starts as a copy of another in one run alone, as a synced target network's does."""
    mine, theirs = pair.tensors
    if not (mine and theirs and all(each.minimum != each.maximum for each in (mine, theirs))):
        return None
    is_later = False
    for twin in initial:
        one, other = twin.tensors
        is_later |= twin is pair
        if twin is pair or not (one and other):
            continue
        copied_once_shared = is_later and one.crc == other.crc == mine.crc
        if (one.crc == mine.crc) != (other.crc == theirs.crc) and not copied_once_shared:
            return twin
    return None


def are_resampled(pair: Pair, mine: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool | None:
    """Whether two initial tensors are independent samples from one distribution. None where nothing can tell."""
    one, other = pair.tensors
    if not (one and other and mine.get("drawn") and theirs.get("drawn")) or pair.finiteness_differs:
        return False
    if mine.get("draw") is not None and mine["draw"] == theirs.get("draw"):
        return False  # one sample, of which each side made something else
    if mine["law"] and theirs["law"]:
        return _are_one_distribution(mine["law"], theirs["law"])
    spreads = [math.sqrt(max(tensor.rms**2 - (tensor.mean or 0.0) ** 2, 0.0)) for tensor in (one, other)]
    if one.minimum == one.maximum or other.minimum == other.maximum or not all(spreads):
        return False
    error = 6 / math.sqrt(one.size)
    same_spread = abs(math.log(spreads[0] / spreads[1])) < error
    same_mean = abs((one.mean or 0.0) - (other.mean or 0.0)) < error * math.hypot(*spreads)
    if one.size < _FEWEST_TO_TEST:
        return None
    is_independent = pair.gap > _INDEPENDENT * math.hypot(*spreads) * math.sqrt(one.size)
    return is_independent and same_spread and same_mean and _same_shape_of_distribution(mine, theirs)


def _are_one_distribution(one: str, other: str) -> bool:
    """The parameters of a sample that was scaled afterwards are known only up to rounding."""
    mine, theirs = ([float(number) for number in _NUMBER.findall(distribution)] for distribution in (one, other))
    if _NUMBER.sub("", one) != _NUMBER.sub("", other):
        return False
    return math.dist(mine, theirs) <= 1e-4 * math.hypot(*mine)


def _same_shape_of_distribution(mine: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    shares = np.linspace(0, 1, len(mine["quantiles"]))
    apart = np.abs(np.interp(mine["quantiles"], theirs["quantiles"], shares) - shares).max()
    has_ties = any(len(set(side["quantiles"])) < len(shares) for side in (mine, theirs))
    return has_ties or bool(apart < _SURE * math.sqrt(2 / mine["sampled"]) + shares[1] / 4)


def _is_dropout(distribution: str) -> bool:
    return "dropout" in distribution
