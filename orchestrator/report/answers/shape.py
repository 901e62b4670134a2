"""An answer: the verdict, the cause, how sure it is, and what to do next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.phrases import YOUR_SCRIPT, counted, listed
from orchestrator.records.explanations import ShownValue
from orchestrator.records.findings import NextStep
from orchestrator.records.notes import Note
from orchestrator.redaction import MASK
from orchestrator.report.text import rankings
from orchestrator.report.text.formatting import sentence
from orchestrator.report.text.notes import words

_TONES = {
    "bad": ("diverged", "different", "failed", "found", "regressed"),
    "good": ("within-noise", "identical", "same", "passed", "no-difference", "ok", "improved"),
    "open": ("inconclusive", "broken"),
}
_ON_ANOTHER_MACHINE = ("record-closer", "record-more-seeds")
_ENDS_A_SERIES = "then-with-new-recordings"
_BLANKS = {
    YOUR_SCRIPT: f"Put your script in place of {YOUR_SCRIPT}, and adapt the flags after it",
    MASK: f"Put your secret back in place of {MASK}",
}


@dataclass(frozen=True)
class Step:
    reason: str
    command: str | None = None  # or another text to copy, such as a pin
    folder: str | None = None  # None for what is no command, or where the reason names the place

    @property
    def introduction(self) -> str:
        return f"{self.reason.removesuffix(':')} (run in {self.folder}):" if self.folder else self.reason


@dataclass(frozen=True, kw_only=True)
class Cause:
    title: str
    place: str = ""  # follows the title with no space of its own
    code: str = ""
    lines: tuple[tuple[str, str], ...] = ()  # each a sentence, and its diff or ""
    labels: tuple[str, ...] = ()
    values: tuple[ShownValue, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Answer:
    verdict: str
    summary: str
    subject: str = ""  # stands before the verdict
    figures: tuple[str, ...] = ()  # the numbers that the summary speaks of
    causes: tuple[Cause, ...] = ()
    certainty: tuple[str, ...] = ()
    next: tuple[Step, ...] = ()  # one thing, which may take a command on each of several machines
    other_steps: tuple[Step, ...] = ()
    remarks: tuple[str, ...] = ()  # details of the cause

    @property
    def tone(self) -> str:
        return tone_of(self.verdict)

    def offering(self, steps: Sequence[NextStep], folder: str | None) -> "Answer":
        """The first thing that an answer is offered is the one to do next."""
        series = next((at + 1 for at, step in enumerate(steps) if step.reason.code == _ENDS_A_SERIES), 1)
        count = 0 if self.next else series
        shown = tuple(step_of(step, folder) for step in steps)
        return replace(self, next=self.next + shown[:count], other_steps=shown[count:] + self.other_steps)

    def or_else(self, advice: str, command: str | None = None, folder: str | None = None) -> "Answer":
        """`advice` is a note's code."""
        return self if self.next else self.offering([NextStep(reason=Note(advice), command=command)], folder)

    def mentioning(self, where: str = "below", **counts: int) -> "Answer":
        """Details that limit the answer must not go unnoticed beneath it."""
        found = [counted(count, noun.replace("_", " ")) for noun, count in counts.items() if count]
        return replace(self, certainty=(*self.certainty, f"See {listed(found)} {where}.")) if found else self


def tone_of(verdict: str) -> str:
    return next((tone for tone, verdicts in _TONES.items() if verdict in verdicts), "plain")


def sentences(*notes: Note | str | None) -> tuple[str, ...]:
    said = (note if isinstance(note, str) else words(note) for note in notes if note is not None)
    return tuple(dict.fromkeys(sentence(text) for text in said if text))


def step_of(step: NextStep, folder: str | None) -> Step:
    reason = rankings.next_step(step)
    if not step.command:
        return Step(reason)
    for blank, advice in _BLANKS.items():
        if blank in step.command and blank not in reason:
            reason = f"{reason.removesuffix(':')}. {advice}:"
    is_elsewhere = step.reason.code in _ON_ANOTHER_MACHINE
    return Step(reason, step.command, None if is_elsewhere else folder or "the folder where orch first ran")
