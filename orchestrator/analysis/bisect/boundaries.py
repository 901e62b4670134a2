"""From the changes that bring a fault to the release or commit at which each one does, with the proof."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from orchestrator.analysis.bisect.narrowing import early_landmark
from orchestrator.analysis.bisect.trials import Candidate, Ends, Trials
from orchestrator.analysis.shrinking.line import search_line
from orchestrator.records.bisection import Change, Culprit, Outcome, Point

Value = str | None
Values = dict[str, Value]

# How often a search starts again after its proof failed, and how many of the newest releases may fail to install.
_ATTEMPTS = 6
_NEWEST_TRIED = 3


@dataclass(frozen=True)
class Boundary:
    """A culprit, and the two points that full runs showed to be good and bad."""

    culprit: Culprit
    good: Point
    bad: Point
    seed: int  # one that tells them apart
    is_in_the_numbers: bool  # so that their first difference is worth finding
    share: float | None  # of the gap between the ends, where these two are clearly closer than the ends are


def behind(trials: Trials, ends: Ends, boundary: Boundary) -> Ends | None:
    """Closer ends, if what had to change with the culprit is bad without it, and so is the true cause."""
    name, company = boundary.culprit.name, boundary.culprit.moved_with
    if not any(change.bad for change in company):
        return None
    moves = {change.name: change.bad for change in company} | {name: boundary.culprit.last_good}
    point = trials.lab.move(boundary.good, moves, boundary.bad)
    if not isinstance(point, Point) or point.get(name) != boundary.culprit.last_good or point == boundary.good:
        return None
    is_bad = all(trials.read([point], ends, "narrowing", proof=proof)[0].outcome == "bad" for proof in (False, True))
    return replace(ends, good=boundary.good, bad=point) if is_bad else None


def find_boundaries(trials: Trials, ends: Ends, cause: Sequence[str]) -> list[Boundary] | None:
    """None if the proof fails, so that `cause` was a wrong lead."""
    pinned: Values = {name: ends.bad.get(name) for name in cause}
    members = [name for name in cause if _matters(trials, ends, pinned, name)] or [cause[0]]
    needed_to_run = [name for name in cause if name not in members]
    boundaries = []
    for name in members:
        boundary = _Line(trials, ends, name, pinned, needed_to_run).boundary()
        if not boundary:
            return None
        pinned[name] = boundary.culprit.first_bad
        culprit = replace(boundary.culprit, together_with=tuple(other for other in members if other != name))
        boundaries.append(replace(boundary, culprit=culprit))
    return boundaries


def with_newest(
    trials: Trials, ends: Ends, boundary: Boundary, is_soon_bad: Callable[[Candidate], bool] | None = None
) -> Boundary:
    """Tries whether upgrading fixes the fault."""
    name = boundary.culprit.name
    change = Change(name=name, good=ends.good.get(name), bad=ends.bad.get(name))
    pinned: Values = {other: boundary.bad.get(other) for other in boundary.culprit.together_with}
    for release in trials.lab.newest(change, boundary.bad)[:_NEWEST_TRIED]:
        point = trials.lab.move(ends.good, {**pinned, name: release}, ends.bad)
        outcome = "bad" if is_soon_bad and is_soon_bad(point) else trials.read([point], ends, "newest")[0].outcome
        if outcome == "good":
            outcome = trials.read([point], ends, "newest", proof=True)[0].outcome
        if outcome in ("good", "bad"):
            return replace(boundary, culprit=replace(boundary.culprit, newest=release, newest_outcome=outcome))
    return boundary


def _matters(trials: Trials, ends: Ends, pinned: Values, name: str) -> bool:
    """False for a change that is in the set only because the others don't run without it."""
    without = trials.lab.move(ends.good, {other: value for other, value in pinned.items() if other != name}, ends.bad)
    return trials.read([without], ends, "narrowing")[0].outcome != "untestable"


class _Line:
    """The values of one axis, with the rest of its cause in place."""

    def __init__(self, trials: Trials, ends: Ends, name: str, pinned: Values, needed_to_run: list[str]) -> None:
        self._trials, self._lab, self._ends, self._name = trials, trials.lab, ends, name
        self._pinned, self._needed_to_run = dict(pinned), needed_to_run
        self._change = Change(name=name, good=ends.good.get(name), bad=pinned[name])

    def boundary(self) -> Boundary | None:
        between = self._lab.between(self._change, self._ends.good)
        span = self._proved([self._change.good, *between, self._change.bad])
        while span and len(span) == 2:
            branch: list[Value] = [*self._lab.inside(Change(name=self._name, good=span[0], bad=span[1]))]
            closer = branch and self._read([branch[0], branch[-1]]) == ["good", "bad"] and self._proved(branch)
            if not closer:
                break
            span = closer
        return self._describe(span) if span else None

    def _point(self, value: Value) -> Candidate:
        moves = {**self._pinned, self._name: value}
        point = self._lab.move(self._ends.good, moves, self._ends.bad)
        if self._needed_to_run and value == self._change.good:
            alone = {name: value for name, value in moves.items() if name not in self._needed_to_run}
            if self._trials.read([point], self._ends, "releases")[0].outcome == "untestable":
                return self._lab.move(self._ends.good, alone, self._ends.bad)
        return point

    def _read(self, values: Sequence[Value]) -> list[Outcome]:
        points = [self._point(value) for value in values]
        return [reading.outcome for reading in self._trials.read(points, self._ends, "releases")]

    def _quickest_judge(self, values: list[Value]) -> Callable[[Sequence[Value]], list[Outcome]]:
        # One or two points between are no cheaper at a glance, since the proof runs them in full.
        ends = self._point(values[0]), self._point(values[-1])
        landmark = early_landmark(self._trials, self._ends, *ends) if len(values) > 4 else None
        if not landmark:
            return self._read
        return lambda chosen: [
            reading.outcome
            for reading in self._trials.glance([self._point(v) for v in chosen], landmark, self._ends, "releases")
        ]

    def _proved(self, values: list[Value]) -> list[Value] | None:
        """The stretch of `values` from the last good to the first bad, both proved by full runs."""
        proved: dict[int, Outcome] = {}
        judge = self._quickest_judge(values)
        for _ in range(_ATTEMPTS):
            low, high = self._search(values, judge, proved)
            readings = self._trials.prove(self._point(values[low]), self._point(values[high]), self._ends)
            proved[low], proved[high] = (reading.outcome for reading in readings)
            if (proved[low], proved[high]) == ("good", "bad"):
                return values[low : high + 1]
            if proved.get(0, "good") != "good" or proved.get(len(values) - 1, "bad") != "bad":
                break
            judge = self._read
        return None

    def _search(
        self, values: list[Value], judge: Callable[[Sequence[Value]], list[Outcome]], proved: dict[int, Outcome]
    ) -> tuple[int, int]:
        def closing(low: int, high: int) -> None:
            self._trials.closing([Change(name=self._name, good=values[low], bad=values[high])], high - low - 1)

        low, high = search_line(
            len(values),
            lambda places: judge([values[place] for place in places]),
            width=1 if self._name == "torch" else self._lab.slots,  # each of its releases is gigabytes to fetch
            known=proved,
            closing=closing,
        )
        closing(low, high)
        return low, high

    def _describe(self, span: list[Value]) -> Boundary:
        good, bad = self._point(span[0]), self._point(span[-1])
        assert isinstance(good, Point) and isinstance(bad, Point)
        low, high = self._trials.prove(good, bad, self._ends)
        culprit = Culprit(
            name=self._name,
            last_good=span[0],
            first_bad=span[-1],
            untested=tuple(value for value in span[1:-1] if value),
            moved_with=tuple(change for change in good.changes_to(bad) if change.name != self._name),
        )
        share = (high.share or 0) - (low.share or 0) if low.part_way or high.part_way else None
        return Boundary(culprit, good, bad, self._ends.best_seed, self._ends.contrast.is_in_the_numbers, share)
