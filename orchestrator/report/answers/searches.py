"""The answers of `orch bisect`, and of a night, which bisects what regressed."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.records.bisection import Bisection, Culprit
from orchestrator.records.findings import NextStep
from orchestrator.records.matrix import Folders
from orchestrator.records.nights import Night
from orchestrator.records.notes import Note
from orchestrator.report.answers.causes import as_lines, with_cause, with_text_to_copy
from orchestrator.report.answers.shape import Answer, Cause, sentences
from orchestrator.report.text import bisection, nightly
from orchestrator.report.text.notes import words

_SHORT_OF_TIME = ("out-of-time", "no-time-to-search")
_LONG_BUDGET = 8 * 3600
_MOST_LINES = 12


def bisection_answer(result: Bisection, folders: Folders) -> Answer:
    answer = Answer(
        verdict=result.verdict,
        summary=words(result.summary),
        figures=sentences(result.evidence),
        certainty=sentences(bisection.proof_of(result)),
    )
    if result.next_step:
        answer = answer.offering([NextStep(reason=Note("search-on"), command=result.next_step)], folders.commands)
    for culprit in result.culprits:
        answer = with_cause(answer, culprit.explanation, culprit.explanation_notes, culprit.first_difference, folders)
        answer = replace(answer, certainty=sentences(*answer.certainty, *bisection.facts_of(culprit)))
    for culprit in result.culprits:
        if culprit.pin:
            answer = with_text_to_copy(answer, bisection.pin_title(culprit, bool(result.mended)), culprit.pin)
    answer = answer.offering(_reproductions(result.culprits), folders.commands)
    advice = "deal-with-the-verdict" if result.verdict == "inconclusive" else f"after-bisect-{result.verdict}"
    return answer.mentioning(warning=len(result.warnings)).or_else(advice)


def night_answer(night: Night, *, is_baseline: bool = False) -> Answer:
    folders = Folders(night.invoked_in, None)
    searched = nightly.causes(night, with_line=False)
    answer = Answer(
        verdict=night.status,
        subject=night.matrix,
        summary=nightly.gist(night),
        figures=tuple(nightly.shortened(nightly.details(night), _MOST_LINES)),
        causes=tuple(Cause(title="Cause", place=f": {first}", lines=as_lines(*searched[1:])) for first in searched[:1]),
    )
    for culprit in night.culprits:
        answer = with_cause(answer, culprit.explanation, culprit.explanation_notes, None, folders)
    answer = answer.mentioning(warning=len(night.judgement.warnings))
    return answer.offering(_steps_after(night, is_baseline), folders.commands)


def _reproductions(culprits: Sequence[Culprit]) -> list[NextStep]:
    commands = (bisection.reproduce_command(culprit) for culprit in culprits if culprit.reproduce)
    return [NextStep(reason=Note("night-reproduce"), command=command) for command in commands]


def _steps_after(night: Night, is_baseline: bool) -> list[NextStep]:
    def step(code: str, *command: str) -> NextStep:
        return NextStep(reason=Note(code), command=shlex.join(["orch", *command]))

    again = ("nightly", *(night.arguments or [night.source]))
    if night.status not in ("regressed", "improved") or is_baseline:
        return [step("night-once-mended" if night.status == "broken" else "night-now", *again)]
    steps = _reproductions(night.culprits)
    if any(cause.summary.code in _SHORT_OF_TIME for cause in night.causes):
        steps.append(step("night-search-longer", *again, "--budget", str(_LONG_BUDGET)))
    elif night.status == "regressed":
        steps.append(step("night-once-mended", *again))
    return [*steps, step("night-accept", "accept", night.matrix)]
