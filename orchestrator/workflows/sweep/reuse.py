"""Finds the stored result that a task may take instead of running."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.files import DamagedFile
from orchestrator.records.tasks import CellTask, StoredCell
from orchestrator.report.terminal.progress import say
from orchestrator.store import cells
from orchestrator.store.sweeps import Store, Sweep
from orchestrator.workflows.sweep.identity import work_of


class StoredResults:
    def __init__(self, store: Store, sweep: Sweep, *, retry_failures_before: float) -> None:
        self._store, self._sweep, self._retry_before = store, sweep, retry_failures_before

    def take(self, task: CellTask) -> StoredCell | None:
        folder = self._sweep.cell_folder(task.id)
        try:
            own = cells.load(folder)
        except DamagedFile as error:
            say(f"{str(error).partition('. ')[0]}. That cell runs again.")
            return None
        if own:
            return replace(own, task=task, reused=True) if self._still_holds(own, task) else None
        for source in self._same_work.get(work_of(task.id), ()):
            try:
                other = cells.load(source)
            except (DamagedFile, InputError):
                continue
            if other and self._still_holds(other, task):
                return replace(cells.adopt(other, folder, task), reused=True)
        return None

    @cached_property
    def _same_work(self) -> dict[str, list[Path]]:
        others = [] if self._sweep.manifest.fresh else [s for s in self._store.sweeps() if s.id != self._sweep.id]
        folders = defaultdict(list)
        for sweep in [self._sweep, *others]:
            for cell_id in sweep.cell_ids():
                folders[work_of(cell_id)].append(sweep.cell_folder(cell_id))
        return folders

    def _still_holds(self, stored: StoredCell, task: CellTask) -> bool:
        earlier, result = stored.task, stored.result
        if result.status == "done":
            return (
                task.timeout is None or (earlier and earlier.timeout) == task.timeout or result.seconds < task.timeout
            )
        if result.started < self._retry_before or earlier is None:
            return False
        if result.failure == "environment":
            # A build that failed may have met a passing fault of the network; the resolver's refusal stands.
            return task.environment.error is not None
        return (earlier.timeout, earlier.placement.resources.memory) == (task.timeout, task.placement.resources.memory)
