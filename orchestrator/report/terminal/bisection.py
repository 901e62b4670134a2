"""A bisection's answer on a terminal."""

from orchestrator.records.bisection import Bisection, Change, Culprit
from orchestrator.report.terminal.explanations import print_explanation
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.text import bisection as phrases
from orchestrator.report.text import comparisons
from orchestrator.report.text.explanations import place

_STYLES = {"found": "bold red", "no-difference": "bold green", "inconclusive": "bold yellow"}


def print_bisection(result: Bisection) -> None:
    screen = Screen()
    screen.say(f": {result.summary}", lead=(result.verdict, _STYLES[result.verdict]), indent=0, hang=2)
    for text in filter(None, (result.evidence, phrases.proof_of(result))):
        screen.say(str(text))
    for found, notes in {_place(c): (c.explanation, c.explanation_notes) for c in reversed(result.culprits)}.values():
        print_explanation(screen, found, notes)
    for culprit in result.culprits:
        _print_culprit(screen, culprit, fixes=bool(result.mended))
    if result.suspects:
        screen.heading("Still suspect")
        rows = [
            [phrases.short_name(c.name), phrases.shown(c.name, c.good), phrases.shown(c.name, c.bad)]
            for c in result.suspects
        ]
        screen.table(rows, header=["", "good", "bad"])
    if result.warnings:
        screen.heading("Warnings")
        for warning in result.warnings:
            screen.say(str(warning), hang=2)
    if result.next_step:
        screen.heading("To go on")
        screen.command(result.next_step)
    screen.line()
    screen.line((f"{result.sweep}: {phrases.cost_of(result)}", "dim"))
    screen.line(f"Report: {result.report}")


def _place(culprit: Culprit) -> str | None:
    return place(culprit.explanation) if culprit.explanation else None


def _print_culprit(screen: Screen, culprit: Culprit, *, fixes: bool) -> None:
    screen.heading(phrases.change_of(Change(name=culprit.name, good=culprit.last_good, bad=culprit.first_bad)))
    if first := culprit.first_difference:
        screen.say(f"First at {comparisons.place(first)} ({comparisons.kind(first)}). {comparisons.detail(first)}")
    for fact in phrases.facts_of(culprit):
        screen.say(fact)
    if culprit.pin:
        screen.say(phrases.pin_title(culprit, fixes))
        screen.command(culprit.pin)
    if culprit.reproduce:
        screen.say("To reproduce it:")
        screen.command(phrases.reproduce_command(culprit))
