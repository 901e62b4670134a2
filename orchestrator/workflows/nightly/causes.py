"""Bisects a night's regressions within a time budget, unless an earlier answer still explains them."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from orchestrator.analysis.nightly.regression import judge_night
from orchestrator.errors import OrchError
from orchestrator.files import digest
from orchestrator.records.bisection import Bisection, Culprit, Side
from orchestrator.records.matrix import Matrix
from orchestrator.records.nights import Baseline, Cause, Configuration, Night, Reading, Rules, label_of
from orchestrator.redaction import redact
from orchestrator.workflows.bisect.run import bisect_sides
from orchestrator.workflows.nightly.changes import changes_of, described
from orchestrator.workflows.sweep.session import Session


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


class Search:
    def __init__(self, session: Session, matrix: Matrix, night: Night, budget: float) -> None:
        self._session, self._matrix, self._night = session, matrix, night
        self._deadline = time.monotonic() + budget

    def causes(self, baseline: Baseline, earlier: Sequence[Night], rules: Rules) -> tuple[Cause, ...]:
        """One search for each regressed configuration that no answer so far covers."""
        found = regressions(baseline, self._night)
        answers = [(cause, each) for each in found if (cause := earlier_answer(each, baseline, earlier, rules))]
        for regression in found:
            if not any(self._covers(cause, searched, regression) for cause, searched in answers):
                answers.append((self._search(regression), regression))
        return tuple(cause for cause, _ in answers)

    def _covers(self, cause: Cause, searched: Regression, other: Regression) -> bool:
        if cause.verdict == "found":
            return searched is other or explains(cause, searched, other)
        # The same open question, asked of twenty configurations, would get twenty times the same answer.
        return changes_of(searched.before, searched.after) == changes_of(other.before, other.after)

    def _search(self, regression: Regression) -> Cause:
        cause = Cause(axes=regression.after.axes, verdict="inconclusive", night=self._night.id)
        ends = list(_ends(regression))
        if regression.costs_only:
            return replace(cause, summary="Time and memory aren't bisected, since they vary with the machine's load.")
        if not ends:
            return replace(cause, summary=f"No package or commit can be put back. {_other_suspects(regression)}")
        cause = replace(cause, summary="No time was left to search for the cause. Raise --budget.")
        for good, bad in ends:
            if cause.verdict == "inconclusive" and (left := self._deadline - time.monotonic()) > 0:
                where = f" in {label_of(cause.axes)}" if cause.axes else ""
                self._session.say(f"{self._matrix.name} regressed{where}. Searching for the cause.")
                try:
                    cause = self._as_cause(cause, self._bisect(regression, good, bad, left), regression)
                except OrchError as error:
                    cause = replace(cause, summary=redact(f"The search couldn't run: {error}"))
        return cause

    def _bisect(self, regression: Regression, good: Side, bad: Side, budget: float) -> Bisection:
        # Trials are shared only by nights on which nothing differs, so a search that ran out of time goes on.
        salt = digest([regression.before.night, described(regression.after)])
        metric = regression.signs[0]
        # If it took a second look to see the regression, the search needs those seeds too.
        seeds = tuple(dict.fromkeys([*self._matrix.seeds, *(sample.seed for sample in regression.after.samples)]))
        matrix = replace(_with_a_free_interpreter(self._matrix) if good.packages else self._matrix, seeds=seeds)
        return bisect_sides(self._session, matrix, good, bad, budget=budget, metric=metric, salt=salt)

    def _as_cause(self, cause: Cause, answer: Bisection, regression: Regression) -> Cause:
        summary = answer.summary
        if answer.verdict == "no-difference":
            summary = (
                f"Putting back the baseline's packages and commit made no difference. {_other_suspects(regression)}"
            )
        culprits = answer.culprits if answer.verdict == "found" else ()
        differences = [culprit.first_difference for culprit in culprits if culprit.first_difference]
        return replace(
            cause,
            verdict=answer.verdict,
            summary=summary,
            culprits=culprits,
            first_difference=next(iter(differences), None),
            sweep=answer.sweep,
            report=answer.report and os.path.relpath(answer.report, self._session.store.folder),
        )


def _with_a_free_interpreter(matrix: Matrix) -> Matrix:
    """A command that starts with `.venv/bin/python` would run tonight's packages in every trial."""
    folder, program = os.path.split(matrix.command[0])
    environment = Path(os.path.normpath(matrix.workdir / folder)).parent
    is_environment = any((environment / marker).exists() for marker in ("pyvenv.cfg", "conda-meta"))
    if os.path.basename(folder) == "bin" and is_environment:
        return replace(matrix, base=environment, command=(program, *matrix.command[1:]))
    if folder and program.startswith("python"):
        raise OrchError(f"{matrix.command[0]} is in no virtual or conda environment, so its packages can't be swapped.")
    return matrix


def _ends(regression: Regression) -> Iterator[tuple[Side, Side]]:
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


def _other_suspects(regression: Regression) -> str:
    names = [name for name in regression.after.facts | regression.before.facts if regression.changed(name)]
    tried = {"python", "commit", *(["code"] if regression.old_commit else [])}
    wording = {"code": "the code (no commit holds the baseline's)"}
    if others := [wording.get(name, name) for name in names if name not in tried]:
        return f"What else changed: {', '.join(others)}."
    return "Nothing else that orch records changed: look at data and variables from outside the matrix."
