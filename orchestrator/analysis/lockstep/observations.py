"""All that one replay in lockstep showed, and the replays that follow one leader."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from orchestrator.analysis.differences.locating import Cells, Replayer
from orchestrator.analysis.differences.tensors.pairs import TensorTrace, Window
from orchestrator.analysis.differences.tensors.rounding_bounds import FLOAT32, epsilon
from orchestrator.analysis.lockstep.random_calls import SharedRun, read_shared
from orchestrator.records.events import Ending
from orchestrator.records.lockstep import Sharing
from orchestrator.records.tasks import StoredCell

Orders = Mapping[str, Any]
Follower = tuple[StoredCell, Sequence[Window], Sharing, Orders]
NUDGE = 1024 * FLOAT32  # for a control's weights: enough to leave a near-tie behind


class NoReplay(Exception):
    """One that the verdict needs couldn't run."""


class LockstepReplayer(Replayer, Protocol):
    failure: str | None

    def lead(
        self, stored: StoredCell, windows: Sequence[Window], sharing: Sharing, orders: Orders | None = None
    ) -> StoredCell | None: ...

    def follow_together(
        self, followers: Sequence[Follower], leader: StoredCell, why: str
    ) -> list[StoredCell] | None: ...

    def shared(self, stored: StoredCell, rank: int = 0) -> Iterator[Mapping[str, Any]]: ...

    def reported(self, stored: StoredCell) -> Iterator[Mapping[str, Any]]: ...

    def discard(self, replays: Sequence[StoredCell]) -> None: ...

    def warmed(self, cells: Sequence[StoredCell]) -> list[StoredCell] | None: ...


@dataclass(frozen=True)
class Observations:
    cell: StoredCell
    tensor_traces: Sequence[TensorTrace]  # one for each rank
    shared: SharedRun
    reported: Sequence[Mapping[str, Any]]
    steps: int
    was_stopped: bool  # by orch, before the script's own end
    seconds_a_step: float

    @property
    def last_step(self) -> int:
        """What a script does after its last update counts as one more step, which a stopped run never begins."""
        return self.steps - self.was_stopped

    def events(self, kind: str) -> list[Mapping[str, Any]]:
        return [line for line in self.reported if line["type"] == kind]

    @cached_property
    def epsilon(self) -> float:
        """Of the coarsest arithmetic that it computed in."""
        records = [entry for entry in self.tensor_traces[0].records if entry.stage != "reported"]
        named = {name for entry in records if entry.role == "graph" and entry.facts for name in entry.facts["rounding"]}
        return max(map(epsilon, {"float32", *named, *(entry.tensor.dtype for entry in records if entry.tensor)}))

    @property
    def is_narrow(self) -> bool:
        return self.epsilon > FLOAT32

    @cached_property
    def evaluates_at(self) -> set[int]:
        return {entry.step for entry in self.tensor_traces[0].records if entry.stage == "evaluation"}

    @property
    def unread_files(self) -> set[tuple[str, int]]:
        """The name and checksum of each that it wrote in a format which orch can't read."""
        return {(line["source"], line["crc"]) for line in self.events("unread")}

    @property
    def epochs(self) -> list[int]:
        """The samples of each pass over the training set, which is the largest set of those begun before step 0."""
        passes = self.events("epoch")
        size = max((line["samples"] for line in passes if not line["step"]), default=None)
        return list({line["step"]: size for line in passes if size and line["samples"] == size}.values())

    @property
    def phases(self) -> tuple[str, ...]:
        reached = {
            "training": self.steps,
            "second-epoch": len(self.epochs) > 1,
            "evaluation": self.evaluates_at,
            "save": any(line.get("is_save") for line in self.events("text")),
            "reload": any(line["step"] for line in self.events("load")),
            "end": not self.was_stopped,
        }
        return tuple(phase for phase, is_reached in reached.items() if is_reached)


def observe(replays: LockstepReplayer, cell: StoredCell) -> Observations:
    ranks, trace = replays.ranks(cell), replays.trace(cell)
    times = trace.curves.get("step_time")
    return Observations(
        cell=cell,
        tensor_traces=[replays.tensors(cell, rank) for rank in ranks],
        shared=read_shared(line for rank in ranks for line in replays.shared(cell, rank)),
        reported=list(replays.reported(cell)),
        steps=trace.steps,
        was_stopped=any(ending.stopped for ending in trace.all(Ending)),
        seconds_a_step=max(float(np.median(times.values)) if times and len(times.values) else 0.0, 1e-6),
    )


@dataclass(frozen=True)
class Trial:
    """One side, replayed as a follower with these changes."""

    side: int
    lifted: bool = False
    nudge: float = 0.0
    last: int | None = None  # the step after which it may stop


class Trials:
    def __init__(
        self, replays: LockstepReplayer, cells: Cells, leader: Observations, windows: Sequence[Window], sharing: Sharing
    ) -> None:
        self.leader, self.sharing, self.windows = leader, sharing, windows
        self._replays, self._cells = replays, cells
        self._made: tuple[dict[Trial, Observations], ...] = ({Trial(0): leader}, {})

    def with_sharing(self, sharing: Sharing, windows: Sequence[Window] = ()) -> "Trials":
        return Trials(self._replays, self._cells, self.leader, windows or self.windows, sharing)

    def against(self, second: StoredCell) -> "Trials":
        """With another second side. The first side's replays are shared."""
        other = Trials(self._replays, (self._cells[0], second), self.leader, self.windows, self.sharing)
        other._made = (self._made[0], {})
        return other

    def in_forks(self) -> "Trials | None":
        """Quicker to start. A fork may lack a difference, so these can confirm one and can't clear it."""
        is_verify = not any(
            stored.task is None or stored.task.preload or stored.folder.is_dir() for stored in self._cells
        )
        warm = self._replays.warmed(self._cells) if is_verify else None
        return Trials(self._replays, (warm[0], warm[1]), self.leader, self.windows, self.sharing) if warm else None

    def discard_second_side(self) -> None:
        self._replays.discard([each.cell for each in self._made[1].values()])

    def know(self, trial: Trial, observations: Observations) -> None:
        self._made[trial.side][trial] = observations

    @property
    def can_intervene(self) -> bool:
        return not any(stored.is_recorded for stored in self._cells)

    def run(self, trials: Sequence[Trial], why: str) -> list[Observations] | None:
        """Side by side. None if one of them can't run."""
        if lacking := [trial for trial in dict.fromkeys(trials) if trial not in self._made[trial.side]]:
            ran = self._replays.follow_together(list(map(self.follower, lacking)), self.leader.cell, why)
            if ran is None:
                return None
            for trial, cell in zip(lacking, ran, strict=True):
                self.know(trial, observe(self._replays, cell))
        return [self._made[trial.side][trial] for trial in trials]

    def need(self, trials: Sequence[Trial], why: str) -> tuple[Observations, Observations]:
        """The first and the last of some that no verdict can do without."""
        if not (ran := self.run(trials, why)):
            raise NoReplay
        return ran[0], ran[-1]

    def controls(self, lifted: bool, last: float = math.inf) -> tuple[Observations, Observations]:
        end = int(last) if last < self.leader.steps - 1 else None
        return self.need([Trial(side, lifted, NUDGE, end) for side in (0, 1)], "as controls")

    def follower(self, trial: Trial) -> Follower:
        """It may make one step more than a leader that ended by itself, which shows whether it ends there too."""
        last = max(self.leader.last_step, 0) if trial.last is None else trial.last
        windows = [(first, min(end, last)) for first, end in self.windows if first <= last]
        sharing = replace(
            self.sharing, names=self.sharing.names if trial.side else {}, lifted=trial.lifted, nudge=trial.nudge
        )
        watch = self.leader.cell.watch
        reach = {name: value for name, value in watch.get("reach", {}).items() if name != "seconds"}
        orders = {"reach": reach} if "reach" in watch else {}
        return self._cells[trial.side], windows, sharing, {**orders, "side": trial.side}
