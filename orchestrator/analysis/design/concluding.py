"""The verdict on a search. Only a confirmation blames, and only a screen that leaves no question clears."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from orchestrator.analysis.design.coverage import never_together, thin_values
from orchestrator.analysis.design.rankings import outcome_in, rank, rank_cost
from orchestrator.analysis.design.review import JudgedPair, Review
from orchestrator.analysis.design.screening import axes_of
from orchestrator.analysis.design.suspects import less, projected, screened_measures
from orchestrator.analysis.metrics import MetricRules
from orchestrator.analysis.verdict import summaries
from orchestrator.analysis.verdict.assessment import Assessment
from orchestrator.analysis.verdict.caveats import caveats_of, lost_levels, uneven_spread
from orchestrator.analysis.verdict.contrasts import indicators, orthonormal
from orchestrator.analysis.verdict.judging import SEEDS_FOR_UNEVEN_SPREAD, judge
from orchestrator.analysis.verdict.layout import UNSET, Layout, configuration_of, lay_out, numbered
from orchestrator.analysis.verdict.measures import Measure, measure_costs
from orchestrator.analysis.verdict.next_steps import run_seeds
from orchestrator.records.design import Combination, Coverage, DesignLog
from orchestrator.records.findings import Findings, MetricFindings, NextStep
from orchestrator.records.notes import Note
from orchestrator.records.runs import Table

_MOST_LISTED = 1000
_TOGETHER = 0.01
_BOTH_SIDES_LOST = ("every-run-failed", "every-run-non-finite")


def judge_search(
    table: Table, log: DesignLog, grid: Sequence[Combination], replicates: int, metric: str | None, rules: MetricRules
) -> Findings:
    """`grid` is all of the matrix's combinations, and `replicates` the runs that `design: full` gives to each."""
    unrunnable = set(log.unrunnable)
    runnable = [combination for place, combination in enumerate(grid) if place not in unrunnable]
    review = Review(table, log, runnable, metric, rules)
    seeds = set(map(str, log.screen_seeds))
    screened = [run for run in review.runs if run.seed in seeds]
    if len({configuration_of(run, table.axes) for run in screened}) < 2:
        return _with_coverage(judge(table, metric=metric, rules=rules), review, grid, runnable, replicates, (), ())
    conclusion = _Conclusion(review, lay_out(screened, table.axes, whole=table.whole, rules=rules))
    findings = conclusion.findings()
    settled = findings.verdict != "inconclusive" and log.finished
    cleared = [axis for axis in conclusion.untroubled() if settled and _all_values_ran(axis, grid, conclusion.screen)]
    return _with_coverage(findings, review, grid, runnable, replicates, cleared, conclusion.story(cleared))


def _all_values_ran(axis: str, grid: Sequence[Combination], screen: Layout) -> bool:
    return {combination.get(axis, UNSET) for combination in grid} <= set(screen.level(axis))


def _with_coverage(
    findings: Findings,
    review: Review,
    grid: Sequence[Combination],
    runnable: Sequence[Combination],
    replicates: int,
    cleared: Sequence[str],
    story: Sequence[Note],
) -> Findings:
    axes = axes_of(grid)
    ran = {configuration_of(run, axes) for run in review.runs}
    is_tried = [tuple(combination.get(axis, UNSET) for axis in axes) in ran for combination in grid]
    tried, untried = ([each for each, was in zip(grid, is_tried, strict=True) if was == kind] for kind in (True, False))
    apart = never_together(runnable, tried)
    varying = [axis for axis in axes if len({combination.get(axis) for combination in grid}) > 1]
    coverage = Coverage(
        grid_runs=len(runnable) * replicates,
        combinations=len(grid),
        tried=len(tried),
        untried=tuple(untried[:_MOST_LISTED]),
        untried_together=tuple(apart[:_MOST_LISTED]),
        cleared=tuple(cleared),
        not_cleared=tuple(axis for axis in varying if axis not in (*cleared, *review.blamed)),
        notes=tuple(story),
    )
    warnings = list(findings.warnings)
    if coverage.not_cleared and findings.verdict != "inconclusive":
        warnings.append(Note("axes-not-cleared", axes=coverage.not_cleared))
    if untried:
        example = next(iter(apart), untried[0])
        counts = {"untried": len(untried), "combinations": len(grid), "apart": len(apart)}
        warnings.append(Note("combinations-untried", **counts, example=example))
    return replace(findings, search=coverage, warnings=tuple(warnings))


class _Conclusion:
    def __init__(self, review: Review, screen: Layout) -> None:
        self._review, self.screen = review, screen
        self._measures = screened_measures(screen, review.metrics, review.rules, review.blamed)
        self._ranked = [rank(screen, measure, review.pairs) for measure in self._measures]
        finals = [at for at, measure in enumerate(self._measures) if measure.aspect == "final"]
        self._finals = [self._measures[at] for at in finals]
        self._first = next((self._ranked[at] for at in finals if self._ranked[at].unblamed), None)
        self._unblamed = [axis for axis in summaries.varying_axes(screen) if axis not in review.blamed]

    def findings(self) -> Findings:
        review = self._review
        guilty = [pair for pair in review.pairs if pair.blames]
        outcomes = {(each.findings.metric, each.findings.aspect): each.findings for each in reversed(self._ranked)}
        outcomes = dict(reversed(outcomes.items()))
        for found in (found for pair in guilty for found in pair.findings.metrics if found.verdict == "diverged"):
            if (known := outcomes.get((found.metric, found.aspect))) is None or known.verdict != "diverged":
                outcomes[found.metric, found.aspect] = found
        assessments = [
            Assessment(
                measure, each.findings, confounded=(tuple(review.blamed),) * (each.findings.verdict == "diverged")
            )
            for measure, each in zip(self._measures, self._ranked, strict=True)
        ]
        warnings = [*lost_levels(review.table, review.runs), *caveats_of(self.screen, review.metrics, assessments)]
        warnings += [
            note for pair in review.pairs for note in pair.findings.warnings if note.code == "seed-noise-unknown"
        ]
        costs = [cost for cost in measure_costs(self.screen, review.rules) if cost.metric not in review.metrics]
        base = Findings(
            verdict="inconclusive",
            metric=next(iter(review.metrics), None),
            metrics=tuple(outcomes.values()),
            costs=tuple(rank_cost(self.screen, cost) for cost in costs),
            reproducible=review.layout.repeats_match(),
            warnings=tuple(dict.fromkeys(warnings)),
        )
        if guilty:
            return self._diverged(base, guilty)
        led = _led_by(base, self._first.findings) if self._first else base
        return self._still_open(led) or self._no_effect(led)

    def _diverged(self, base: Findings, guilty: Sequence[JudgedPair]) -> Findings:
        lead = min((pair.findings for pair in guilty), key=lambda found: not found.culprits)
        culprits = tuple(dict.fromkeys(axis for pair in guilty for axis in pair.findings.culprits))
        tied = tuple(dict.fromkeys(group for pair in guilty for group in pair.findings.confounded))
        summary = lead.summary
        if lead.culprits:
            outcomes = filter(None, (outcome_in(pair, lead.metric, lead.aspect) for pair in guilty))
            own = {axis for found in outcomes for axis in found.culprits}
            axes = tuple(axis for axis in self.screen.axes if axis in own)
            together = self._act_together(axes, lead)
            named = {"axes": axes, "together": together, "others": [a for a in culprits if a not in own], "tied": tied}
            summary = Note(summary.code, **summary.fields | named)
        fixed = next(pair for pair in guilty if pair.findings is lead).confirmation.sides[0]
        partners = {axis: fixed[axis] for axis in culprits if axis not in lead.culprits and axis in fixed}
        steps = [step for pair in guilty for step in pair.findings.next_steps if not step.cells]
        is_open = tied or self._troubled() or not self._review.log.finished
        return replace(
            _led_by(base, next(m for m in base.metrics if (m.metric or None, m.aspect) == (lead.metric, lead.aspect))),
            verdict="diverged",
            summary=summary,
            evidence=Note("where-held", held=partners, gap=lead.evidence) if partners else lead.evidence,
            culprits=tuple(sorted(culprits, key=self.screen.axes.index)),
            confounded=tied,
            detectable_effect=lead.detectable_effect,
            separation_step=lead.separation_step,
            next_steps=(*steps, *([_RUN_THE_GRID] if is_open and not tied else [])),
        )

    def _act_together(self, axes: Sequence[str], lead: Findings) -> bool:
        review = self._review
        measures = screened_measures(review.layout, review.metrics, review.rules, review.blamed)
        same = [
            measure for measure in measures if (measure.metric or None, measure.aspect) == (lead.metric, lead.aspect)
        ]
        return len(axes) > 1 and bool(same) and _interaction_p(review.layout, same[0], axes) <= _TOGETHER

    def _unsettled(self) -> list[JudgedPair]:
        return [
            pair
            for pair in self._review.pairs
            if pair.findings.verdict == "inconclusive" and not set(pair.axes) & set(self._review.blamed)
        ]

    def _thin(self) -> list[tuple[str, str]]:
        return [(axis, value) for axis in self._unblamed for value in thin_values(self.screen, self._measures, axis)]

    def _uneven(self) -> list[Note]:
        if self._review.blamed:  # whose own spread would be put down to the others
            return []
        outcomes = len(self._finals)
        alone = [projected(self.screen, [axis]) for axis in self._unblamed]
        return list(filter(None, (uneven_spread(each, final, outcomes) for final in self._finals for each in alone)))

    def _troubled(self) -> set[str]:
        """The unblamed axes of which some question is open."""
        review = self._review
        doubts = [pair for pair in self._unsettled() if pair.findings.summary.code not in _BOTH_SIDES_LOST]
        axes = {axis for pair in (*doubts, *review.unexplained) for axis in pair.axes}
        axes |= set(review.open_axes(review.suspect.split) if review.suspect else ())
        axes |= set(self._unblamed if review.odd_run else ())
        return axes | {axis for axis, _ in self._thin()}

    def untroubled(self) -> list[str]:
        troubled = self._troubled()
        return [axis for axis in self._unblamed if axis not in troubled]

    def _still_open(self, base: Findings) -> Findings | None:
        review = self._review
        more = run_seeds(review.log.looks[-1])
        if not self._finals:
            stuck = judge(review.table, rules=replace(review.rules, deciding=base.metric))
            if stuck.verdict == "inconclusive":
                return _open(base, stuck.summary, stuck.evidence, *stuck.next_steps)
        if not review.log.finished:
            return _open(base, Note("search-unfinished"), None, NextStep(reason=Note("resume-search")))
        for pair in review.unexplained:
            return _open(base, Note("gap-without-culprit", axes=pair.axes), pair.findings.evidence, _RUN_THE_GRID)
        for pair in self._unsettled():
            if pair.wants_seeds:
                summary = Note("gap-may-be-chance", axes=pair.axes, remedy=more.reason)
                return _open(base, summary, pair.findings.evidence, more)
            return _open(base, pair.findings.summary, pair.findings.evidence, *pair.findings.next_steps)
        if thin := [f"{axis}={value}" for axis, value in self._thin()]:
            return _open(base, Note("values-barely-ran", values=thin), None, _RUN_THE_GRID)
        if (troubled := self._troubled()) or not self._first:
            axes = [axis for axis in self._unblamed if axis in troubled] or self._unblamed
            return _open(base, Note("suspects-unconfirmed", axes=axes), None, _RUN_THE_GRID)
        if (uneven := self._uneven()) and len(review.log.screen_seeds) < SEEDS_FOR_UNEVEN_SPREAD:
            step = run_seeds(SEEDS_FOR_UNEVEN_SPREAD)
            return _open(base, Note("level-unsteady", remedy=step.reason), uneven[0], step)
        return None

    def _no_effect(self, base: Findings) -> Findings:
        assert self._first
        layout = self._review.layout
        if layout.each_seed_agrees():
            seeds = len(set(layout.seed.tolist()))
            return replace(
                base,
                verdict="identical",
                summary=Note("no-number-changes", axes=self._unblamed),
                evidence=Note("same-bits-by-seed", runs=len(layout.runs), seeds=seeds),
                metrics=tuple(replace(found, verdict="identical") for found in base.metrics),
            )
        axis, top = max(self._first.unblamed.items(), key=lambda item: item[1].findings.ranking[0].effect or 0.0)
        judged = [measure.metric for measure in self._finals]
        return replace(
            base,
            verdict="within-noise",
            summary=Note("no-axis-matters", axes=self._unblamed, metrics=judged, tolerance=top.measure.tolerance),
            evidence=summaries.power(projected(self.screen, [axis]), replace(top, detectable=self._detectable())),
            detectable_effect=self._detectable(),
            warnings=(*base.warnings, *self._uneven()),
        )

    def _detectable(self) -> float | None:
        sizes = [each.detectable for each in self._first.unblamed.values()] if self._first else []
        return max(filter(None, sizes), default=None)

    def story(self, cleared: Sequence[str]) -> list[Note]:
        seeds = len(set(self.screen.seed.tolist()))
        notes = [
            Note("screened", runs=len(self.screen.runs), seeds=seeds, axes=len(summaries.varying_axes(self.screen)))
        ]
        for pair in self._review.pairs:
            one, other = pair.confirmation.sides
            sides = [{axis: side.get(axis, UNSET) for axis in pair.axes} for side in (one, other)]
            fixed = {axis: value for axis, value in one.items() if axis not in pair.axes}
            result = {"verdict": pair.findings.verdict, "seeds": pair.confirmation.count}
            notes.append(Note("compared-on-fresh-seeds", sides=sides, held=fixed, **result))
        if cleared and self._review.blamed and self._first:
            metric = self._first.findings.metric
            notes.append(Note("axes-cleared", axes=cleared, metric=metric, detectable=self._detectable()))
        return notes


_RUN_THE_GRID = NextStep(reason=Note("run-the-grid"))


def _open(base: Findings, summary: Note, evidence: Note | None, *steps: NextStep) -> Findings:
    return replace(base, summary=summary, evidence=evidence or steps[0].reason, next_steps=steps)


def _led_by(findings: Findings, lead: MetricFindings) -> Findings:
    return replace(
        findings,
        metric=lead.metric or None,
        aspect=lead.aspect,
        ranking=lead.ranking,
        noise_share=lead.noise_share,
        seed_deviation=lead.seed_deviation,
    )


def _interaction_p(layout: Layout, measure: Measure, axes: Sequence[str]) -> float:
    """Whether the axes' combinations do more than the sum of what each does."""
    runs = np.flatnonzero(~np.isnan(measure.values))
    values = np.clip(measure.values[runs], -1e60, 1e60)
    apart = np.hstack([indicators(numbered(layout.level(axis))[runs]) for axis in axes])
    joint = indicators(projected(layout, axes).configuration[runs])
    (narrow, few), (wide, many) = ((less(values, each), orthonormal(each).shape[1]) for each in (apart, joint))
    if many == few or many == len(runs) or not narrow.any():
        return 1.0
    return float(special.betainc((len(runs) - many) / 2, (many - few) / 2, min(wide @ wide / (narrow @ narrow), 1.0)))
