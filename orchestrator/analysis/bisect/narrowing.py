"""From all that differs between two ends to the few changes that bring the fault."""

from collections.abc import Callable, Iterator, Sequence

from orchestrator.analysis.bisect.contrast import PointReading
from orchestrator.analysis.bisect.lab import Landmark, Stuck
from orchestrator.analysis.bisect.trials import Candidate, Ends, Trials
from orchestrator.analysis.shrinking.subsets import Shrinker
from orchestrator.records.bisection import Change, Outcome, Point

SetJudge = Callable[[Sequence[Sequence[str]]], Sequence[Outcome]]
_STAGE = "narrowing"
# How many first differences are followed up, if each turns out innocent, before full runs take over.
_LANDMARKS = 3


class PartWay(Exception):
    """A point shows a part of the fault, so it has a cause of its own."""

    def __init__(self, point: Point) -> None:
        self.point = point


class Narrowing:
    def __init__(self, trials: Trials, ends: Ends, *, whole: frozenset[Point] = frozenset()) -> None:
        """`whole` are points that count as the nearer end even if they lie part of the way."""
        self._trials, self._lab, self._ends, self._whole = trials, trials.lab, ends, whole
        self._changes = {change.name: change for change in sorted(ends.good.changes_to(ends.bad), key=_precedence)}

    def causes(self) -> Iterator[list[str]]:
        """Smallest bad sets, from ever more careful searches. The caller stops at the first that it can prove."""
        self._check_ends()
        if not self._ends.landmark and (cause := self._by_landmarks()):
            yield self._unbundled(cause)
        for proof in (False, True):
            yield self._unbundled(self._smallest(list(self._changes), self._in_full(proof)))

    def point(self, names: Sequence[str]) -> Candidate:
        return self._lab.move(self._ends.good, {name: self._changes[name].bad for name in names}, self._ends.bad)

    def _check_ends(self) -> None:
        """An end that is used as it is may hold more than its list of versions says."""
        none, every = self._trials.read([self.point([]), self.point(list(self._changes))], self._ends, _STAGE)
        if none.outcome != "good":
            raise Stuck("rebuilt-end-not-good", reason=none.reason)
        if every.outcome != "bad":
            raise Stuck("moved-end-not-bad", reason=every.reason)

    def _by_landmarks(self) -> list[str] | None:
        innocent: list[str] = []
        judge = self._in_full(proof=False)
        for _ in range(_LANDMARKS):
            pool = [name for name in self._changes if name not in innocent]
            landmark = self._landmark(innocent) if len(pool) > 1 else None
            if not landmark:
                break
            found = self._smallest(pool, self._at_a_glance(landmark, innocent))
            for names in (found, innocent + found):
                if judge([names])[0] == "bad":
                    return self._smallest(names, judge)
            innocent += found
        return None

    def _landmark(self, innocent: list[str]) -> Landmark | None:
        start, end = self.point(innocent), self.point(list(self._changes))
        return early_landmark(self._trials, self._ends, start, end)

    def _smallest(self, names: list[str], judge: SetJudge) -> list[str]:
        def closing(suspects: Sequence[str]) -> None:
            self._trials.closing([self._changes[name] for name in suspects])

        def are_bad(sets: Sequence[Sequence[str]]) -> list[bool | None]:
            return [{"bad": True, "good": False}.get(outcome) for outcome in judge(sets)]

        found = Shrinker(are_bad, width=self._lab.slots, closing=closing).shrink(names)
        closing(found)
        return found

    def _in_full(self, proof: bool) -> SetJudge:
        def judge(sets: Sequence[Sequence[str]]) -> list[Outcome]:
            points = [self.point(names) for names in sets]
            return self._outcomes(points, self._trials.read(points, self._ends, _STAGE, proof=proof))

        return judge

    def _at_a_glance(self, landmark: Landmark, innocent: list[str]) -> SetJudge:
        def judge(sets: Sequence[Sequence[str]]) -> list[Outcome]:
            points = [self.point([*innocent, *names]) for names in sets]
            return self._outcomes(points, self._trials.glance(points, landmark, self._ends, _STAGE))

        return judge

    def _outcomes(self, points: list[Candidate], readings: list[PointReading]) -> list[Outcome]:
        for point, reading in zip(points, readings, strict=True):
            if reading.part_way and isinstance(point, Point) and point not in self._whole:
                raise PartWay(point)
        return [reading.outcome for reading in readings]

    def _dragged(self, names: Sequence[str]) -> list[str]:
        """The other changes that these can't be made without."""
        point = self.point(names)
        moved = {change.name for change in self._ends.good.changes_to(point)} if isinstance(point, Point) else set()
        return [name for name in self._changes if name in moved and name not in names]

    def _unbundled(self, cause: list[str]) -> list[str]:
        """A member may be bad only for what it drags along, as a library that needs a newer NumPy is."""
        judge = self._in_full(proof=False)
        for name in cause:
            others = [other for other in cause if other != name]
            dragged = [other for other in self._dragged(cause) if other not in self._dragged(others)]
            free = dragged
            if dragged and name in self._dragged(others + dragged):
                free = [other for other in dragged if name not in self._dragged([*others, other])]
            if free and name not in self._dragged(others + free) and judge([others + free])[0] == "bad":
                return self._unbundled(self._smallest(others + free, judge))
            if tied := [other for other in dragged if other not in free]:
                cause = [self._leader(name, tied, cause) if member == name else member for member in cause]
        return cause

    def _leader(self, name: str, tied: list[str], cause: list[str]) -> str:
        """Which of some packages that require each other to name: the one that is bad when they are forced apart."""
        group = [member for member in self._changes if member in (name, *tied)]
        point = self.point(cause)
        if "torch" in group or not isinstance(point, Point):
            return group[0]
        for member in group:
            forced = point.with_values({other: self._changes[other].good for other in group if other != member})
            if self._trials.read([forced], self._ends, _STAGE)[0].outcome == "bad":
                return member
        return group[0]


def early_landmark(trials: Trials, ends: Ends, good: Candidate, bad: Candidate) -> Landmark | None:
    """A first difference that is worth judging trials by."""
    if ends.landmark:
        return ends.landmark
    if not ends.contrast.is_in_the_numbers or not isinstance(good, Point) or not isinstance(bad, Point):
        return None
    landmark = trials.lab.landmark(good, bad, ends.best_seed)
    return landmark if landmark and landmark.early and landmark.difference.kind == "material" else None


def _precedence(change: Change) -> tuple[bool, bool, bool]:
    """Settings and torch first. Python, which takes many packages along, follows those that both ends have."""
    is_package = change.name.startswith("pkg.")
    return is_package and None in (change.good, change.bad), change.name == "python", is_package
