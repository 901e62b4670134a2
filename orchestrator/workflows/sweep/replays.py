"""Runs stored cells again with the probe watching closely, and reads what it saw."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.analysis.differences.tensors.pairs import TensorTrace, Window, read_tensor_trace
from orchestrator.errors import OrchError
from orchestrator.files import DamagedFile
from orchestrator.phrases import counted
from orchestrator.records.notes import Note, quotation
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import CellTask, StoredCell
from orchestrator.store.cells import LOG_FILE
from orchestrator.store.sweeps import Sweep
from orchestrator.store.traces import ranks, read_close_lines, read_trace
from orchestrator.workflows.sweep.session import Session

_LOG_END = 2 * 2**20  # bytes read from each end of a log
_SLOWER = 5  # than the run itself, at worst


def tensor_trace_of(stored: StoredCell, rank: int = 0) -> TensorTrace:
    path = stored.folder / (f"close.rank{rank}.jsonl" if rank else "close.jsonl")
    try:
        return read_tensor_trace(read_close_lines(path))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DamagedFile(f"{path} is damaged. Delete {path.parent} and run the sweep again.") from error


def log_of(stored: StoredCell) -> str:
    path = stored.folder / LOG_FILE
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        start = file.read(_LOG_END)
        file.seek(max(path.stat().st_size - _LOG_END, len(start)))
        return (start + file.read(_LOG_END)).decode(errors="replace")


def watching(task: CellTask, windows: Sequence[Window]) -> CellTask:
    """The task, stopped once the last window's step and any evaluation after it are over."""
    steps = windows[-1][1] + 1
    watch: dict[str, Any] = {"steps": [list(window) for window in windows]}
    timeout = task.timeout and task.timeout * _SLOWER
    return replace(task, steps=min(steps, task.steps or steps), watch=watch, timeout=timeout)


class Replays:
    """A replay that can't run is no reason to lose a verdict: `problem` then says why."""

    def __init__(self, session: Session, sweep: Sweep, homes: dict[Path, Sweep] | None = None) -> None:
        self.problem: Note | None = None
        self._session, self._sweep, self._homes = session, sweep, homes or {}
        self._made: dict[str, list[StoredCell]] = {}

    tensors, log = staticmethod(tensor_trace_of), staticmethod(log_of)

    def ranks(self, stored: StoredCell) -> list[int]:
        return ranks(stored.folder)

    def trace(self, stored: StoredCell, rank: int = 0) -> Trace:
        return read_trace(stored.folder, rank)

    def run(
        self, cells: Sequence[StoredCell], windows: Sequence[Window], why: str = "to see where they part"
    ) -> list[StoredCell] | None:
        tasks = [watching(stored.task, windows) for stored in cells if stored.task]
        replayed = self.execute(cells, tasks, why) if len(tasks) == len(cells) else None
        for stored, replay in zip(cells, replayed or (), strict=False):
            self._made.setdefault(stored.id, []).append(replay)
        return replayed

    def execute(self, cells: Sequence[StoredCell], tasks: Sequence[CellTask], why: str) -> list[StoredCell] | None:
        steps = max(task.steps or 0 for task in tasks)
        self._session.say(f"Replaying {counted(len(tasks), 'run')} for {counted(steps, 'step')}, {why}.")
        homes = [self._homes.get(stored.folder, self._sweep) for stored in cells]
        try:
            if all(home is homes[0] for home in homes):
                replayed = self._session.execute(homes[0], tasks, track=False)
            else:
                replayed = [self._session.execute(h, [t], track=False)[0] for h, t in zip(homes, tasks, strict=True)]
        except OrchError as error:
            self.problem = quotation(str(error))
            return None
        for stored, replay in zip(cells, replayed, strict=True):
            if replay.result.status != "done" and replay.result.failure != (stored.result.failure or ""):
                self.problem = Note("replay-failed", cell=stored.cell.label, reason=replay.result.reason)
                return None
        return replayed

    def look_at(self, stored: StoredCell, step: int, why: str) -> TensorTrace | None:
        """A close look at one step and the one before, from what is at hand if that will do."""
        for known in [*self._made.get(stored.id, ()), stored]:
            if (look := tensor_trace_of(known)).covers(step) and not look.partial:
                return look
        replayed = self.run([stored], [(max(step - 1, 0), step)], why)
        return tensor_trace_of(replayed[0]) if replayed else None
