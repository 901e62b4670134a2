"""Where a search stands: what fresh seeds have shown, and what is still to be asked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from orchestrator.analysis.design.splits import Split, Values, sides_by_run, splits_of
from orchestrator.analysis.design.suspects import Leftover, OddRun, Suspect, screened_measures
from orchestrator.analysis.differences.pairing import differing_axes
from orchestrator.analysis.metrics import MISSING_DATA, MetricRules
from orchestrator.analysis.verdict.judging import chosen_metrics, judge
from orchestrator.analysis.verdict.layout import UNSET, Layout, configuration_of, lay_out
from orchestrator.records.design import Combination, Confirmation, DesignLog
from orchestrator.records.findings import Findings
from orchestrator.records.runs import Table

SPENDS = (0.1, 0.7, 0.2)  # of a confirmation's false alarms, at each look
_MOST_QUIET_EXTREMES = 2
_AS_PARTNER = 3.0  # how much likelier a pair is once one of its axes is blamed
_SOMEWHAT_ODD = 0.5


@dataclass(frozen=True)
class JudgedPair:
    confirmation: Confirmation
    findings: Findings

    @property
    def axes(self) -> list[str]:
        return differing_axes(*self.confirmation.sides)

    @property
    def differs(self) -> bool:
        return self.findings.verdict == "diverged"

    @property
    def blames(self) -> bool:
        return self.differs and not self.confirmation.extremes

    @property
    def is_quiet(self) -> bool:
        return self.findings.verdict in ("within-noise", "identical")

    @property
    def wants_seeds(self) -> bool:
        return self.findings.verdict == "inconclusive" and any(step.seeds for step in self.findings.next_steps)

    def tests(self, split: Split, axis: str) -> bool:
        one, other = self.confirmation.sides
        return not self.confirmation.extremes and axis in self.axes and split.holds(one) != split.holds(other)


class Review:
    def __init__(
        self, table: Table, log: DesignLog, grid: Sequence[Combination], metric: str | None, rules: MetricRules
    ) -> None:
        self.table, self.log, self.rules, self._grid = table, log, rules, grid
        self.runs = [run for run in table.runs if run.failure not in MISSING_DATA]
        self.metrics = chosen_metrics(self.runs, metric or rules.deciding, rules)
        self.pairs = [JudgedPair(each, self._judged(each, metric)) for each in log.confirmations]
        self.blamed = list(dict.fromkeys(axis for pair in self.pairs if pair.blames for axis in pair.axes))

    def _judged(self, confirmation: Confirmation, metric: str | None) -> Findings:
        axes, seeds = self.table.axes, set(map(str, confirmation.seeds[: confirmation.count]))
        sides = {tuple(side.get(axis, UNSET) for axis in axes) for side in confirmation.sides}
        runs = tuple(run for run in self.table.runs if run.seed in seeds and configuration_of(run, axes) in sides)
        spend = confirmation.share * SPENDS[self.log.looks.index(confirmation.count)]
        asked = metric or self.rules.deciding
        is_recorded = any(asked in run.curves for run in runs)
        rules = self.rules if is_recorded else replace(self.rules, deciding=None)
        return judge(replace(self.table, runs=runs), metric=asked if is_recorded else None, rules=rules, spend=spend)

    @cached_property
    def layout(self) -> Layout:
        return lay_out(self.runs, self.table.axes, whole=self.table.whole, rules=self.rules)

    @cached_property
    def _leftovers(self) -> list[Leftover]:
        measures = screened_measures(self.layout, self.metrics, self.rules, self.blamed) if self.runs else []
        return [Leftover(self.layout, measure, self.blamed) for measure in measures]

    def combination(self, run: int) -> Combination:
        return {axis: value for axis, value in self.runs[run].axes.items() if axis in self.table.axes}

    def can_go_on(self, pair: JudgedPair) -> bool:
        return pair.confirmation.count < self.log.looks[-1]

    def open_axes(self, split: Split) -> list[str]:
        """Those that aren't blamed, and haven't been through a whole confirmation across this split."""
        first = self.log.looks[0]
        ended = [pair for pair in self.pairs if pair.confirmation.count > first or not pair.is_quiet]
        return [axis for axis in split.axes if axis not in self.blamed and not any(p.tests(split, axis) for p in ended)]

    @cached_property
    def suspect(self) -> Suspect | None:
        if not (splits := splits_of(self._values())) or not self._leftovers:
            return None
        sides = sides_by_run(splits, [run.axes for run in self.runs])
        priors = np.array([self._prior(split) for split in splits])
        found = filter(None, (leftover.suspect(splits, sides, priors) for leftover in self._leftovers))
        # Once a tolerance has proved finer than the seeds can show, more looks at mere gaps would end the same way.
        is_stuck = any(pair.wants_seeds and not self.can_go_on(pair) for pair in self.pairs)
        worth = (one for one in found if one.significant or not is_stuck)
        return max(worth, key=lambda one: (one.significant, one.surprise), default=None)

    def _prior(self, split: Split) -> float:
        if not self.open_axes(split):
            return 0.0
        return split.prior * (_AS_PARTNER if set(split.axes) & set(self.blamed) else 1.0)

    def _values(self) -> Values:
        seen = {axis: set(self.layout.level(axis)) for axis in self.table.axes}
        ordered = {axis: dict.fromkeys(each.get(axis, UNSET) for each in self._grid) for axis in seen}
        values = ((axis, tuple(value for value in ordered[axis] if value in seen[axis])) for axis in seen)
        return tuple((axis, own) for axis, own in values if len(own) > 1)

    @cached_property
    def odd_run(self) -> OddRun | None:
        """Three axes together, or many small effects, show in no split. So `within-noise` needs the furthest run."""
        tried = [pair for pair in self.pairs if pair.confirmation.extremes]
        if sum(not pair.differs for pair in tried) >= _MOST_QUIET_EXTREMES or self.unexplained:
            return None
        found = list(filter(None, (leftover.odd_run() for leftover in self._leftovers)))
        furthest = max(found, key=lambda one: one.excess, default=None)
        if furthest and furthest.excess > 1:
            return furthest
        if tried or self.blamed:
            return None
        # Only a confirmation measures seed noise by itself, so without one nothing is known to be odd or ordinary.
        if not any(pair.is_quiet for pair in self.pairs):
            return next(iter(found), None)
        return furthest if furthest and furthest.excess > _SOMEWHAT_ODD else None

    @property
    def unexplained(self) -> list[JudgedPair]:
        """Combinations that are shown to differ, though in no axis that is blamed."""
        return [pair for pair in self.pairs if pair.differs and not set(pair.axes) & set(self.blamed)]
