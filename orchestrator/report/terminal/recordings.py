"""Where recordings were made, and how those places differ."""

from collections.abc import Sequence

from orchestrator.records.environments import SideValues
from orchestrator.records.recordings import RecordingSummary
from orchestrator.records.views import AboutRecordings
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.text.notes import words
from orchestrator.report.text.recordings import describe, suspect_row

_MOST_SUSPECTS = 10


def print_recordings(screen: Screen, recordings: Sequence[RecordingSummary], suspects: Sequence[SideValues]) -> None:
    if recordings:
        screen.heading("Recordings")
    for recording in recordings:
        screen.say(f": {describe(recording)}", lead=(recording.label, "bold"), hang=2)
    if suspects:
        labels = list(dict.fromkeys(recording.label for recording in recordings))
        screen.heading("The environments differ", ", with the likeliest to touch numbers first")
        screen.table([suspect_row(each) for each in suspects[:_MOST_SUSPECTS]], header=["", *labels[:2]])
    if suspects[_MOST_SUSPECTS:]:
        screen.say(f"And {len(suspects) - _MOST_SUSPECTS} more: --json lists them all.", style="dim")


def print_about(screen: Screen, about: AboutRecordings) -> None:
    """What follows an answer on two recordings."""
    print_recordings(screen, about.recordings, about.suspects)
    if about.warnings:
        screen.heading("Warnings")
    for warning in about.warnings:
        screen.say(f"- {words(warning)}", hang=2)
