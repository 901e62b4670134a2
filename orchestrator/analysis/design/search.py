"""Screens every axis at once, then asks one question at a time, each on seeds of its own.

Runs that helped to choose a comparison never count towards it. So however the choice is made, a confirmation raises a
false alarm no more often than a sweep of two combinations does. All runs together may only drop a suspect.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from orchestrator.analysis.design.budget import Wanted, looks_for, screen_runs, unused_seeds
from orchestrator.analysis.design.review import Review
from orchestrator.analysis.design.screening import axes_of, coded
from orchestrator.analysis.design.suspects import OddRun, Suspect
from orchestrator.analysis.differences.pairing import differing_axes
from orchestrator.analysis.metrics import BY_NAME, MISSING_DATA, MetricRules
from orchestrator.records.design import Combination, Confirmation, DesignLog
from orchestrator.records.runs import Table

_SHOWN_BY_FIRST_LOOK = 6.0  # seed deviations
_FOR_EXTREMES = 0.5  # of the false alarms: each one costs a round of runs


class Sweeper(Protocol):
    def run(self, log: DesignLog, wanted: Wanted) -> Table | None:
        """Runs these at once, unless it has already. Gives every run so far, or None to give the search up."""


def search(
    sweeper: Sweeper, grid: Sequence[Combination], seeds: Sequence[int], screened: Wanted, rules: MetricRules = BY_NAME
) -> DesignLog:
    """`screened` is what `screen_runs` gives. The same runs always lead to the same search, which is how it resumes."""
    log = DesignLog(screen_seeds=_seeds_of(screened), looks=looks_for(len(seeds)))
    table = sweeper.run(log, screened)
    if table and 1 < len(left := _installable(grid, table)) < len(grid):
        grid, screened = left, screen_runs(left, seeds)
        log = replace(log, screen_seeds=tuple(dict.fromkeys(log.screen_seeds + _seeds_of(screened))))
        table = sweeper.run(log, screened)
    while table:
        confirmations = _next_round(Review(table, log, grid, None, rules), grid)
        if confirmations == log.confirmations or len(confirmations) > 4 * len(table.axes) + 4:
            return replace(log, finished=True)
        log = replace(log, confirmations=confirmations)
        wanted = [(side, seed) for each in confirmations for seed in each.seeds[: each.count] for side in each.sides]
        table = sweeper.run(log, wanted)
    return log


def _seeds_of(wanted: Wanted) -> tuple[int, ...]:
    return tuple(dict.fromkeys(seed for _, seed in wanted))


def _installable(grid: Sequence[Combination], table: Table) -> list[Combination]:
    """Less the values whose environment couldn't be built: the screen is made again, so that the rest lose no runs."""
    started = {value for run in table.runs if run.failure not in MISSING_DATA for value in run.axes.items()}
    lost = {value for run in table.runs for value in run.axes.items()} - started
    return [combination for combination in grid if not lost & combination.items()]


def _next_round(review: Review, grid: Sequence[Combination]) -> tuple[Confirmation, ...]:
    log, suspect = review.log, review.suspect
    known = log.confirmations
    pointed_at = [(suspect.split, axis) for axis in review.open_axes(suspect.split)] if suspect else []
    longer = tuple(
        replace(pair.confirmation, count=log.looks[log.looks.index(pair.confirmation.count) + 1])
        if review.can_go_on(pair) and (pair.wants_seeds or any(pair.tests(*each) for each in pointed_at))
        else pair.confirmation
        for pair in review.pairs
    )
    if longer != known:
        return longer
    fresh = unused_seeds([*log.screen_seeds, *(seed for each in known for seed in each.seeds)], log.looks[-1])
    for pair in review.unexplained:
        odd = pair.confirmation.sides[0]
        if not any(each.sides[0] == odd and not each.extremes for each in known):
            return known + _one_axis_at_a_time(pair.confirmation, grid, fresh, log.looks[0])
    if suspect:
        return known + _across(suspect, review, grid, fresh)
    return known + _extremes(review.odd_run, review, fresh) if review.odd_run else known


def _across(
    suspect: Suspect, review: Review, grid: Sequence[Combination], seeds: tuple[int, ...]
) -> tuple[Confirmation, ...]:
    """From the combination that showed it most, a step across the split along each suspected axis."""
    axes, split = axes_of(grid), suspect.split
    starts = [start for run in suspect.telling if (start := review.combination(run)) in grid]
    codes = coded([*grid, *starts], axes)
    inside = np.array([split.holds(combination) for combination in grid])
    # Either axis of a pair shows it, so a doubtful pair isn't worth the runs for both until one has.
    suspected = review.open_axes(split)[: None if suspect.plain else 1]
    options = []
    for start, own in zip(starts, codes[len(grid) :], strict=True):
        apart = codes[: len(grid)] != own
        across = np.where(inside != split.holds(start), apart.sum(axis=1), np.inf)
        distances = [np.where(apart[:, axes.index(axis)], across, np.inf) for axis in suspected]
        options.append((sum(each.min() for each in distances), start, [grid[int(each.argmin())] for each in distances]))
        if options[-1][0] == len(distances):
            break
    distance, start, ends = min(options, key=lambda option: option[0], default=(np.inf, {}, []))
    if distance == np.inf:
        return ()
    # A look that is all but sure to leave it open would only keep a cluster waiting.
    look = review.log.looks[suspect.plain and suspect.size < _SHOWN_BY_FIRST_LOOK]
    return tuple(Confirmation(sides=(start, end), seeds=seeds, count=look) for end in _distinct(ends))


def _extremes(odd: OddRun, review: Review, seeds: tuple[int, ...]) -> tuple[Confirmation, ...]:
    sides = (review.combination(odd.run), review.combination(odd.unlike))
    many = len(differing_axes(*sides)) > 1
    return (Confirmation(sides=sides, seeds=seeds, count=review.log.looks[0], share=_FOR_EXTREMES, extremes=many),)


def _one_axis_at_a_time(
    extremes: Confirmation, grid: Sequence[Combination], seeds: tuple[int, ...], look: int
) -> tuple[Confirmation, ...]:
    """From the odd combination towards the other. These run side by side, where halving would take turns."""
    odd, other = extremes.sides
    axes = differing_axes(odd, other)
    between = [each for each in grid if set(differing_axes(each, odd)) <= set(axes) and each != odd] or [other]
    ends = _distinct(
        min(
            [each for each in between if each.get(axis) == other.get(axis)] or [other],
            key=lambda each: len(differing_axes(each, odd)),
        )
        for axis in axes
    )
    return tuple(Confirmation(sides=(odd, end), seeds=seeds, count=look, share=1 / len(ends)) for end in ends)


def _distinct(grid: Iterable[Combination]) -> list[Combination]:
    return list({tuple(combination.items()): combination for combination in grid}.values())
