"""What two replays drew and held, and whether other draws amount to no more than another seed."""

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
_INDEPENDENT = 0.4  # of the gap between two independent draws; a sketch's error stays well above it


@dataclass
class HeldStep:
    """One side's step, over all its ranks. A law is a distribution with its parameters, such as `dropout(0.1)`."""

    held: set[str] | None = None
    inside: Counter[str] = field(default_factory=Counter)  # values drawn within models, by law
    outside: Counter[str] = field(default_factory=Counter)
    patterns: set[str] = field(default_factory=set)  # which draws a pass makes
    seeds: dict[str, int | None] = field(default_factory=dict)
    replaced: set[tuple[str, bool]] = field(default_factory=set)  # the law, and whether inside
    unheld: bool = False  # of those inside
    hidden: list[int] = field(default_factory=list)  # what kernels drew
    compiled: bool = False
    apart: dict[int, float] = field(default_factory=dict)  # by rank: its own gradients' gap to the leader's

    @property
    def drops_out(self) -> bool:
        return any(map(_is_dropout, self.inside)) or bool(self.hidden)

    @property
    def is_reordered(self) -> bool:
        return any(law.startswith(_ORDERS) and not inside for law, inside in self.replaced)

    @property
    def has_other_noise(self) -> bool:
        return any(inside or not law.startswith(_ORDERS) for law, inside in self.replaced)


@dataclass
class HeldRun:
    steps: dict[int, HeldStep] = field(default_factory=lambda: defaultdict(HeldStep))
    origins: dict[str, Mapping[str, Any]] = field(default_factory=dict)  # of initial values, by name
    names: dict[str, str] = field(default_factory=dict)

    def holds(self, step: int, kind: str) -> bool:
        return kind in (self.steps[step].held or ())


def read_held(lines: Iterable[Mapping[str, Any]]) -> HeldRun:
    """The lines of every rank."""
    run = HeldRun()
    for line in lines:
        step = run.steps[line["step"]]
        step.held = set(line["held"]) if step.held is None else step.held & set(line["held"])
        step.hidden += line["hidden"]
        step.patterns.update(line["patterns"])
        step.compiled |= line["compiled"]
        step.apart |= {line["rank"]: line["apart"]} if "apart" in line else {}
        for draw in line["draws"]:
            (step.inside if draw["inside"] else step.outside)[draw["law"]] += draw["values"]
            step.seeds.setdefault(draw["law"], draw.get("seed"))
            step.unheld |= bool(draw["inside"] and draw["unheld"])
            if draw["replaced"]:
                step.replaced.add((draw["law"], draw["inside"]))
        for name, origin in line.get("initial", {}).items():  # a small shard may tell less than another rank's
            if name not in run.origins or (origin.get("law") and not run.origins[name].get("law")):
                run.origins[name] = origin
        run.names |= line.get("names", {})
    return run


def other_distribution(one: HeldStep, other: HeldStep, inside: bool) -> Note | None:
    """Laws of one family with other parameters; or within models, draws on one side alone."""
    mine, theirs = (set(step.inside if inside else step.outside) for step in (one, other))
    own = [sorted(mine - theirs), sorted(theirs - mine)]
    families = [{law.partition("(")[0].removeprefix("feature_") for law in side} for side in own]
    unseen = [step.compiled or (bool(step.hidden) and not step.inside) for step in (one, other)]
    one_sided = inside and bool(own[0]) != bool(own[1]) and not any(unseen)
    if one_sided or families[0] & families[1]:
        return Note("another-distribution", laws=(tuple(own[0]), tuple(own[1])))
    return None


def other_dropout(one: HeldStep, other: HeldStep) -> Note | None:
    """For replays without dropout, whose numbers can't show it."""
    if one.compiled or other.compiled or one.inside == other.inside or one.patterns == other.patterns:
        return other_distribution(one, other, inside=True)
    return other_distribution(one, other, inside=True) or Note("other-number-of-draws")


def have_same_draws(one: HeldStep, other: HeldStep) -> bool:
    """Within the models."""
    return one.hidden == other.hidden and not other.unheld and one.inside.keys() == other.inside.keys()


def twin_on_one_side(pair: Pair, initial: Iterable[Pair]) -> Pair | None:
    """A drawn tensor that starts as a copy of another in one run alone, as a target network's does if it was synced."""
    mine, theirs = pair.tensors
    if not (mine and theirs and all(each.minimum != each.maximum for each in (mine, theirs))):
        return None
    is_later = False
    for twin in initial:
        one, other = twin.tensors
        is_later |= twin is pair
        if twin is pair or not (one and other):
            continue
        copied_once_held = is_later and one.crc == other.crc == mine.crc
        if (one.crc == mine.crc) != (other.crc == theirs.crc) and not copied_once_held:
            return twin
    return None


def are_other_draws(pair: Pair, mine: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool | None:
    """Whether two initial tensors are independent draws from one distribution. None where nothing can tell."""
    one, other = pair.tensors
    if not (one and other and mine.get("drawn") and theirs.get("drawn")) or pair.finiteness_differs:
        return False
    if mine.get("draw") is not None and mine["draw"] == theirs.get("draw"):
        return False  # one draw, of which each side made something else
    if mine["law"] and theirs["law"]:
        return _are_one_law(mine["law"], theirs["law"])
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


def _are_one_law(one: str, other: str) -> bool:
    """The parameters of a draw that was scaled afterwards are known only up to rounding."""
    mine, theirs = ([float(number) for number in _NUMBER.findall(law)] for law in (one, other))
    if _NUMBER.sub("", one) != _NUMBER.sub("", other):
        return False
    return math.dist(mine, theirs) <= 1e-4 * math.hypot(*mine)


def _same_shape_of_distribution(mine: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    shares = np.linspace(0, 1, len(mine["quantiles"]))
    apart = np.abs(np.interp(mine["quantiles"], theirs["quantiles"], shares) - shares).max()
    has_ties = any(len(set(side["quantiles"])) < len(shares) for side in (mine, theirs))
    return has_ties or bool(apart < _SURE * math.sqrt(2 / mine["sampled"]) + shares[1] / 4)


def _is_dropout(law: str) -> bool:
    return "dropout" in law
