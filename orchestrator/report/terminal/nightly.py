"""Nights on a terminal, or in a scheduler's log."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.records.nights import Night
from orchestrator.report.answers.searches import night_answer
from orchestrator.report.terminal.answers import print_answer
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.text import nightly as phrases

_MOST_LINES = 12


def print_nights(nights: Sequence[Night], store: Path, dashboard: Path | None) -> None:
    screen = Screen()
    for place, night in enumerate(nights):
        if place:
            screen.line()
        _print_night(screen, night, store)
    if dashboard:
        screen.line()
        screen.line(("History: ", "bold"), str(dashboard))


def _print_night(screen: Screen, night: Night, store: Path) -> None:
    answer = night_answer(night)
    is_quiet = night.status in ("ok", "baseline")
    print_answer(screen, replace(answer, next=(), certainty=()) if is_quiet else answer)
    if not is_quiet:
        screen.line()
    if night.baseline and night.configurations:
        changed = phrases.changes(night.changes, 30) or "nothing"
        screen.say(f"{changed}.", lead=(f"Changed since the baseline of {night.baseline}: ", "bold"), hang=2)
    sections = {"Cost": phrases.costs(night), "Warning": list(map(str, night.judgement.warnings))}
    for title, lines in sections.items():
        for line in phrases.shortened(lines, _MOST_LINES):
            screen.say(line, lead=(f"{title}: ", "bold"), hang=2)
    reports = [("Report", night.report), *(("Search", cause.report) for cause in night.causes)]
    for title, report in reports:
        if report and (store / report).exists():
            screen.line((f"{title}: ", "bold"), str(store / report), indent=2)
