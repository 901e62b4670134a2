"""The processes of a distributed run each write a log. Together they are one run, and not several seeds."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from orchestrator.readers.logs.logged_runs import LoggedRun
from orchestrator.readers.parameters import is_bookkeeping, is_seed
from orchestrator.readers.spellings import settings_spelt_alike
from orchestrator.records.notes import Note
from orchestrator.records.runs import Curve

_RANK = re.compile(r"[_.,-]?(?<![a-z])(?<!lora[_-])(?:(?:global|local|node)[_-]?)?rank[=_ -]?(\d{1,6})(?!\d)", re.I)


def with_ranks_joined(runs: Sequence[LoggedRun]) -> list[LoggedRun]:
    """Those whose paths differ only as `rank0` and `rank1` do. Ranks count from 0, which an adapter's doesn't."""
    groups = defaultdict(list)
    for run in runs:
        groups[tuple(_RANK.sub("", part) for part in run.place)].append(run)
    found = []
    for place, group in groups.items():
        numbers = {int(number) for run in group for part in run.place for number in _RANK.findall(part)}
        are_ranks = len(numbers) > 1 and numbers == set(range(len(numbers)))
        if are_ranks and have_one_configuration([run.params for run in group]):
            found.append(replace(joined(group), place=tuple(filter(None, place))))
        else:
            found += group
    return found


def have_one_configuration(settings: Sequence[Mapping[str, str]]) -> bool:
    """A rank often has its own seed and device."""
    stated = {
        (name, value)
        for own in settings_spelt_alike(settings)
        for name, value in own.items()
        if not (is_seed(name) or is_bookkeeping(name) or name.lower() in ("rank", "device", "gpu"))
    }
    return len(dict(stated)) == len(stated)


def joined(ranks: Sequence[LoggedRun]) -> LoggedRun:
    """Each step has the mean of the ranks that logged it."""
    curves = defaultdict(list)
    for rank in ranks:
        for name, curve in rank.curves.items():
            curves[name].append(curve)
    means = {name: _mean(found) for name, found in curves.items()}
    is_averaged = any(len(means[name].steps) < sum(len(curve.steps) for curve in curves[name]) for name in curves)
    return LoggedRun(
        place=ranks[0].place,
        curves=means,
        params={name: value for rank in reversed(ranks) for name, value in rank.params.items()},
        failure=next((rank.failure for rank in ranks if rank.failure), None),
        doubtful=tuple(name for rank in ranks for name in rank.doubtful),
        warnings=(*(note for rank in ranks for note in rank.warnings), *[Note("ranks-averaged")] * is_averaged),
    )


def _mean(curves: Sequence[Curve]) -> Curve:
    steps, slots = np.unique(np.concatenate([curve.steps for curve in curves]), return_inverse=True)
    sums = np.bincount(slots, np.concatenate([curve.values for curve in curves]))
    return replace(curves[0], steps=steps, values=sums / np.bincount(slots))
