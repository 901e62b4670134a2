"""Takes what the cluster sends back to the store, MLflow and the progress display."""

import re
from collections.abc import Collection
from dataclasses import replace

from orchestrator.probe.launch import WRITTEN
from orchestrator.records.notes import Note
from orchestrator.records.tasks import CellResult, CellTask, StoredCell
from orchestrator.report.terminal.progress import CellProgress
from orchestrator.report.text.notes import worded
from orchestrator.store import cells
from orchestrator.store.leftovers import note_replays
from orchestrator.store.mlflow.tracker import Tracker
from orchestrator.store.sweeps import Sweep


class ScoutsFailed(Exception):
    """Cells that cover every axis value all failed in one way, so the rest would too."""


class ResultCollector:
    def __init__(
        self, sweep: Sweep, tracker: Tracker | None, progress: CellProgress, total: int, scouts: Collection[str]
    ) -> None:
        self._sweep, self._tracker, self._progress, self._total = sweep, tracker, progress, total
        self._scouts = set(scouts)
        self._begun: set[str] = set()
        self._endings: set[tuple[str | None, str]] = set()
        self.stored: dict[str, StoredCell] = {}
        if tracker is None:
            note_replays(sweep)

    def waiting(self, text: str) -> None:
        self._progress.waiting(text)

    def started(self, task: CellTask, node: str) -> None:
        cells.begin(self._sweep.cell_folder(task.id))
        self._begun.add(task.id)
        self._progress.started(task.id, task.cell.label)
        if self._tracker:
            self._tracker.started(self._sweep, task)

    def received(self, task: CellTask, name: str, data: bytes) -> None:
        folder = self._sweep.cell_folder(task.id)
        if task.id not in self._begun:
            cells.begin(folder)
            self._begun.add(task.id)
        cells.append(folder, name, data)

    def finished(self, task: CellTask, result: CellResult) -> None:
        folder = self._sweep.cell_folder(task.id)
        if task.id not in self._begun:
            cells.begin(folder)
        if (folder / WRITTEN).exists():
            result = replace(result, warnings=(*result.warnings, Note("written-apart")))
        stored = self.stored[task.id] = cells.finish(folder, task, worded(result))
        self._progress.finished(stored)
        if self._tracker:
            self._tracker.finished(self._sweep, stored)
        self._endings.add(ending(result))
        all_alike = len(self._endings) == 1 and result.failure is not None
        if self._scouts and all_alike and self._scouts <= self.stored.keys() and len(self.stored) < self._total:
            raise ScoutsFailed


def ending(result: CellResult) -> tuple[str | None, str]:
    """How a cell ended, less the numbers and paths that differ from cell to cell."""
    return result.failure, re.sub(r"/[^\s'\"]+|\d+", "", result.reason or "")
