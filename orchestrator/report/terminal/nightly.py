"""Nights on a terminal, or in a scheduler's log."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from orchestrator.records.nights import Night
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.text import nightly as phrases

_STYLES = {"plain": "bold", "good": "bold green", "bad": "bold red", "open": "bold yellow"}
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
    gist = phrases.gist(night)
    screen.say(gist, lead=(f"{night.matrix} {night.status}: ", _STYLES[phrases.TONES[night.status]]), indent=0, hang=2)
    for line in phrases.shortened(phrases.details(night), _MOST_LINES):
        screen.say(line, hang=2)
    if night.baseline and night.configurations:
        changed = phrases.changes(night.changes, 30) or "nothing"
        screen.say(f"{changed}.", lead=(f"Changed since the baseline of {night.baseline}: ", "bold"), hang=2)
    for place, line in enumerate(phrases.causes(night)):
        screen.say(line, lead=("" if place else "Cause: ", "bold"), indent=4 if place else 2, hang=2)
    sections = {"Cost": phrases.costs(night), "Warning": list(map(str, night.judgement.warnings))}
    for title, lines in sections.items():
        for line in phrases.shortened(lines, _MOST_LINES):
            screen.say(line, lead=(f"{title}: ", "bold"), hang=2)
    reports = [("Report", night.report), *(("Search", cause.report) for cause in night.causes)]
    for title, report in reports:
        if report and (store / report).exists():
            screen.line((f"{title}: ", "bold"), str(store / report), indent=2)
    if night.status in ("regressed", "improved"):
        accept = (shlex.join(["orch", "accept", night.matrix]), "cyan")
        screen.line(("If this is as it should be: ", "bold"), accept, indent=2)
