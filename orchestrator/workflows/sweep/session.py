"""The store, the cluster and MLflow for the length of one command. Each starts only when it is needed."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

from filelock import Timeout

from orchestrator.errors import InputError
from orchestrator.execution.ray.cluster import Cluster
from orchestrator.execution.scheduling.placement import place
from orchestrator.execution.workdir.snapshots import take_snapshot
from orchestrator.matrix.axes import settings_for
from orchestrator.matrix.cells import expand
from orchestrator.records.cells import Cell, CellSettings
from orchestrator.records.explanations import EXPLAIN_BUDGET
from orchestrator.records.matrix import Matrix
from orchestrator.records.notes import Sentence
from orchestrator.records.tasks import CellResult, CellTask, Node, Placement, Snapshot, StoredCell
from orchestrator.redaction import command_secrets, private_values, secret_values
from orchestrator.report.terminal.progress import CellProgress, say
from orchestrator.report.text.notes import words
from orchestrator.store import cells as cell_files
from orchestrator.store.code import keep_code, stored_code
from orchestrator.store.mlflow.tracker import Tracker
from orchestrator.store.sweeps import Entry, Store, Sweep
from orchestrator.workflows.sweep.collecting import ResultCollector, ScoutsFailed
from orchestrator.workflows.sweep.freshness import Freshness
from orchestrator.workflows.sweep.identity import identify, sweep_key, with_secrets, work_of
from orchestrator.workflows.sweep.planning import Plan, make_plan, scouts_first
from orchestrator.workflows.sweep.reuse import StoredResults, ran_elsewhere

if TYPE_CHECKING:
    from orchestrator.execution.slurm.cluster import SlurmCluster


class Session:
    def __init__(
        self,
        address: str | None = None,
        jobs: int | None = None,
        tracking_uri: str | None = None,
        wait: float = 0,
        *,
        retry_failed: bool = False,
        slurm: bool = False,
        explains: bool = True,
        explain_budget: float = EXPLAIN_BUDGET,
    ) -> None:
        if slurm and address:
            raise InputError("Give --slurm, which makes a cluster of Slurm jobs, or --address, not both.")
        if not explain_budget > 0:
            raise InputError("Give --explain-budget a number of seconds above 0, such as --explain-budget 1800.")
        self.store = Store()
        self.tracker = Tracker(self.store, tracking_uri)
        self._slurm = _slurm_cluster(self.store.folder / "slurm", self._say_once, jobs) if slurm else None
        self.cluster: Cluster = self._slurm or Cluster(address, jobs=jobs, wait=wait)
        self.leave_out = [self.store.folder]  # orch's own files, which are no part of any workdir
        if database := self.tracker.database:
            self.leave_out += [Path(f"{database}{ending}") for ending in ("", "-wal", "-shm", "-journal", ".lock")]
        self.leave_out += [self.tracker.folder] if self.tracker.folder else []
        self.jobs, self.explains = jobs, explains
        self.explain_budget = explain_budget  # seconds for each search for a cause
        self._wait = wait
        self._cluster_flags = ("--slurm",) if slurm else ("--address", address) if address else ()
        self._retry_before = time.time() if retry_failed else 0.0
        self._snapshots: dict[str, Snapshot] = {}
        self._placed: dict[str, dict[str, CellSettings]] = {}  # by matrix and label, for Slurm
        self._locked: set[str] = set()
        self._said: set[str] = set()
        self._freshness = Freshness(self.cluster)
        self._opened: set[Path] = set()  # the sweeps whose results this command gives as today's
        self._own_runs: set[tuple[str, float]] = set()  # the work and the start of each cell that it ran
        self._doubts: dict[str, str] = {}  # why a task's newest stored result was passed over
        self._locks = ExitStack()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        with self._locks, ExitStack() as closing:
            closing.callback(self.tracker.close)
            if error is None:
                closing.callback(self.flush)
            self.cluster.close()

    def as_invoked(self, matrix: Matrix) -> Matrix:
        return replace(matrix, cluster_flags=self._cluster_flags)

    def say(self, text: str) -> None:
        say(text)

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            say(text)

    def slots(self, placement: Placement) -> int:
        """How many cells of that kind can run at once."""
        cpus, gpus = placement.resources.cpus or 1, placement.resources.gpus
        room = sum(
            max(1, int(min(node.cpus / cpus, node.gpus / gpus if gpus else math.inf))) for node in placement.nodes
        )
        return min(room, self.jobs or room)

    def warm_up(self) -> None:
        """Starts Ray and MLflow beside whatever comes next."""
        self.tracker.start()
        self.cluster.start()

    def snapshot(self, matrix: Matrix, revision: str | None = None) -> Snapshot:
        """Taken once, so that an edit during a sweep reaches none of its cells."""
        key = repr((matrix.snapshot_request, revision))
        if key not in self._snapshots:
            self._snapshots[key] = take_snapshot(matrix.snapshot_request, revision=revision, leave_out=self.leave_out)
        return self._snapshots[key]

    def is_new(self, matrix: Matrix, kind: str) -> bool:
        """Whether this code has no sweep of this matrix yet, so that cells will most likely run."""
        return not self.store.generations(matrix.name, sweep_key(matrix, self.snapshot(matrix).digest, kind, ""))

    def open_sweep(
        self,
        matrix: Matrix,
        *,
        kind: str = "run",
        fresh: bool = False,
        salt: str = "",
        tasks: Sequence[CellTask] | None = None,
        grows: bool = False,
    ) -> Sweep:
        """One that `grows` starts with these tasks and adds more as it goes."""
        key = sweep_key(matrix, self.snapshot(matrix).digest, kind, salt)
        cell_ids = None if tasks is None else {task.id for task in tasks}

        def is_foreign(known: Sweep) -> bool:
            listed = {entry.id for entry in known.manifest.entries}
            starts_otherwise = grows and listed and not (known.manifest.search and listed >= (cell_ids or set()))
            return bool(starts_otherwise) or ran_elsewhere(known, tasks or ()) or self._is_outdated(known, matrix)

        sweep = self.store.open(
            matrix, key=key, kind=kind, fresh=fresh, cell_ids=None if grows else cell_ids, is_foreign=is_foreign
        )
        self.hold(sweep)
        sweep.save(replace(sweep.manifest, matrix=matrix))  # its answer offers the command just typed
        self._opened.add(sweep.folder)
        return sweep

    def _is_outdated(self, sweep: Sweep, matrix: Matrix) -> bool:
        """Such a sweep stays as it is, and another takes those of its cells that still hold."""
        if sweep.folder in self._opened:
            return False
        folders = map(sweep.cell_folder, [entry.id for entry in sweep.manifest.entries] or sweep.cell_ids())
        return any(self._freshness.doubt(folder, matrix.env) for folder in folders)

    def _is_current(self, sweep: Sweep, stored: StoredCell, task: CellTask) -> bool:
        """A command that only looks into a stored sweep wants that sweep's replays, whatever has changed since."""
        is_looked_into = sweep.folder not in self._opened and stored.folder == sweep.cell_folder(task.id)
        if is_looked_into or (work_of(stored.id), stored.result.started) in self._own_runs:
            return True
        doubt = self._freshness.doubt(stored.folder, task.settings.env)
        if doubt:
            self._doubts.setdefault(task.id, doubt)
        return not doubt

    def hold(self, sweep: Sweep) -> None:
        """Makes this the sweep's only driver until the command ends."""
        if sweep.id not in self._locked:
            try:
                self._locks.enter_context(sweep.lock().acquire(timeout=0.5))
            except Timeout:
                say(f"Another orch is running {sweep.id}. Waiting for it, to reuse its cells.")
                self._locks.enter_context(sweep.lock())
            self._locked.add(sweep.id)

    def place(
        self, matrix: Matrix, cells: Sequence[Cell] | None = None, refresh: bool = False
    ) -> list[tuple[Cell, CellSettings, Placement]]:
        asked = [(cell, settings_for(matrix, cell)) for cell in (expand(matrix) if cells is None else cells)]
        request = matrix.placement_request
        sensible = [pair for pair in asked if not pair[1].nonsense]

        def all_fit(nodes: list[Node]) -> bool:
            return not any(placement.skipped for placement in place(request, sensible, nodes))

        if self._slurm:
            self._provide_jobs(self._slurm, matrix, asked)
        nodes = self.cluster.nodes(request, refresh=refresh)
        if self._wait and not self._slurm and not all_fit(nodes):
            say(f"Some cells fit no node. Waiting up to {self._wait:g} s for the cluster to grow.")
            nodes = self.cluster.wait_for(all_fit, self._wait, request, [settings for _, settings in sensible])
            self._wait = 0
        return [(*pair, placement) for pair, placement in zip(asked, place(request, asked, nodes), strict=True)]

    def _provide_jobs(self, slurm: "SlurmCluster", matrix: Matrix, asked: Sequence[tuple[Cell, CellSettings]]) -> None:
        """For all of a matrix's cells so far: a search asks for a few at a time, and must not lose its jobs."""
        placed = self._placed.setdefault(matrix.name, {})
        for cell, settings in asked:
            placed |= {replace(cell, seed=seed).label: settings for seed in matrix.seeds}
        slurm.provide(list(placed.values()), matrix.resources, matrix.slurm, self._wait or math.inf)

    def plan(self, matrix: Matrix, cells: Sequence[Cell] | None = None, *, refresh: bool = False) -> Plan:
        self.store.create()
        placed = self.place(matrix, cells, refresh)
        plan = make_plan(
            matrix,
            placed,
            lambda revision: self.snapshot(matrix, revision),
            memory=self.store.resolutions,
            refresh=refresh,
        )
        for note in plan.notes:
            self._say_once(words(note))
        return plan

    def execute(
        self, sweep: Sweep, tasks: Sequence[CellTask], *, track: bool = True, stop_early: bool = False
    ) -> list[StoredCell]:
        """One result a task, in order. Only with `stop_early` may some be missing: see `ScoutsFailed`."""
        if any(task.environment.kind == "recorded" for task in tasks):
            raise InputError("orch never runs what a recording holds. Name the recordings' files in place of cells.")
        self.hold(sweep)
        identified = [identify(with_secrets(task, lambda: sweep.matrix)) for task in tasks]
        distinct = {task.id: task for task in identified}
        own = [task for task in identified if not (task.placement.skipped or task.snapshot.is_mix)]
        _keep_code(sweep, [task for task in own if task.snapshot.archive])
        is_current = partial(self._is_current, sweep)
        earlier = StoredResults(self.store, sweep, is_current, retry_failures_before=self._retry_before)
        results = {task.id: found for task in distinct.values() if (found := self._settle(sweep, task, earlier))}
        for stored in results.values():
            if track and stored.result.status != "skipped":
                self.tracker.finished(sweep, stored)
        if pending := [task for task in distinct.values() if task.id not in results]:
            stop_early = stop_early and not any(stored.reused for stored in results.values())
            if doubt := next((self._doubts[task.id] for task in pending if task.id in self._doubts), None):
                self._say_once(f"Stored cells run again: {doubt}.")
            ran = self._run(sweep, pending, track=track, stop_early=stop_early)
            self._own_runs |= {(work_of(stored.id), stored.result.started) for stored in ran.values()}
            results |= ran
        return [results[task.id] for task in identified if task.id in results]

    def _settle(self, sweep: Sweep, task: CellTask, earlier: StoredResults) -> StoredCell | None:
        """The result of a task that needn't run."""
        if task.placement.skipped:
            return sweep.skipped_cell(Entry(task.id, task.cell, task.placement.skipped))
        if stored := earlier.take(task):
            return stored
        if reason := task.environment.error:
            folder = sweep.cell_folder(task.id)
            cell_files.begin(folder)
            cell_files.append(folder, cell_files.LOG_FILE, f"{reason}\n".encode())
            result = CellResult(status="failed", failure="environment", reason=reason, started=time.time())
            return cell_files.finish(folder, task, result)
        return None

    def _run(self, sweep: Sweep, tasks: list[CellTask], *, track: bool, stop_early: bool) -> dict[str, StoredCell]:
        if track:
            self.tracker.start()
        tasks = [replace(task, is_trial=not track or sweep.manifest.kind in ("bisect", "verify")) for task in tasks]
        ordered, scout_count = scouts_first([self.with_code(sweep, task) for task in tasks])
        scouts = [task.id for task in ordered[:scout_count]] if stop_early else []
        with CellProgress(len(tasks), self._say_once, quiet=not track or sweep.manifest.kind == "bisect") as progress:
            recorder = ResultCollector(sweep, self.tracker if track else None, progress, len(tasks), scouts)
            with suppress(ScoutsFailed):
                self.cluster.run(ordered, recorder)
        return recorder.stored

    def with_code(self, sweep: Sweep, task: CellTask) -> CellTask:
        """Puts back the archive that the store keeps apart from a task."""
        wanted = task.snapshot
        if wanted.archive:
            return task
        snapshot = next((known for known in self._snapshots.values() if known.digest == wanted.digest), None)
        if snapshot is None:
            with suppress(InputError):  # an untouched workdir also has the files that weren't stored
                snapshot = self.snapshot(sweep.matrix, task.settings.revision)
        if not (snapshot and snapshot.digest == wanted.digest):
            if not (archive := stored_code(sweep.folder, wanted)):
                self.snapshot(sweep.matrix, task.settings.revision)  # says what is wrong, if it can't be taken
                raise InputError(
                    f"The files in {wanted.workdir} have changed since {sweep.id} ran, so its cells can't be "
                    "replayed. Put them back, or run the sweep again."
                )
            snapshot = self._snapshots[wanted.digest] = replace(wanted, archive=archive)
        return replace(task, snapshot=snapshot)

    def publish(self, sweep: Sweep, report: Path | None = None, tags: dict[str, str] | None = None) -> None:
        """Finishes the sweep's parent run in MLflow, with a report from the sweep's folder."""
        self.tracker.publish(sweep, report, tags or {})

    def flush(self) -> Sentence | None:
        """Waits for MLflow. Says and returns the warning if it is behind."""
        if behind := self.tracker.flush():
            self._say_once(words(behind))
        return words(behind) if behind else None


def _slurm_cluster(folder: Path, say: Callable[[str], None], jobs: int | None) -> "SlurmCluster":
    from orchestrator.execution.slurm.cluster import SlurmCluster

    return SlurmCluster(folder, say, jobs=jobs)


def _keep_code(sweep: Sweep, tasks: Sequence[CellTask]) -> None:
    given = {(tuple(task.settings.env.items()), task.command) for task in tasks}
    secrets = {secret for env, command in given for secret in secret_values(dict(env)) + command_secrets(command)}
    secrets.update(*(private_values(task.settings.env, task.cell.axes, words=False) for task in tasks))
    for snapshot in {task.snapshot.digest: task.snapshot for task in tasks}.values():
        keep_code(sweep.folder, snapshot, list(secrets))
