"""Answers a search's requests for replays from what was recorded. Nothing is ever run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.analysis.explain.replaying import Reproducer
from orchestrator.analysis.recordings.requests import Wish, stand_in_for
from orchestrator.analysis.recordings.safe_calls import is_harmless
from orchestrator.errors import OrchError
from orchestrator.files import digest, write_atomically
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import CellTask, StoredCell
from orchestrator.store.sweeps import Sweep
from orchestrator.workflows.recordings.gathering import Gathered
from orchestrator.workflows.sweep.investigating import Investigation
from orchestrator.workflows.sweep.session import Session


class RecordedSession(Session):
    def __init__(self, gathered: Gathered, tracking_uri: str | None = None) -> None:
        super().__init__(tracking_uri=tracking_uri, explains=False)
        self.gathered = gathered
        self.traces: Mapping[str, Trace] = {}  # of the cells, cut to one length
        self.wishes: list[Wish] = []

    def __enter__(self) -> "RecordedSession":
        return self

    def say(self, text: str) -> None:
        """The searches announce replays, and there are none."""

    def execute(
        self, sweep: Sweep, tasks: Sequence[CellTask], *, track: bool = True, stop_early: bool = False
    ) -> list[StoredCell]:
        cells = {stored.id: stored for stored in self.gathered.cells}
        found = [stand_in_for(task, self.gathered.runs_like(cells[task.id])) for task in tasks]
        lacking = [Wish(cells[task.id], task.watch or {}) for task, run in zip(tasks, found, strict=True) if not run]
        if lacking:
            self.wishes += lacking
            raise OrchError("The recordings didn't watch that closely enough.")
        return list(filter(None, found))


class RecordedReplays(Investigation):
    def __init__(self, session: RecordedSession) -> None:
        super().__init__(session, Sweep(session.store.folder))
        self._traces = session.traces

    def trace(self, stored: StoredCell, rank: int = 0) -> Trace:
        return self._traces[stored.id] if rank == 0 and stored.id in self._traces else super().trace(stored, rank)

    def execute(self, cells: Sequence[StoredCell], tasks: Sequence[CellTask], why: str) -> list[StoredCell] | None:
        """A run that was killed later still shows what it watched."""
        try:
            return self._session.execute(self._sweep, tasks)
        except OrchError:
            self.problem = Note("not-recorded")
            return None

    def discard(self, replays: Sequence[StoredCell]) -> None:
        """They can't be made again."""

    def records(self, stored: StoredCell, name: str) -> Iterator[dict[str, Any]]:
        return (line for line in super().records(stored, name) if line["type"] != "excerpt" or is_harmless(line))

    def offer(self, cells: Sequence[StoredCell], reproducer: Reproducer) -> str | None:
        """Only an operator's comes here, since no recording keeps the arguments of a library's call."""
        self._session.store.create()
        folder = self._sweep.folder / "reproducers" / digest([reproducer.script, [stored.id for stored in cells]], 8)
        script = re.sub(r": src:\w+", "", reproducer.script)
        for name, data in {"repro.py": script.encode(errors="replace"), **reproducer.inputs}.items():
            write_atomically(folder / Path(name).name, data)
        return str(folder / "repro.py")
