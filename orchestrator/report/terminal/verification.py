"""`orch verify` on a terminal."""

import sys
from dataclasses import replace

from orchestrator.records.verification import Equivalence, Verification
from orchestrator.report.terminal.explanations import print_explanation
from orchestrator.report.terminal.progress import say
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.text import comparisons
from orchestrator.report.text.notes import words

_STYLES = {"same": "bold green", "different": "bold red", "inconclusive": "bold yellow"}


def print_verification(verification: Verification, screen: Screen | None = None) -> None:
    print_verdict(verification, screen)
    print_rest(verification, screen)


def say_verdict(verification: Verification) -> None:
    say(f"{verification.verdict}: {words(verification.summary)}")


def print_verdict(verification: Verification, screen: Screen | None = None) -> None:
    """All that is known before the search for the cause."""
    screen = screen or Screen()
    if len(verification.pairs) == 1:
        print_pair(verification, screen)
    else:
        _print_verdict(verification, screen)
        for pair in verification.pairs:
            screen.heading(f"{pair.labels[1]} against {pair.labels[0]}")
            print_pair(pair, screen)
    sys.stdout.flush()


def print_rest(verification: Verification, screen: Screen | None = None) -> None:
    screen = screen or Screen()
    for pair in verification.pairs:
        modules = [words(note) for note in pair.notes if note.code == "compiled-module"]
        if len(verification.pairs) > 1 and (modules or pair.explanation or pair.explanation_notes):
            screen.heading(f"The cause with {pair.labels[1]}")
        for note in modules:
            screen.say(note, hang=2)
        print_explanation(
            screen, pair.explanation and replace(pair.explanation, stepped_over=()), pair.explanation_notes
        )
    for warning in verification.warnings:
        screen.say(words(warning), lead=("Warning: ", "bold"), indent=0, hang=2)
    if verification.verdict != "same" and verification.next_steps:
        screen.heading("Next")
        for step in verification.next_steps:
            screen.say(words(step.reason))
            screen.command(step.command or "")
    if verification.report:
        screen.line()
        screen.line(("Report: ", "bold"), verification.report)


def print_pair(pair: Equivalence, screen: Screen) -> None:
    _print_verdict(pair, screen)
    if difference := pair.first_difference:
        screen.say(f": {comparisons.place(difference)}", lead=("First difference", "bold"), indent=0, hang=2)
        screen.say(comparisons.detail(difference))
        if table := comparisons.tensor_table(difference, pair.labels):
            screen.table(table[1:], header=table[0], right=range(3, len(table[0])), optional=[6, 2, 5])
    remarks = (*(difference.notes if difference else ()), *pair.notes)
    for note in dict.fromkeys(map(words, remarks)):
        screen.say(note, hang=2)
    if pair.stepped_over:
        screen.say(f"Stepped over: {' '.join(map(words, pair.stepped_over))}", hang=2)
    for path in pair.logs:
        screen.line(("Log: ", "bold"), path)


def _print_verdict(pair: Equivalence, screen: Screen) -> None:
    screen.say(f": {words(pair.summary)}", lead=(pair.verdict, _STYLES[pair.verdict]), style="bold", indent=0)
