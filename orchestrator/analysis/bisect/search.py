"""The whole search: confirm the ends, find a cause and its boundary, put it back, and go on while a fault remains."""

from collections.abc import Iterable
from dataclasses import replace

from orchestrator.analysis.bisect.boundaries import Boundary, behind, find_boundaries, with_newest
from orchestrator.analysis.bisect.ends import Criteria, Undecided, confirm, remaining_fault
from orchestrator.analysis.bisect.lab import Lab, Stuck
from orchestrator.analysis.bisect.narrowing import Narrowing, PartWay
from orchestrator.analysis.bisect.shortcut import Shortcut, find_shortcut
from orchestrator.analysis.bisect.trials import Detour, Ends, Trials
from orchestrator.analysis.differences.mismatches import Caveat
from orchestrator.records.bisection import Bisection, Point
from orchestrator.records.notes import Note

MOST_CAUSES = 6


def search(lab: Lab, good: Point, bad: Point, criteria: Criteria) -> tuple[Bisection, list[Boundary]]:
    """The answer as far as the search knows it, and the two proved points behind each culprit."""
    state = _Search(Trials(lab, good, bad), criteria)
    result = state.run(good, bad)
    culprits = tuple(boundary.culprit for boundary in state.boundaries)
    changes, warnings = tuple(good.changes_to(bad)), tuple(state.trials.warnings)
    result = replace(result, culprits=culprits, changes=changes, trials=state.trials.history, warnings=warnings)
    return result, state.boundaries


def with_caveats(result: Bisection, caveats: Iterable[Caveat]) -> Bisection:
    """Ends that weren't what they were asked to be, or weren't measured, aren't shown to be alike."""
    if result.verdict == "found":  # a script that only evaluates may have a culprit too
        caveats = [caveat for caveat in caveats if caveat.what.code != "no-training-step"]
    warnings = [Note("some-runs-unverified", what=caveat.what, remedy=caveat.remedy) for caveat in caveats]
    if warnings and result.verdict == "no-difference":
        result = replace(result, verdict="inconclusive", summary=Note("ends-unverified", **warnings.pop(0).fields))
    return replace(result, warnings=(*result.warnings, *warnings))


class _Search:
    def __init__(self, trials: Trials, criteria: Criteria) -> None:
        self.trials, self._criteria = trials, criteria
        self.boundaries: list[Boundary] = []
        self._is_fixed: bool | None = None
        self._proved_by: list[Ends] = []
        self._shortcut: Shortcut | None = None

    def run(self, good: Point, bad: Point) -> Bisection:
        result, stop = Bisection(verdict="inconclusive"), None
        try:
            ends = self._by_shortcut(good, bad) or confirm(self.trials, good, bad, self._criteria)
            if isinstance(ends, Undecided):
                return Bisection(verdict=ends.verdict, summary=ends.summary, evidence=ends.evidence, seeds=ends.seeds)
            result = replace(result, evidence=ends.evidence, metric=ends.contrast.metric)
            self._find_causes(ends)
        except Stuck as stuck:
            if not self.boundaries:
                return replace(result, summary=stuck.reason, suspects=tuple(self.trials.suspects))
            stop = stuck.reason
            self.trials.warnings.append(
                Note("remaining-cause-stopped", reason=stop) if self._is_fixed is False else stop
            )
        self._try_newest(stop)
        suspects = tuple(self.trials.suspects) if self._is_fixed is False else ()
        return replace(result, verdict="found", mended=self._is_fixed, suspects=suspects)

    def _by_shortcut(self, good: Point, bad: Point) -> Ends | None:
        """Keeps the boundaries if their proof holds. If not, the longer search reuses the runs."""
        if not self._criteria.shortcut or not (shortcut := find_shortcut(self.trials, good, bad, self._criteria)):
            return None
        try:
            found, _ = self._one_cause(shortcut.ends)
        except (Detour, Stuck):  # a lab that is out of time says so again
            return None
        if not (proved := shortcut.prove(found)):
            self.trials.suspects = good.changes_to(bad)
            return None
        ends, found = proved
        self._keep(found, ends)
        self._shortcut = shortcut
        return ends

    def _find_causes(self, ends: Ends) -> None:
        found = list(self.boundaries)
        if self._shortcut:
            moves = {boundary.culprit.name: boundary.culprit.last_good for boundary in found}
            if self._shortcut.is_fixed(self.trials.lab.move(ends.bad, moves, found[-1].good), ends):
                self._is_fixed = True
                return
            ends = self._shortcut.with_three_seeds(ends)
        for _ in range(MOST_CAUSES):
            self.trials.suspects = ends.good.changes_to(ends.bad)
            found = found or self._keep(*self._one_cause(ends))
            self._is_fixed = None
            rest = self._put_back(ends, found)
            remaining = remaining_fault(self.trials, ends, rest, self._criteria)
            self._is_fixed = remaining is None
            if remaining is None:
                return
            ends, found = remaining, []
            self.trials.suspects = ends.good.changes_to(ends.bad)
        raise Stuck("too-many-causes", causes=MOST_CAUSES)

    def _one_cause(self, ends: Ends, whole: frozenset[Point] = frozenset()) -> tuple[list[Boundary], Ends]:
        """Its boundaries, and the ends that they were found between."""
        try:
            for cause in Narrowing(self.trials, ends, whole=whole).causes():
                if found := find_boundaries(self.trials, ends, cause):
                    closer_ends = next(filter(None, (behind(self.trials, ends, one) for one in found)), None)
                    if closer_ends and closer_ends.bad not in whole:
                        return self._one_cause(closer_ends, whole | {closer_ends.bad})
                    return found, ends
        except PartWay as part:
            # Against a bad end that shows this part alone, trials are clear again. The rest is found afterwards.
            closer = confirm(self.trials, ends.good, part.point, self._criteria, stage="narrowing")
            return self._one_cause(closer if isinstance(closer, Ends) else ends, whole | {part.point})
        raise Stuck("no-boundary-held")

    def _keep(self, found: list[Boundary], ends: Ends) -> list[Boundary]:
        known = {(b.culprit.name, b.culprit.last_good, b.culprit.first_bad) for b in self.boundaries}
        new = [b for b in found if (b.culprit.name, b.culprit.last_good, b.culprit.first_bad) not in known]
        if not new:
            raise Stuck("same-cause-again")
        self.boundaries += new
        self._proved_by += [ends] * len(new)
        self.trials.warnings += [
            Note("partial-culprit", name=b.culprit.name, first_bad=b.culprit.first_bad, share=b.share)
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
        raise Stuck("put-back-untestable", names=tuple(alone), reason=reasons[0])

    def _try_newest(self, earlier_stop: Note | None) -> None:
        try:
            for place, ends in enumerate(self._proved_by):
                is_soon_bad = self._shortcut.is_soon_bad if self._shortcut and ends is self._proved_by[0] else None
                self.boundaries[place] = with_newest(self.trials, ends, self.boundaries[place], is_soon_bad)
        except Stuck as stuck:
            if stuck.reason != earlier_stop:
                self.trials.warnings.append(Note("newest-not-tried", reason=stuck.reason))
