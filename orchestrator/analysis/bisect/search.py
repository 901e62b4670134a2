"""The whole search: confirm the ends, find a cause and its boundary, put it back, and go on while a fault remains."""

from dataclasses import replace

from orchestrator.analysis.bisect.boundaries import Boundary, behind, find_boundaries, with_newest
from orchestrator.analysis.bisect.ends import Criteria, Undecided, confirm, remaining_fault
from orchestrator.analysis.bisect.lab import Lab, Stuck
from orchestrator.analysis.bisect.narrowing import Narrowing, PartWay
from orchestrator.analysis.bisect.trials import Ends, Trials
from orchestrator.records.bisection import Bisection, Point

MOST_CAUSES = 6


def search(lab: Lab, good: Point, bad: Point, criteria: Criteria) -> tuple[Bisection, list[Boundary]]:
    """The answer as far as the search knows it, and the two proved points behind each culprit."""
    state = _Search(Trials(lab, good, bad), criteria)
    result = state.run(good, bad)
    culprits = tuple(boundary.culprit for boundary in state.boundaries)
    changes, warnings = tuple(good.changes_to(bad)), tuple(state.trials.warnings)
    result = replace(result, culprits=culprits, changes=changes, trials=state.trials.trail, warnings=warnings)
    return result, state.boundaries


class _Search:
    def __init__(self, trials: Trials, criteria: Criteria) -> None:
        self.trials, self._criteria = trials, criteria
        self.boundaries: list[Boundary] = []
        self._mended: bool | None = None
        self._proved_by: list[Ends] = []

    def run(self, good: Point, bad: Point) -> Bisection:
        result = Bisection(verdict="inconclusive")
        try:
            ends = confirm(self.trials, good, bad, self._criteria)
            if isinstance(ends, Undecided):
                return Bisection(verdict=ends.verdict, summary=ends.summary, evidence=ends.evidence, seeds=ends.seeds)
            result = replace(result, evidence=ends.evidence, metric=ends.contrast.metric)
            self._find_causes(ends)
        except Stuck as reason:
            if not self.boundaries:
                return replace(result, summary=str(reason), suspects=tuple(self.trials.suspects))
            lead = "The search for the remaining cause stopped. " if self._mended is False else ""
            self.trials.warnings.append(f"{lead}{reason}")
        self._try_newest()
        suspects = tuple(self.trials.suspects) if self._mended is False else ()
        return replace(result, verdict="found", mended=self._mended, suspects=suspects)

    def _find_causes(self, ends: Ends) -> None:
        for _ in range(MOST_CAUSES):
            self.trials.suspects = ends.good.changes_to(ends.bad)
            found = self._one_cause(ends)
            self._mended = None
            rest = self._put_back(ends, found)
            remaining = remaining_fault(self.trials, ends, rest, self._criteria)
            self._mended = remaining is None
            if remaining is None:
                return
            ends = remaining
            self.trials.suspects = ends.good.changes_to(ends.bad)
        raise Stuck(f"The search stopped after {MOST_CAUSES} causes.")

    def _one_cause(self, ends: Ends, whole: frozenset[Point] = frozenset()) -> list[Boundary]:
        try:
            for cause in Narrowing(self.trials, ends, whole=whole).causes():
                if found := find_boundaries(self.trials, ends, cause):
                    closer_ends = next(filter(None, (behind(self.trials, ends, one) for one in found)), None)
                    if closer_ends and closer_ends.bad not in whole:
                        return self._one_cause(closer_ends, whole | {closer_ends.bad})
                    return self._keep(found, ends)
        except PartWay as part:
            # Against a bad end that shows this part alone, trials are clear again. The rest is found afterwards.
            closer = confirm(self.trials, ends.good, part.point, self._criteria, stage="narrowing")
            return self._one_cause(closer if isinstance(closer, Ends) else ends, whole | {part.point})
        raise Stuck("No boundary held up under more seeds: the trials contradict each other, or lie between the ends.")

    def _keep(self, found: list[Boundary], ends: Ends) -> list[Boundary]:
        known = {(b.culprit.name, b.culprit.last_good, b.culprit.first_bad) for b in self.boundaries}
        new = [b for b in found if (b.culprit.name, b.culprit.last_good, b.culprit.first_bad) not in known]
        if not new:
            raise Stuck("The search for a further cause led back to the same one.")
        self.boundaries += new
        self._proved_by += [ends] * len(new)
        self.trials.warnings += [
            f"{b.culprit.name} {b.culprit.first_bad} makes only about {b.share:.0%} of the difference that "
            f"{b.culprit.name} makes in all. Other releases or commits in its range make the rest."
            for b in new
            if b.share is not None
        ]
        return found

    def _put_back(self, ends: Ends, found: list[Boundary]) -> Point:
        """The bad end with only the culprits at their last good values, and what can't do without moving too."""
        culprits = [boundary.culprit for boundary in found]
        alone = {culprit.name: culprit.last_good for culprit in culprits}
        with_company = {change.name: change.good for culprit in culprits for change in culprit.moved_with} | alone
        all_the_way = {name: ends.good.get(name) for name in with_company}
        reasons = []
        for moves in (alone, with_company, all_the_way):
            point = self.trials.lab.move(ends.bad, moves, found[-1].good)
            reading = self.trials.read([point], ends, "put back")[0]
            # Where the fault is a crash, a different crash may be a second cause that the first one hid.
            hidden = ends.contrast.aspect == "failure" and isinstance(point, Point) and self.trials.crashed(point)
            if isinstance(point, Point) and (reading.outcome != "untestable" or hidden):
                return point
            reasons.append(reading.reason)
        raise Stuck(
            f"The bad end doesn't run with {', '.join(alone)} put back ({reasons[0]}), so there may be another cause."
        )

    def _try_newest(self) -> None:
        try:
            for place, ends in enumerate(self._proved_by):
                self.boundaries[place] = with_newest(self.trials, ends, self.boundaries[place])
        except Stuck as reason:
            if not any(str(reason) in warning for warning in self.trials.warnings):
                self.trials.warnings.append(f"The newest release wasn't tried. {reason}")
