"""`orch verify` on a terminal."""

import sys
from dataclasses import replace

from orchestrator.records.matrix import Folders
from orchestrator.records.verification import Equivalence, Verification
from orchestrator.records.views import AboutRecordings
from orchestrator.report.answers.pairs import equivalence_answer, verification_answer
from orchestrator.report.terminal import answers
from orchestrator.report.terminal.progress import say
from orchestrator.report.terminal.recordings import print_about
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.text import comparisons
from orchestrator.report.text.notes import words


def say_verdict(verification: Verification) -> None:
    say(f"{verification.verdict}: {words(verification.summary)}")


def print_verdict(verification: Verification) -> None:
    """It is known before the search for the cause begins."""
    answers.print_verdict(Screen(), verification_answer(verification, Folders()))
    sys.stdout.flush()


def print_rest(verification: Verification, folders: Folders, about: AboutRecordings | None = None) -> None:
    screen = Screen()
    answered = replace(verification, next_steps=about.next_steps, warnings=about.warnings) if about else verification
    answers.print_after_verdict(screen, verification_answer(answered, folders))
    _print_details(verification, screen)
    for pair in verification.pairs if verification.pairs[1:] else ():
        screen.heading(f"{pair.labels[1]} against {pair.labels[0]}")
        if pair.labels == verification.labels and pair.verdict != "same":
            screen.line(f"{pair.verdict}, as above.")
        else:
            print_pair(pair, screen, folders)
    if verification.warnings:
        screen.line()
    for warning in verification.warnings:
        screen.say(words(warning), lead=("Warning: ", "bold"), indent=0, hang=2)
    if about:
        print_about(screen, about)
    if verification.report:
        screen.line()
        screen.line(("Report: ", "bold"), verification.report)


def print_pair(pair: Equivalence, screen: Screen, folders: Folders | None = None) -> None:
    answers.print_answer(screen, equivalence_answer(pair, folders or Folders()))
    _print_details(pair, screen)


def _print_details(pair: Equivalence, screen: Screen) -> None:
    if difference := pair.first_difference:
        table = comparisons.tensor_table(difference, pair.labels)
        if pair.explanation:  # or the answer has given it as the cause
            screen.heading("First difference", f": {comparisons.place(difference)}")
            screen.say(comparisons.detail(difference))
        elif table:
            screen.heading("The tensors that first differ")
        if table:
            screen.table(table[1:], header=table[0], right=range(3, len(table[0])), optional=[6, 2, 5])
    for path in pair.logs:
        screen.line()
        screen.line(("Log: ", "bold"), path)
