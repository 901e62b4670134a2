"""Runs stored cells again with the probe watching closely, and reads what it saw."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from orchestrator.analysis.differences.locating import Cells
from orchestrator.analysis.differences.tensors.pairs import TensorTrace, Window, read_tensor_trace
from orchestrator.analysis.differences.tensors.shards import assembled
from orchestrator.analysis.lockstep.observations import Follower
from orchestrator.analysis.programs.comparing import Followed
from orchestrator.analysis.programs.deciding import compare_stored
from orchestrator.analysis.programs.flows import Flow
from orchestrator.analysis.recordings.outputs import compare_outputs
from orchestrator.errors import OrchError
from orchestrator.execution.workdir.handed_files import HANDED, SENT, handed_folder
from orchestrator.files import DamagedFile
from orchestrator.phrases import counted
from orchestrator.records.differences import Comparison
from orchestrator.records.lockstep import Sharing
from orchestrator.records.notes import Note, quotation
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import CellResult, CellTask, StoredCell
from orchestrator.store.cells import LOG_FILE
from orchestrator.store.leftovers import remove_replay
from orchestrator.store.sweeps import Sweep
from orchestrator.store.traces import rank_file, ranks, read_close_lines, read_lines, read_trace
from orchestrator.workflows.sweep.session import Session

_LOG_END = 2 * 2**20  # bytes read from each end of a log
_HANG_SECONDS = 24
_SLOWER = 5  # than the run itself, at worst
Opened = TypeVar("Opened", bound="Replays")


def tensor_trace_of(stored: StoredCell, rank: int = 0) -> TensorTrace:
    own = _own_tensors(stored, rank)
    if not any(entry.part for entry in own.records):
        return own
    every = sorted({rank, *ranks(stored.folder)})
    return assembled([own if each == rank else _own_tensors(stored, each) for each in every], every.index(rank))


def _own_tensors(stored: StoredCell, rank: int) -> TensorTrace:
    path = rank_file(stored.folder, "close", rank)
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


def with_more_time(task: CellTask) -> CellTask:
    return replace(task, timeout=task.timeout and task.timeout * _SLOWER)


def watching(task: CellTask, windows: Sequence[Window]) -> CellTask:
    """The task, stopped once the last window's step and any evaluation after it are over."""
    steps = windows[-1][1] + 1
    watch: dict[str, Any] = {"steps": [list(window) for window in windows]}
    task = task if task.watch else with_more_time(task)  # a replay has that time already
    return replace(task, steps=min(steps, task.steps or steps), watch=watch)


def _with_flow(task: CellTask, orders: Mapping[str, Any]) -> CellTask:
    return replace(watching(task, [(0, 0)]), steps=None, watch={"steps": [], "flow": dict(orders)})


def flow_of(stored: StoredCell) -> Flow:
    def mapped(path: Path) -> Any:
        return np.memmap(path, mode="r") if path.stat().st_size else b""

    paths = sorted(files_of(stored).glob("flow/*.json"))
    return Flow((json.loads(path.read_bytes()), mapped(path.with_suffix(".bin"))) for path in paths)


def files_of(stored: StoredCell) -> Path:
    return stored.folder / SENT


def handing(task: CellTask, folder: Path) -> CellTask:
    """The task, given every file under `folder`. Their age tells it from a task that got an earlier replay's."""
    written = max((path.stat().st_mtime_ns for path in folder.rglob("*")), default=0)
    return _ordered(task, {HANDED: {"folder": str(folder.absolute()), "written": written}})


def leading(task: CellTask, sharing: Sharing) -> CellTask:
    return _ordered(task, {"lockstep": {"role": "lead", **_plain(replace(sharing, names={}))}})


def following(task: CellTask, sharing: Sharing, leader: StoredCell) -> CellTask:
    orders = {"role": "follow", "ranks": len(ranks(leader.folder)), **_plain(sharing)}
    return handing(_ordered(task, {"lockstep": orders}), files_of(leader))


def _plain(sharing: Sharing) -> dict[str, Any]:
    lists = {
        "kinds": sorted(sharing.kinds),
        "steps": list(map(list, sharing.steps)),
        "shortened": list(sharing.shortened or ()),
    }
    return vars(sharing) | lists | {"copied": sorted(sharing.copied)}


def _ordered(task: CellTask, orders: Mapping[str, Any] | None) -> CellTask:
    return replace(task, watch={"steps": [], **(task.watch or {}), **(orders or {})})


class Replays:
    """A replay that can't run is no reason to lose a verdict: `problem` then says why."""

    def __init__(self, session: Session, sweep: Sweep, homes: dict[Path, Sweep] | None = None) -> None:
        self.problem: Note | None = None
        self.failure: str | None = None  # of the replay that last failed
        self._session, self._sweep, self._homes = session, sweep, homes or {}
        self._made: dict[str, list[StoredCell]] = {}
        self._with_files: list[StoredCell] = []
        self.imports: dict[str, tuple[str, ...]] = {}  # those of each configuration's first replay
        self.is_quiet, self.longest_seconds = False, 0.0

    def __enter__(self: Opened) -> Opened:
        return self

    def __exit__(self, *_: object) -> None:
        self.clean()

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

    def lead(
        self, stored: StoredCell, windows: Sequence[Window], sharing: Sharing, orders: Mapping[str, Any] | None = None
    ) -> StoredCell | None:
        if stored.task is None:
            return None
        task = leading(_ordered(watching(stored.task, windows), orders), sharing)
        return next(iter(self.execute([stored], [task], "for another to follow") or ()), None)

    def follow(
        self,
        stored: StoredCell,
        windows: Sequence[Window],
        sharing: Sharing,
        leader: StoredCell,
        orders: Mapping[str, Any] | None = None,
    ) -> StoredCell | None:
        ran = self.follow_together([(stored, windows, sharing, orders or {})], leader, "in lockstep")
        return ran[0] if ran else None

    def follow_together(
        self, followers: Sequence[Follower], leader: StoredCell, why: str, *, may_fail: bool = False
    ) -> list[StoredCell] | None:
        cells = [stored for stored, *_ in followers]
        tasks = [
            following(_ordered(watching(stored.task, windows), orders), sharing, leader)
            for stored, windows, sharing, orders in followers
            if stored.task
        ]
        return (self.attempt if may_fail else self.execute)(cells, tasks, why) if len(tasks) == len(cells) else None

    def compare_untrained(self, cells: Cells) -> Comparison:
        return (compare_outputs if any(stored.is_recorded for stored in cells) else compare_stored)(self, cells)

    def follow_values(
        self, runs: Sequence[tuple[StoredCell, Mapping[str, Any]]], leader: StoredCell | None, why: str
    ) -> list[Followed] | None:
        tasks = [_with_flow(stored.task, orders) for stored, orders in runs if stored.task]
        tasks = [handing(task, files_of(leader) / "choices") for task in tasks] if leader else tasks
        ran = self.attempt([stored for stored, _ in runs], tasks, why) if len(tasks) == len(runs) else None
        return [Followed(replay, flow_of(replay)) for replay in ran] if ran else None

    def reported(self, stored: StoredCell) -> Iterator[dict[str, Any]]:
        """What the first rank of a replay in lockstep printed and wrote, and the phases that it went through.

        In a pipeline only the last stage has results to print, so its first rank's output counts too.
        """
        paths = (rank_file(stored.folder, "reported", rank) for rank in ranks(stored.folder))
        first, *others = ([line for _, line in read_lines(path)] for path in paths)
        last = next((own for own in others if any(line["type"] == "last-stage" for line in own)), [])
        lines = [*first, *(line for line in last if line["type"] == "text" and line not in first)]
        return iter(sorted(lines, key=lambda line: line.get("step", 0)))

    def shared(self, stored: StoredCell, rank: int = 0) -> Iterator[dict[str, Any]]:
        """A line a step, on a lockstep replay's random calls and what it shared."""
        path = rank_file(stored.folder, "lockstep", rank)
        return (line for _, line in read_lines(path))

    def unrun(self, task: CellTask) -> StoredCell:
        """Stands for a task that is only ever replayed."""
        folder = Path(os.devnull)
        return StoredCell(id=task.id, cell=task.cell, folder=folder, result=CellResult(status="done"), task=task)

    def warmed(self, cells: Sequence[StoredCell]) -> list[StoredCell] | None:
        """The two as forks of one process that has imported what both do. None where there can be no such process."""
        tasks = [stored.task for stored in cells if stored.task and not stored.task.settings.world_size]
        shared = set(self.imports.get(cells[0].cell.label, ()))
        modules = tuple(name for name in self.imports.get(cells[1].cell.label, ()) if name in shared)
        starts = {(task.environment.key, *sorted(task.settings.env.items())) for task in tasks}
        if len(tasks) < 2 or len(starts) > 1 or not modules:
            return None
        return [self.limited(self.unrun(replace(task, preload=modules))) for task in tasks]

    def limited(self, stored: StoredCell) -> StoredCell:
        """A mix may never end, and a fork may hang. A replay gets five times its task's timeout."""
        timeout = _HANG_SECONDS + 2 * self.longest_seconds
        return replace(stored, task=stored.task and replace(stored.task, timeout=timeout))

    def clean(self) -> None:
        """Deletes the replays that sent or got files. None could be used again without them."""
        self.discard(self._with_files)

    def discard(self, replays: Sequence[StoredCell]) -> None:
        for replay in replays:
            remove_replay(replay.folder)
        self._with_files = [replay for replay in self._with_files if replay.folder.exists()]

    def execute(self, cells: Sequence[StoredCell], tasks: Sequence[CellTask], why: str) -> list[StoredCell] | None:
        replayed = self.attempt(cells, tasks, why)
        for stored, replay in zip(cells, replayed or (), strict=False):
            if replay.result.status != "done" and replay.result.failure != (stored.result.failure or ""):
                self.problem = Note("replay-failed", cell=stored.cell.label, reason=replay.result.reason)
                self.failure = replay.result.failure
                return None
        return replayed

    def attempt(self, cells: Sequence[StoredCell], tasks: Sequence[CellTask], why: str) -> list[StoredCell] | None:
        """Any of them may fail."""
        steps = max(task.steps or 0 for task in tasks)
        seconds = (tasks[0].watch or {}).get("reach", {}).get("seconds")
        length = f" for up to {seconds:.0f} s" if seconds else f" for {counted(steps, 'step')}" * bool(steps)
        if not self.is_quiet:
            self._session.say(f"Replaying {counted(len(tasks), 'run')}{length}, {why}.")
        homes = [self._homes.get(stored.folder, self._sweep) for stored in cells]
        try:
            if all(home is homes[0] for home in homes):
                replayed = self._session.execute(homes[0], tasks, track=False)
            else:
                replayed = [self._session.execute(h, [t], track=False)[0] for h, t in zip(homes, tasks, strict=True)]
        except OrchError as error:
            self.problem = quotation(str(error))
            return None
        self._with_files += [
            replay for replay in replayed if files_of(replay).exists() or (replay.task and handed_folder(replay.task))
        ]
        for stored, replay in zip(cells, replayed, strict=True):
            if replay.result.status == "done":
                self._learn_from(replay, stored.cell.label)
        return replayed

    def _learn_from(self, replay: StoredCell, label: str) -> None:
        self.longest_seconds = max(self.longest_seconds, replay.result.seconds)
        if label not in self.imports and (path := min(replay.folder.glob("imports.*.json"), default=None)):
            self.imports[label] = tuple(json.loads(path.read_bytes()))

    def tensors_at(self, stored: StoredCell, step: int, why: str) -> TensorTrace | None:
        """A detailed replay of one step and the one before, from what is at hand if that will do."""
        for known in [*self._made.get(stored.id, ()), stored]:
            if (tensor_trace := tensor_trace_of(known)).covers(step) and not tensor_trace.partial:
                return tensor_trace
        replayed = self.run([stored], [(max(step - 1, 0), step)], why)
        return tensor_trace_of(replayed[0]) if replayed else None
