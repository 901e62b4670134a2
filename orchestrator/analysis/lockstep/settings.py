"""The optimizer's rule counts, and not only its effect so far."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from orchestrator.analysis.differences.tensors.pairs import Pair, TensorRecord
from orchestrator.analysis.differences.tensors.updates import IMPLEMENTATION
from orchestrator.analysis.lockstep.gaps import Alignment, Gap
from orchestrator.records.notes import Note

_OF_GROUP = re.compile(r"(.*?)(?: of group (\d+))?")
_ALIKE = 1e-5


@dataclass(frozen=True)
class OtherSetting:
    step: int
    parameter: Pair  # a gradient that the setting applies to
    name: str
    values: tuple[Sequence[float], Sequence[float]]
    rate: float
    is_regrouped: bool  # the parameter is in another of the optimizer's groups

    def notes(self) -> list[Note]:
        notes = [Note("optimizer-differs", settings=(Note("optimizer-setting", name=self.name, values=self.values),))]
        return notes + [Note("group-differs", name=self.parameter.one.location.name)] * self.is_regrouped


def other_settings(all_pairs: Sequence[Pair]) -> Iterator[OtherSetting]:
    """Parameter by parameter, however each side groups them. A setting that only one optimizer has is left out."""
    members: dict[int, dict[tuple[int | None, int | None], Pair]] = defaultdict(
        dict
    )  # for a step's nth optimizer, by groups
    for step, pairs in groupby(all_pairs, lambda pair: pair.key[0]):
        optimizers, turn = [], 0
        for pair in pairs:
            if pair.one.role == "optimizer" and pair.other:
                optimizers.append(pair)
                turn = pair.key[3]
            elif pair.one.role == "gradient" and pair.one.location.role == "parameter" and pair.other and pair.norm:
                members[turn][pair.one.optimizer_group, pair.other.optimizer_group] = pair
        for optimizer in optimizers:
            mine, theirs = _by_group(optimizer.one), _by_group(optimizer.other)
            for (own, other), parameter in members[optimizer.key[3]].items():
                if None in (own, other) and len(mine) + len(theirs) > 2:
                    continue
                one, two = mine[own or 0], theirs[other or 0]
                is_regrouped = (own or 0) != (other or 0) and len(mine) == len(theirs)
                for name in _differing(one, two):
                    rate = one.get("lr", [0.0])[0]
                    yield OtherSetting(step, parameter, name, (one[name], two[name]), rate, is_regrouped)


def _by_group(optimizer: TensorRecord | None) -> dict[int, dict[str, Any]]:
    groups: dict[int, dict[str, Any]] = defaultdict(dict)
    for key, values in ((optimizer and optimizer.facts) or {}).items():
        if named := _OF_GROUP.fullmatch(key):
            groups[int(named[2] or 0)][named[1]] = values
    return groups


def _differing(one: Mapping[str, Any], other: Mapping[str, Any]) -> Iterator[str]:
    decays = any(any(side.get("weight_decay", ())) for side in (one, other))
    for name in one:
        if name in other and not name.startswith(IMPLEMENTATION) and (decays or "weight_decay" not in name):
            mine, theirs = one[name], other[name]
            if len(mine) != len(theirs) or not all(map(_are_alike, mine, theirs)):
                yield name


def _are_alike(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=_ALIKE, abs_tol=1e-20)


def uncancelled(settings: Sequence[OtherSetting], sides: Alignment) -> OtherSetting | None:
    """For runs whose updates agree. If a setting's effect would have shown in them, something else has cancelled it."""
    updates: dict[int, list[Gap]] = defaultdict(list)
    for gap in sides.gaps.values():
        if gap.before:
            updates[gap.step].append(gap)

    def would_show(setting: OtherSetting) -> bool:
        one, other = (values[0] for values in setting.values)
        where = setting.parameter.one.location.identity
        own = [gap for gap in updates[setting.step] if gap.pair.one.location.identity == where]
        if setting.name == "weight_decay":
            return any(setting.rate * abs(one - other) * gap.pair.norm > 2 * gap.allowed for gap in own)
        return setting.name == "lr" and any(abs(one - other) * gap.norm > 2 * gap.allowed * one for gap in own)

    cancelled = {setting.name for setting in settings if would_show(setting)}
    return next((setting for setting in settings if setting.name not in cancelled), None)
