"""Compares a side as it ran with its own lifted replay. The lift hides whatever harm a narrow format does."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from orchestrator.analysis.differences.tensors.pairs import Key
from orchestrator.analysis.lockstep.gaps import Alignment, Gap, is_saved_narrower
from orchestrator.analysis.lockstep.rounding import lasting
from orchestrator.records.locations import Identity

_FAR_MORE = 4  # times what the other side loses, and what rounding the weights to the format does
_LEAST_LOSS = 0.1


def first_loss(own: Alignment, excuses: Sequence[Mapping[Key, Gap]]) -> Gap | None:
    """`own` has the lifted replay first. The excuses are the gaps that another run has from its lifted replay."""
    series: dict[Identity, list[tuple[Gap, bool]]] = defaultdict(list)
    inner: dict[tuple[int, str], Gap] = {}  # where the loss begins
    for key, gap in own.gaps.items():
        entry = gap.pair.one
        is_lost_state = entry.role in ("update", "saved") and not entry.is_buffer
        is_number = bool(gap.allowed or gap.is_broken)  # a choice may flip
        bar = max([_LEAST_LOSS, *(_FAR_MORE * _loss(excuse[key]) for excuse in excuses if key in excuse)])
        if gap.pair.other and is_number and (is_lost_state or entry.role in ("gradient", "output")):
            series[entry.group, entry.location.identity].append((gap, _loss(gap) > bar))
        elif is_number and entry.role == "inner" and gap.pair.same_shape and gap.distance > bar:
            inner.setdefault((gap.step, entry.group), gap)
    found = [gap for each in series.values() for gap, is_lost in each if is_lost and gap.pair.finiteness_differs]
    for each in series.values():
        is_lost, at = lasting([is_lost for _, is_lost in each])
        found += [each[at][0]] * bool(is_lost)
    order = {key: place for place, key in enumerate(own.gaps)}
    first = min(found, key=lambda gap: order[gap.pair.key], default=None)
    group = first and ("pass" if first.pair.one.role == "gradient" else first.pair.one.group)
    return inner.get((first.step, group), first) if first and group else None


def _loss(gap: Gap) -> float:
    return gap.pair.distance() if is_saved_narrower(gap.pair) else gap.distance
