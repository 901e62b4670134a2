"""Chooses the two runs whose first difference best explains a verdict."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from orchestrator.analysis.metrics import early_mean, final_value
from orchestrator.records.findings import Findings
from orchestrator.records.runs import Run

RunPair = tuple[Run, Run]
Differ = Callable[[Run, Run], bool]
_Configuration = tuple[tuple[str, str], ...]
_MOST_COMPARED = 300  # configurations, where none differ in the wanted axes alone


def choose_pair(runs: Sequence[Run], findings: Findings, differ: Differ) -> RunPair | None:
    """One seed, and the culprit alone. With no culprit: repeats that differ, or else the top axis that changes bits."""
    if findings.verdict == "diverged":
        lead = next((m for m in findings.metrics if (m.metric, m.aspect) == (findings.metric, findings.aspect)), None)
        culprits = lead.culprits if lead and lead.culprits else findings.culprits
        for groups in ([(axis,) for axis in culprits], findings.confounded, [findings.culprits]):
            if options := [option for axes in groups for option in _along(runs, axes)]:
                return _widest(options, findings)
        return None
    if repeats := next((pair for pair in repeat_pairs(runs) if differ(*pair)), None):
        return repeats
    ranked = [term.term for term in findings.ranking]
    axes = list(dict.fromkeys(axis for run in runs for axis in run.axes))
    axes.sort(key=lambda axis: ranked.index(axis) if axis in ranked else len(ranked))
    for group in [*((axis,) for axis in axes), *findings.confounded, tuple(axes)]:
        options = [[pair for pair in option if differ(*pair)] for option in _along(runs, group)]
        if any(options):
            return _widest([option for option in options if option], findings)
    return None


def repeat_pairs(runs: Sequence[Run]) -> Iterator[RunPair]:
    firsts: dict[tuple[_Configuration, str | None], Run] = {}
    for run in runs:
        first = firsts.setdefault((tuple(run.axes.items()), run.seed), run)
        if first is not run:
            yield first, run


def differing_axes(one: dict[str, str], other: dict[str, str]) -> list[str]:
    return [axis for axis in one | other if one.get(axis) != other.get(axis)]


def _along(runs: Sequence[Run], axes: Sequence[str]) -> list[list[RunPair]]:
    """For each two configurations that differ in `axes` and nothing else, their runs paired by seed."""
    families: dict[_Configuration, dict[_Configuration, dict[str | None, Run]]] = defaultdict(lambda: defaultdict(dict))
    for run in runs:
        rest = tuple(sorted(item for item in run.axes.items() if item[0] not in axes))
        families[rest][tuple(sorted(run.axes.items()))].setdefault(run.seed, run)
    options = [
        [(run, other[seed]) for seed, run in one.items() if seed in other]
        for family in families.values()
        for one, other in itertools.combinations(list(family.values())[:_MOST_COMPARED], 2)
    ]
    return [option for option in options if option]


def _widest(options: Sequence[list[RunPair]], findings: Findings) -> RunPair:
    """The first configurations that show most of the gap, and their first seed that does."""
    gaps = [[_gap(pair, findings) for pair in option] for option in options]
    ends = [sum(map(math.isinf, row)) / len(row) for row in gaps]
    is_binary = findings.aspect in ("failure", "non-finite")
    means = ends if is_binary else [sum(gap for gap in row if math.isfinite(gap)) / len(row) for row in gaps]
    chosen = next(index for index, mean in enumerate(means) if mean >= 0.7 * max(means))
    least = max(gaps[chosen]) if is_binary else means[chosen] / 2
    return next(pair for pair, gap in zip(options[chosen], gaps[chosen], strict=True) if gap >= least)


def _gap(pair: RunPair, findings: Findings) -> float:
    if findings.aspect == "failure":
        return math.inf if pair[0].failure != pair[1].failure else 0.0
    curves = [run.curves.get(findings.metric or "loss") for run in pair]
    if curves[0] is None or curves[1] is None:
        return 0.0
    one, other = (early_mean(c) if findings.aspect == "speed" else final_value(c) for c in curves if c is not None)
    if math.isnan(one) or math.isnan(other):
        return 0.0 if math.isnan(one) and math.isnan(other) else math.inf
    return abs(one - other)
