"""Replays for an explanation, and the files that they leave."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.analysis.explain.replaying import ReplayRequest, Reproducer
from orchestrator.records.notes import Note
from orchestrator.records.tasks import CellTask, StoredCell
from orchestrator.store.traces import read_lines
from orchestrator.workflows.sweep.replays import Replays, watching


class Investigation(Replays):
    def replay(self, requests: Sequence[ReplayRequest], why: str) -> list[StoredCell] | None:
        return self.execute([request.cell for request in requests], list(map(_task_for, requests)), why)

    def files(self, stored: StoredCell, pattern: str) -> list[str]:
        return sorted(path.relative_to(stored.folder).as_posix() for path in stored.folder.glob(pattern))

    def read(self, stored: StoredCell, name: str) -> bytes | None:
        path = stored.folder / name
        return path.read_bytes() if path.is_file() else None

    def records(self, stored: StoredCell, name: str) -> Iterator[dict[str, Any]]:
        return (record for _, record in read_lines(stored.folder / name))

    def offer(self, cells: Sequence[StoredCell], reproducer: Reproducer) -> str | None:
        self.problem = Note("reproducer-unconfirmed")
        return None


def _task_for(request: ReplayRequest) -> CellTask:
    assert request.cell.task
    task = watching(request.cell.task, request.windows)
    return replace(task, watch={**(task.watch or {}), **request.orders})
