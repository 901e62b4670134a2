"""Progress on stderr: one live line on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Callable
from types import TracebackType

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from orchestrator.records.tasks import StoredCell
from orchestrator.report.escaping import printable
from orchestrator.report.text.formatting import duration

_SHOWN_RUNNING = 6
_LINES_FOR_EVERY_CELL = 200  # a larger sweep logs its failures and every fiftieth of its way


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class CellProgress:
    def __init__(self, total: int, say_once: Callable[[str], None], *, quiet: bool = False) -> None:
        self._total, self._quiet = total, quiet
        self._finished = self._failed = 0
        self._cell_seconds = 0.0
        self._running: dict[str, tuple[str, float]] = {}
        self._most_at_once = 1
        self._waiting = "starting"
        self._say_once = say_once
        console = Console(stderr=True)
        on_terminal = console.is_terminal and not console.is_dumb_terminal
        self._live = (
            Live(
                get_renderable=self._draw, console=console, transient=True, redirect_stdout=False, refresh_per_second=2
            )
            if on_terminal
            else None
        )

    def __enter__(self) -> "CellProgress":
        if self._live:
            self._live.start(refresh=True)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._live:
            self._live.stop()

    def waiting(self, text: str) -> None:
        self._waiting = text
        if not self._live:
            self._say_once(text)

    def started(self, cell_id: str, label: str) -> None:
        self._running[cell_id] = (label, time.monotonic())
        self._most_at_once = max(self._most_at_once, len(self._running))
        self._waiting = ""

    def finished(self, stored: StoredCell) -> None:
        result = stored.result
        self._running.pop(stored.id, None)
        self._finished += 1
        self._failed += result.status == "failed"
        self._cell_seconds += result.seconds
        worth_a_line = self._total <= _LINES_FOR_EVERY_CELL or self._finished % (self._total // 50) == 0
        if not self._quiet and (result.status == "failed" or (worth_a_line and not self._live)):
            outcome = "done" if result.status == "done" else f"failed ({result.failure})"
            line = f"[{self._finished}/{self._total}] {stored.cell.label}: {outcome} in {duration(result.seconds)}"
            say(f"{line}{self._estimate()}")

    def _estimate(self) -> str:
        left = self._total - self._finished
        if not (self._finished and left):
            return ""
        typical = self._cell_seconds / self._finished
        spent = sum(min(typical, time.monotonic() - since) for _, since in list(self._running.values()))
        return f", about {duration((left * typical - spent) / min(left, self._most_at_once))} left"

    def _draw(self) -> Group:
        failed = f", {self._failed} failed" if self._failed else ""
        headline = Table.grid(padding=(0, 1))
        headline.add_row(
            ProgressBar(total=self._total, completed=self._finished, width=24),
            Text(f"{self._finished}/{self._total} cells{failed}{self._estimate()}"),
        )
        running = list(self._running.values())[:_SHOWN_RUNNING]
        lines = [f"{duration(time.monotonic() - since):>7}  {label}" for label, since in running]
        lines += [self._waiting] if self._waiting else []
        return Group(headline, *(Text(printable(line), "dim", no_wrap=True, overflow="ellipsis") for line in lines))
