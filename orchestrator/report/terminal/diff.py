"""Prints the suspects among environment descriptions."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from orchestrator.phrases import YOUR_SCRIPT
from orchestrator.records.environments import NOT_INSTALLED, EnvironmentDiff, NextSweep, SideValues
from orchestrator.records.findings import NextStep
from orchestrator.records.notes import Note
from orchestrator.report.answers.shape import step_of
from orchestrator.report.terminal.answers import print_step
from orchestrator.report.terminal.screen import Screen

_WIDEST_COLUMN = 30
_MOST_NAMED = 12  # in a sentence; --json has them all


def print_diff(found: EnvironmentDiff, good: Sequence[Path], bad: Sequence[Path], command: Sequence[str] = ()) -> None:
    screen = Screen()
    screen.say(_summary(found), indent=0, style="bold")
    one_sided = [one for one in found.suspects if _is_one_sided(one)]
    for title, wanted in (("Likely to touch numerics", True), ("Other suspects", False)):
        if rows := [_row(one) for one in found.suspects if one.numerics is wanted and one not in one_sided]:
            screen.heading(title)
            _print_table(rows, screen)
    for title, contrasts in (
        ("Only on the bad side: ", [one for one in one_sided if one.bad != (NOT_INSTALLED,)]),
        ("Only on the good side: ", [one for one in one_sided if one.bad == (NOT_INSTALLED,)]),
        ("Cleared, since a good side has the same: ", [one for one in found.cleared if one.bad != (NOT_INSTALLED,)]),
    ):
        if contrasts:
            screen.heading(title, _some([_with_value(one) for one in contrasts]))
    if found.unknown:
        screen.heading("Not stated exactly on both sides, so not cleared: ", _some([one.name for one in found.unknown]))
    for title, sentences in (("Hints, not findings", found.hints), ("Warnings", found.notes)):
        if sentences:
            screen.heading(title)
        for sentence in sentences:
            screen.say(str(sentence))
    if found.next_sweep:
        _print_sweep(found.next_sweep, screen)
        if "accelerator" not in found.next_sweep.axes:
            words = ["orch", "bisect", "--good", str(good[0]), "--bad", str(bad[0]), "--"]
            _offer(screen, "or-bisect-all", [*words, *(command or ("python", YOUR_SCRIPT))])


def _summary(found: EnvironmentDiff) -> str:
    if not found.suspects and found.unknown:
        return "No suspects among what both sides state. For the rest, compare `pip list` or `conda list` of each side."
    if not found.suspects:
        return "No suspects: a good side shares all that the bad side's files state. Look at the code, data and seeds."
    first = ", ".join(one.name for one in found.suspects[:3])
    count = f"{len(found.suspects)} suspect{'s' if len(found.suspects) > 1 else ''}"
    return f"{count}, {len(found.cleared)} cleared. Look first at {first}. Nothing has been run, so none is proven."


def _is_one_sided(contrast: SideValues) -> bool:
    return (NOT_INSTALLED,) in (contrast.good, contrast.bad)


def _row(contrast: SideValues) -> list[str]:
    return [contrast.name, " | ".join(contrast.bad), " | ".join(contrast.good) or "not stated"]


def _print_table(rows: Sequence[Sequence[str]], screen: Screen) -> None:
    """A long value pushes on its own line's last column, so that each suspect stays one line."""
    rows = [("", "bad", "good"), *rows]
    widths = [
        max(length for row in rows if (length := screen.length(row[column])) <= _WIDEST_COLUMN) for column in (0, 1)
    ]
    for place, (name, bad, good) in enumerate(rows):
        screen.line((f"{name:{widths[0]}}  {bad:{widths[1]}}  {good}", "" if place else "dim"), indent=2)


def _with_value(contrast: SideValues) -> str:
    return f"{contrast.name} {' | '.join(contrast.good if contrast.bad == (NOT_INSTALLED,) else contrast.bad)}"


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest} more (--json lists them)." if rest > 0 else ".")


def _print_sweep(sweep: NextSweep, screen: Screen) -> None:
    screen.heading("To test them")
    axes = "; ".join(f"{axis} {', '.join(values)}" for axis, values in sweep.axes.items() if len(values) > 1)
    screen.say(f"{sweep.path} has {sweep.configurations} configurations: {axes}.")
    if sweep.untested:
        screen.say(f"It has no axis for {_some(sweep.untested)}")
    _offer(screen, "run-that-matrix" if sweep.has_command else "complete-that-matrix", ["orch", "run", str(sweep.path)])


def _offer(screen: Screen, code: str, words: Sequence[str]) -> None:
    print_step(screen, step_of(NextStep(reason=Note(code), command=shlex.join(words)), str(Path.cwd())))
