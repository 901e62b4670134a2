"""Bisects a night's regressions within a time budget, unless an earlier answer still explains them."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.nightly.causes import (
    Regression,
    after_search,
    before_search,
    covers,
    earlier_answer,
    ends_of,
    regressions,
)
from orchestrator.analysis.nightly.changes import described
from orchestrator.analysis.nightly.regression import Rules
from orchestrator.errors import OrchError
from orchestrator.files import digest
from orchestrator.records.bisection import Bisection, Side
from orchestrator.records.matrix import Matrix
from orchestrator.records.nights import Baseline, Cause, Night
from orchestrator.records.notes import Note
from orchestrator.redaction import redact
from orchestrator.report.text.notes import words
from orchestrator.workflows.bisect.run import bisect_sides
from orchestrator.workflows.sweep.session import Session


class Search:
    def __init__(self, session: Session, matrix: Matrix, night: Night, budget: float) -> None:
        self._session, self._matrix, self._night = session, matrix, night
        self._deadline = time.monotonic() + budget

    def causes(self, baseline: Baseline, earlier: Sequence[Night], rules: Rules) -> tuple[Cause, ...]:
        """One search for each regressed configuration that no answer so far covers."""
        found = regressions(baseline, self._night)
        answers = [(cause, each) for each in found if (cause := earlier_answer(each, baseline, earlier, rules))]
        for regression in found:
            if not any(covers(cause, searched, regression) for cause, searched in answers):
                answers.append((self._search(regression), regression))
        return tuple(cause for cause, _ in answers)

    def _search(self, regression: Regression) -> Cause:
        cause = before_search(regression, self._night.id)
        for good, bad in ends_of(regression):
            if cause.verdict == "inconclusive" and (left := self._deadline - time.monotonic()) > 0:
                self._session.say(words(Note("searching-cause", matrix=self._matrix.name, axes=cause.axes)))
                try:
                    answer = self._bisect(regression, good, bad, left)
                    report = answer.report and os.path.relpath(answer.report, self._session.store.folder)
                    cause = replace(after_search(cause, answer, regression), report=report)
                except OrchError as error:
                    cause = replace(cause, summary=Note("search-could-not-run", error=redact(str(error))))
        return cause

    def _bisect(self, regression: Regression, good: Side, bad: Side, budget: float) -> Bisection:
        # Trials are shared only by nights on which nothing differs, so a search that ran out of time goes on.
        salt = digest([regression.before.night, described(regression.after)])
        metric = regression.signs[0]
        # If it took further seeds to see the regression, the search needs those seeds too.
        seeds = tuple(dict.fromkeys([*self._matrix.seeds, *(sample.seed for sample in regression.after.samples)]))
        matrix = replace(_with_a_free_interpreter(self._matrix) if good.packages else self._matrix, seeds=seeds)
        matrix = replace(matrix, tolerance={**matrix.tolerance, **regression.tolerance})
        return bisect_sides(self._session, matrix, good, bad, budget=budget, metric=metric, salt=salt)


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
