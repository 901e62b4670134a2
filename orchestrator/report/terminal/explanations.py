"""An explanation in the terminal: the line, what happens on it, and both sides' values."""

from collections.abc import Sequence

from orchestrator.records.explanations import Explanation
from orchestrator.records.notes import Note
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.text import explanations
from orchestrator.report.text.notes import words


def print_explanation(screen: Screen, found: Explanation | None, notes: Sequence[Note] = ()) -> None:
    if found is None:
        if notes:
            screen.heading("Line", f": {' '.join(map(words, notes))}")
        return
    screen.heading("Line", f": {explanations.headline(found)}")
    if found.code:
        screen.command(found.code)
    screen.say(words(found.summary))
    for value in found.values:
        if value.sides[0] == value.sides[1]:
            screen.say(f"{value.name}: {value.sides[0]}, on both sides", hang=2)
            continue
        screen.say(f"{value.name}:")
        width = max(map(screen.length, found.labels))
        for label, side in zip(found.labels, value.sides, strict=True):
            screen.line((label.ljust(width), "dim"), f"  {side}", indent=4)
    for remark in (*map(words, notes), *explanations.remarks(found)):
        screen.say(remark)
    for line in ((found.proof and found.proof.paste) or "").splitlines():
        screen.command(line)
    if found.reproducer:
        screen.say(explanations.reproducer_intro(found))
        screen.command(found.reproducer)
