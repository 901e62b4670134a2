"""A bisection's answer on a terminal."""

from orchestrator.records.bisection import Bisection, Change
from orchestrator.records.matrix import Folders
from orchestrator.report.answers.searches import bisection_answer
from orchestrator.report.terminal.answers import print_answer
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.text import bisection as phrases
from orchestrator.report.text import comparisons


def print_bisection(result: Bisection, folders: Folders) -> None:
    screen = Screen()
    print_answer(screen, bisection_answer(result, folders))
    for culprit in result.culprits:
        if first := culprit.first_difference:
            screen.heading(phrases.change_of(Change(name=culprit.name, good=culprit.last_good, bad=culprit.first_bad)))
            screen.say(f"First at {comparisons.place(first)} ({comparisons.kind(first)}). {comparisons.detail(first)}")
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
    screen.line()
    screen.line((f"{result.sweep}: {phrases.cost_of(result)}", "dim"))
    screen.line(f"Report: {result.report}")
