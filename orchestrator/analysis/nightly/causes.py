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
    """A configuration's worse outcomes, or one of its costs: time may have another cause than accuracy has."""

    before: Configuration
    after: Configuration
    signs: tuple[str | None, ...]  # the metrics that got worse, the clearest first; None is a failure
    cost: Reading | None = None

    @property
    def cost_metric(self) -> str | None:
        return self.cost.metric if self.cost else None

    @property
    def key(self) -> tuple[object, ...]:
        return self.after.key, self.cost_metric

    @property
    def tolerance(self) -> dict[str, float]:
        """A cost drifts with the machine. What makes less than half of an alarm's shift isn't its cause."""
        return {self.cost.metric: self.cost.least_shift / 2} if self.cost else {}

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
    outcomes, costs = [], []
    for key in dict.fromkeys(tuple(sorted(each.axes.items())) for each in night.judgement.regressions):
        own = [each for each in night.judgement.regressions if each.axes == dict(key)]
        dearer = [each for each in own if isinstance(each, Reading) and each.cost]
        signs = tuple(each.metric if isinstance(each, Reading) else None for each in own if each not in dearer)
        if key in known:
            outcomes += [Regression(known[key], tonight[key], signs)] if signs else []
            costs += [Regression(known[key], tonight[key], (each.metric,), each) for each in dearer]
    return outcomes + costs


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
        searched = next((each for each in regressions(baseline, night) if each.key == regression.key), None)
        for cause in (each for each in night.causes if each.night == night.id and each.axes == regression.after.axes):
            if searched and cause.cost == regression.cost_metric and explains(cause, searched, regression):
                since = judge_night([searched.after], [regression.after], rules)
                if since.status == "ok":
                    return cause
    return None


def covers(cause: Cause, searched: Regression, other: Regression) -> bool:
    if cause.verdict == "found":
        return searched is other or explains(cause, searched, other)
    # The same open question, asked of twenty configurations, would get twenty times the same answer.
    same_changes = changes_of(searched.before, searched.after) == changes_of(other.before, other.after)
    return same_changes and searched.cost_metric == other.cost_metric


def ends_of(regression: Regression) -> Iterator[tuple[Side, Side]]:
    """With the old code if it changed; then, should that end not run, with tonight's code on both sides."""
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
    if any(ends_of(regression)):
        summary = Note("no-time-to-search")
    else:
        summary = Note("nothing-to-put-back", suspects=_other_suspects(regression))
    axes, cost = regression.after.axes, regression.cost_metric
    return Cause(axes=axes, verdict="inconclusive", night=night, summary=summary, cost=cost)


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
