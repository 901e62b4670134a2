"""Finds the stored result that a task may take instead of running."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.files import DamagedFile
from orchestrator.records.tasks import CellResult, CellTask, Placement, StoredCell
from orchestrator.report.terminal.progress import say
from orchestrator.store import cells
from orchestrator.store.sweeps import Store, Sweep
from orchestrator.workflows.sweep.identity import work_of


def ran_there(result: CellResult, placement: Placement) -> bool:
    """Whether it ran on the machine that the task is for. In a cluster, any machine of that hardware will do."""
    hardware = ["os", "cpu", *([] if placement.backend == "cpu" else ["accelerator"])]
    for node in placement.nodes:
        is_alike = all(result.node_labels.get(name) == node.labels.get(name) for name in hardware)
        is_known = result.machine.id and node.machine.id
        is_same = result.machine.id == node.machine.id if is_known else is_alike
        if (is_alike and is_same) if node.local else (is_alike or is_same):
            return True
    return not (result.node and placement.nodes)


def ran_elsewhere(sweep: Sweep, tasks: Sequence[CellTask]) -> bool:
    """Going on with another machine's sweep would overwrite its cells."""
    for task in tasks:
        with suppress(DamagedFile):
            if (stored := cells.load(sweep.cell_folder(task.id))) and stored.result.node:
                return not ran_there(stored.result, task.placement)
    return False


class StoredResults:
    """`is_current` says whether all that a stored cell read is unchanged."""

    def __init__(
        self,
        store: Store,
        sweep: Sweep,
        is_current: Callable[[StoredCell, CellTask], bool],
        *,
        retry_failures_before: float,
    ) -> None:
        self._store, self._sweep, self._retry_before = store, sweep, retry_failures_before
        self._is_current = is_current

    def take(self, task: CellTask) -> StoredCell | None:
        folder = self._sweep.cell_folder(task.id)
        try:
            own = cells.load(folder)
        except DamagedFile as error:
            say(f"{str(error).partition('. ')[0]}. That cell runs again.")
            return None
        if own:
            # A cluster's nodes come and go while a sweep runs.
            is_here = ran_there(own.result, task.placement) or not any(node.local for node in task.placement.nodes)
            return replace(own, task=task, reused=True) if is_here and self._still_holds(own, task) else None
        for source in self._same_work.get(work_of(task.id), ()):
            try:
                other = cells.load(source)
            except (DamagedFile, InputError):
                continue
            if other and ran_there(other.result, task.placement) and self._still_holds(other, task):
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
        return self._would_end_alike(stored, task) and self._is_current(stored, task)

    def _would_end_alike(self, stored: StoredCell, task: CellTask) -> bool:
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
