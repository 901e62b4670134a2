"""An answer in the terminal. Each command prints its own details after it."""

from collections.abc import Sequence

from orchestrator.report.answers.shape import Answer, Cause, Step
from orchestrator.report.terminal.screen import Screen

_STYLES = {"plain": "bold", "good": "bold green", "bad": "bold red", "open": "bold yellow"}
_DIFF_STYLES = {"-": "red", "+": "green"}


def print_answer(screen: Screen, answer: Answer) -> None:
    print_verdict(screen, answer)
    print_after_verdict(screen, answer)


def print_verdict(screen: Screen, answer: Answer) -> None:
    lead = f"{answer.subject} {answer.verdict}".lstrip()
    screen.say(answer.summary and f": {answer.summary}", lead=(lead, _STYLES[answer.tone]), style="bold", indent=0)


def print_after_verdict(screen: Screen, answer: Answer) -> None:
    for line in answer.figures:
        screen.say(line, indent=0, hang=2)
    for cause in answer.causes:
        _print_cause(screen, cause)
    if answer.certainty:
        screen.heading("How sure", f": {' '.join(answer.certainty)}")
    _print_steps(screen, "Next", answer.next)
    _print_steps(screen, "Also", answer.other_steps)
    if answer.remarks:
        screen.heading("More on the cause")
    for remark in answer.remarks:
        screen.say(remark, hang=2)


def _print_cause(screen: Screen, cause: Cause) -> None:
    screen.heading(cause.title, cause.place)
    if cause.code:
        screen.command(cause.code)
    for sentence, diff in cause.lines:
        screen.say(sentence)
        for line in diff.splitlines():
            screen.line((line, _DIFF_STYLES.get(line[:1], "dim")), indent=4)
    for value in cause.values:
        screen.say(f"{value.name}:")
        width = max(map(screen.length, cause.labels))
        for label, side in zip(cause.labels, value.sides, strict=True):
            screen.line((label.ljust(width), "dim"), f"  {side}", indent=4)


def _print_steps(screen: Screen, title: str, steps: Sequence[Step]) -> None:
    if steps:
        screen.heading(title)
    for step in steps:
        print_step(screen, step)


def print_step(screen: Screen, step: Step) -> None:
    screen.say(step.introduction)
    for line in (step.command or "").splitlines():
        screen.command(line)
