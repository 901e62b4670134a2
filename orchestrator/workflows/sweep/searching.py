"""Wires `design: auto` to a sweep: the search says which cells to run, a round at a time."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.analysis.design.budget import Wanted, is_worth_searching, screen_runs
from orchestrator.analysis.design.search import search
from orchestrator.analysis.verdict.confounders import with_confounders
from orchestrator.matrix.axes import settings_for
from orchestrator.matrix.cells import first_cells, search_seeds
from orchestrator.phrases import counted
from orchestrator.records.design import DesignLog
from orchestrator.records.matrix import Matrix
from orchestrator.records.runs import Table
from orchestrator.records.tasks import CellTask, StoredCell
from orchestrator.store.sweeps import Sweep
from orchestrator.workflows.sweep.identity import identify
from orchestrator.workflows.sweep.judging import comparable_table
from orchestrator.workflows.sweep.session import Session
from orchestrator.workflows.sweep.views import read_traces, rules_of, table_of


class SearchedSweep:
    """Nothing of the search is kept but its cells: run again, it asks for the same ones and finds them stored."""

    def __init__(self, session: Session, matrix: Matrix, *, fresh: bool) -> None:
        self._session, self._matrix, self._fresh = session, matrix, fresh
        cells = first_cells(matrix)
        self._plan = session.plan(matrix, cells, refresh=fresh)
        self._planned = {_key(task.cell.axes): (task, cell) for task, cell in zip(self._plan.tasks, cells, strict=True)}
        self._obstacles = {
            place: obstacle
            for place, task in enumerate(self._plan.tasks)
            if (obstacle := task.placement.skipped or task.environment.error)
        }
        self._grid = [task.cell.axes for place, task in enumerate(self._plan.tasks) if place not in self._obstacles]
        self._tasks: dict[str, CellTask] = {}
        self._ended: dict[str, StoredCell] = {}
        self._unrun = 0

    @property
    def is_worthwhile(self) -> bool:
        return is_worth_searching(self._grid, len(search_seeds(self._matrix)))

    def carry_out(self) -> tuple[Sweep, list[StoredCell], int]:
        """The sweep, the cells that ended, and how many were given up because the first ones all failed."""
        matrix, seeds = self._matrix, search_seeds(self._matrix)
        screened = screen_runs(self._grid, seeds)
        # One cell for each reason why some can't run, so that the report gives it.
        examples = {str(obstacle): self._plan.tasks[place] for place, obstacle in reversed(self._obstacles.items())}
        tasks = [*(self._task(*each) for each in screened), *examples.values()]
        self._sweep = self._session.open_sweep(matrix, fresh=self._fresh, tasks=tasks, grows=True)
        self._tasks = {task.id: task for task in tasks}
        grid_runs = len(self._grid) * len(seeds) * matrix.repeats
        self._session.say(f"{self._sweep.id}: screening {counted(len(screened), 'cell')} of the grid's {grid_runs:,}")
        self._list(search(self, self._grid, seeds, screened, rules_of(matrix)))
        return self._sweep, [self._ended[name] for name in self._tasks if name in self._ended], self._unrun

    def run(self, log: DesignLog, wanted: Wanted) -> Table | None:
        repeats = range(self._matrix.repeats if log.confirmations else 1)
        self._tasks |= {task.id: task for each in wanted for repeat in repeats for task in [self._task(*each, repeat)]}
        if not self._tasks.keys() <= {entry.id for entry in self._sweep.manifest.entries}:
            self._list(log)
        tasks = [task for task in self._tasks.values() if task.id not in self._ended]
        if log.confirmations:
            self._session.say(f"Comparing on fresh seeds: {counted(len(tasks), 'cell')}")
        results = self._session.execute(self._sweep, tasks, stop_early=not self._ended)
        self._ended |= {stored.id: stored for stored in results}
        self._unrun = len(tasks) - len(results)
        if self._unrun:
            return None
        cells = list(self._ended.values())
        traces = read_traces(cells)
        table = with_confounders(table_of(cells, traces), cells, traces, self._plan.drifting)
        return comparable_table(table, cells, traces, self._matrix.metric)

    def _list(self, log: DesignLog) -> None:
        tasks: Sequence[CellTask] = list(self._tasks.values())
        log = replace(log, unrunnable=tuple(self._obstacles))
        self._sweep.list_cells(self._matrix, tasks, self._plan.drifting, self._plan.warnings, log)

    def _task(self, axes: dict[str, str], seed: int, repeat: int = 0) -> CellTask:
        task, cell = self._planned[_key(axes)]
        settings = settings_for(self._matrix, replace(cell, seed=seed, repeat=repeat))
        return identify(replace(task, cell=replace(task.cell, seed=seed, repeat=repeat), settings=settings))


def _key(axes: dict[str, str]) -> frozenset[tuple[str, str]]:
    return frozenset(axes.items())
