"""The commands to run next."""

from collections.abc import Sequence

from orchestrator.records.findings import NextStep
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.text import rankings


def print_next_steps(screen: Screen, steps: Sequence[NextStep]) -> None:
    if steps:
        screen.heading("Next")
    for step in steps:
        screen.say(rankings.next_step(step))
        if step.command:
            screen.command(step.command)
