"""What `orch doctor` prints."""

from collections import Counter
from collections.abc import Sequence

from orchestrator.records.checkups import Checkup
from orchestrator.report.terminal.screen import Screen, Span

_HEADER = ("node", "accelerator", "backend", "precision", "runtime", "environment", "torch", "error", "result")
_STYLES = {"ok": "green", "failed": "bold red", "skipped": "dim"}


def print_checkups(checkups: Sequence[Checkup]) -> None:
    """They must have been worded. Rows with the same problem share its number."""
    screen = Screen()
    numbers: dict[tuple[object, object], int] = {}
    rows: list[list[Span]] = []
    for one in checkups:
        mark = f" ({numbers.setdefault((one.problem, one.fix), len(numbers) + 1)})" if one.problem else ""
        environment = " ".join(f"{axis}={value}" for axis, value in one.axes.items())
        facts = [one.node or "(none)", one.accelerator, one.backend, one.precision, one.runtime, environment, one.torch]
        error = "" if one.error is None else f"{one.error:.0e}"
        rows.append([*(fact or "" for fact in facts), error, (one.status + mark, _STYLES[one.status])])
    screen.table(rows, header=_HEADER, optional=(7, 6))
    for (problem, fix), number in numbers.items():
        screen.line()
        screen.say(f"({number}) {problem}", hang=4)
        if fix:
            screen.say(str(fix), lead=("Fix: ", "bold"), indent=6)
    counts = Counter[str](one.status for one in checkups)
    screen.line()
    screen.line(", ".join(f"{counts[status]} {status}" for status in _STYLES if counts[status] or status == "ok") + ".")
