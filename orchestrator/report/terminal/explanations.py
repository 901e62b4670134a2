"""An explanation in the terminal: the line, what happens on it, and both sides' values."""

from collections.abc import Sequence

from orchestrator.records.explanations import Explanation
from orchestrator.records.notes import Note
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.text import explanations
from orchestrator.report.text.notes import words

_DIFF_STYLES = {"-": "red", "+": "green"}


def print_explanation(screen: Screen, found: Explanation | None, notes: Sequence[Note] = ()) -> None:
    if found is None:
        if notes:
            screen.heading("No cause found", f": {' '.join(map(words, notes))}")
        return
    screen.heading(explanations.title(found), f" {explanations.headline(found)}")
    if code := explanations.shown_code(found):
        screen.command(code)
    screen.say(words(found.summary))
    for sentence, diff in explanations.shown_changes(found):
        screen.say(sentence)
        for line in diff.splitlines():
            screen.line((line, _DIFF_STYLES.get(line[:1], "dim")), indent=4)
    for value in explanations.shown_values(found):
        screen.say(f"{value.name}:")
        width = max(map(screen.length, found.labels))
        for label, side in zip(found.labels, value.sides, strict=True):
            screen.line((label.ljust(width), "dim"), f"  {side}", indent=4)
    for remark in (*map(words, notes), *explanations.remarks(found)):
        screen.say(remark)
    for line in ((found.proof and found.proof.paste) or "").splitlines():
        screen.command(line)
    for intro, text in explanations.files(found):
        screen.say(intro)
        screen.command(text)
