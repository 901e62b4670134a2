"""Which regressions need a search, between which ends, and what its answer means for the night."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.version import InvalidVersion, Version

from orchestrator.analysis.nightly.changes import changes_of, described
from orchestrator.analysis.nightly.regression import Rules, judge_night
from orchestrator.records.bisection import Bisection, Culprit, Side
from orchestrator.records.nights import Baseline, Cause, Configuration, Night, Reading
from orchestrator.records.notes import Note


@dataclass(frozen=True)
class Regression:
    before: Configuration
    after: Configuration
    signs: tuple[str | None, ...]  # the metrics that got worse, the clearest first; None is a failure
    costs_only: bool

    def changed(self, name: str) -> bool:
        return self.before.facts.get(name) != self.after.facts.get(name)

    @property
    def environment_changed(self) -> bool:
        return self.before.packages != self.after.packages or self.changed("python")

    @property
    def old_commit(self) -> str | None:
        """The commit that gives the baseline's code back, if the code changed and one does."""
        return self.before.facts.get("commit") if self.changed("code") and not self.before.dirty else None


def regressions(baseline: Baseline, night: Night) -> list[Regression]:
    known = {each.key: each for each in baseline.configurations}
    tonight = {each.key: each for each in night.configurations}
    found = []
    for key in dict.fromkeys(tuple(sorted(each.axes.items())) for each in night.judgement.regressions):
        own = [each for each in night.judgement.regressions if each.axes == dict(key)]
        signs = tuple(each.metric if isinstance(each, Reading) else None for each in own)
        costs_only = all(isinstance(each, Reading) and each.cost for each in own)
        found += [Regression(known[key], tonight[key], signs, costs_only)] if key in known else []
    return found


def crosses(culprit: Culprit, regression: Regression) -> bool:
    """Whether the way from the baseline to tonight still passes over the culprit's boundary."""
    if culprit.name == "revision":
        return regression.changed("code")
    old, new = (described(side).get(culprit.name) for side in (regression.before, regression.after))
    if (old, new) == (culprit.last_good, culprit.first_bad):
        return True
    try:
        start, good, bad, end = (Version(text or "") for text in (old, culprit.last_good, culprit.first_bad, new))
    except InvalidVersion:
        return None in (culprit.last_good, culprit.first_bad) and (old is None, new is None) == (
            culprit.last_good is None,
            culprit.first_bad is None,
        )
    return start <= good < bad <= end or start >= good > bad >= end


def explains(cause: Cause, searched: Regression, other: Regression) -> bool:
    alike = bool(set(searched.signs) & set(other.signs))
    return cause.verdict == "found" and alike and all(crosses(culprit, other) for culprit in cause.culprits)


def earlier_answer(regression: Regression, baseline: Baseline, nights: Sequence[Night], rules: Rules) -> Cause | None:
    """Only if the numbers are still those of the night that searched: a second fault on top needs a new search."""
    for night in (each for each in nights if each.baseline == baseline.night):
        searched = next((each for each in regressions(baseline, night) if each.after.key == regression.after.key), None)
        for cause in (each for each in night.causes if each.night == night.id and each.axes == regression.after.axes):
            if searched and explains(cause, searched, regression):
                since = judge_night([searched.after], [regression.after], rules)
                if since.status == "ok":
                    return cause
    return None


def covers(cause: Cause, searched: Regression, other: Regression) -> bool:
    if cause.verdict == "found":
        return searched is other or explains(cause, searched, other)
    # The same open question, asked of twenty configurations, would get twenty times the same answer.
    return changes_of(searched.before, searched.after) == changes_of(other.before, other.after)


def ends_of(regression: Regression) -> Iterator[tuple[Side, Side]]:
    """With the old code if it changed; then, should that end not run, with tonight's code on both sides."""
    if regression.costs_only:
        return
    good, bad = (
        Side(axes=side.axes, packages=side.packages, python=side.facts.get("python"))
        if regression.environment_changed
        else Side(axes=side.axes)
        for side in (regression.before, regression.after)
    )
    if regression.old_commit:
        yield replace(good, revision=regression.old_commit), bad
    if regression.environment_changed:
        yield good, bad


def before_search(regression: Regression, night: str) -> Cause:
    """The answer that stands if no search runs."""
    if regression.costs_only:
        summary = Note("costs-not-bisected")
    elif any(ends_of(regression)):
        summary = Note("no-time-to-search")
    else:
        summary = Note("nothing-to-put-back", suspects=_other_suspects(regression))
    return Cause(axes=regression.after.axes, verdict="inconclusive", night=night, summary=summary)


def after_search(cause: Cause, answer: Bisection, regression: Regression) -> Cause:
    cause = replace(cause, verdict=answer.verdict, summary=answer.summary, sweep=answer.sweep)
    if answer.verdict == "no-difference":
        return replace(cause, summary=Note("put-back-changed-nothing", suspects=_other_suspects(regression)))
    return replace(cause, culprits=answer.culprits, first_difference=answer.first_difference)


def _other_suspects(regression: Regression) -> Note:
    tried = {"python", "commit", *(["code"] if regression.old_commit else [])}
    names = [name for name in regression.after.facts | regression.before.facts if regression.changed(name)]
    others = tuple(name for name in names if name not in tried)
    return Note("other-changes", names=others) if others else Note("no-other-changes")
