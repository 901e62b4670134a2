"""Turns mixes of two sides into tasks, and runs them."""

import json
import time
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import cast

from orchestrator.analysis.causes.file_edits import parsed
from orchestrator.analysis.causes.mixes import Mix, mixed
from orchestrator.analysis.causes.releases import Census
from orchestrator.analysis.causes.trials import OutOfTime
from orchestrator.analysis.explain.replaying import Answer, Investigator, Suspect
from orchestrator.analysis.explain.search import explain_suspect
from orchestrator.analysis.lockstep.observations import Follower, NoReplay
from orchestrator.execution.workdir.archives import archived_files, with_files
from orchestrator.execution.workdir.handed_files import TRIAL, in_archive
from orchestrator.files import digest
from orchestrator.records.tasks import CellTask, StoredCell
from orchestrator.store.sweeps import Sweep
from orchestrator.workflows.sweep.identity import with_secrets
from orchestrator.workflows.sweep.investigating import Investigation
from orchestrator.workflows.sweep.replays import files_of, leading, watching
from orchestrator.workflows.sweep.session import Session

_WIDEST = 3  # more trials at once would save hardly a round
_NOT_IN_A_FORK = ("replay-hides-difference", "no-replay-for-lines")


class PairLab:
    def __init__(
        self,
        session: Session,
        sweep: Sweep,
        replays: Investigation,
        cells: Sequence[StoredCell],
        homes: Mapping[Path, Sweep] | None = None,
    ) -> None:
        self.session, self.sweep, self._replays, self._cells = session, sweep, replays, cells
        self.replays: Investigator = replays
        self.tasks = [self._whole(stored, (homes or {}).get(stored.folder, sweep)) for stored in cells]
        self.width = max(1, min(session.slots(self.tasks[1].placement), _WIDEST))
        self._deadline = time.monotonic() + session.explain_budget
        self._files, self.limited = cache(archived_files), replays.limited

    def _whole(self, stored: StoredCell, home: Sweep) -> CellTask:
        assert stored.task
        return self.session.with_code(home, with_secrets(stored.task, lambda: home.matrix))

    def files(self, side: int) -> dict[str, bytes]:
        snapshot = self.tasks[side].snapshot
        files = self._files(snapshot.archive) if snapshot.archive else {}
        return {name: content for name, content in files.items() if name not in snapshot.not_code}

    def imports(self, side: int) -> tuple[str, ...]:
        return self._replays.imports.get(self._cells[side].cell.label, ())

    def cell(self, side: int, mix: Mix, preload: Sequence[str] = ()) -> StoredCell | None:
        task = replace(
            mixed(self.tasks[0], self.tasks[1], mix.aspects) if side else self.tasks[0], preload=tuple(preload)
        )
        own = self.files(side)
        if any(
            name.endswith(".py") and parsed(own.get(name, b"")) and not parsed(new or b"")
            for name, new in mix.files.items()
        ):
            return None
        orders = {f"modules/{path.replace('/', '.')}": text.encode() for path, text in mix.modules.items()}
        orders |= {"values.json": json.dumps(mix.values).encode()} if mix.values else {}
        if files := {**mix.files, **{f"{in_archive(TRIAL)}/{name}": content for name, content in orders.items()}}:
            name = digest([task.snapshot.digest, {path: each and each.hex() for path, each in files.items()}])
            archive = with_files(task.snapshot.archive, files)
            task = replace(task, snapshot=replace(task.snapshot, digest=name, archive=archive, is_mix=True))
        return self._replays.limited(self._replays.unrun(task)) if preload else self._replays.unrun(task)

    def check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime

    def attempt(self, followers: Sequence[Follower], leader: StoredCell) -> list[StoredCell]:
        self.check_time()
        limited = [(self._replays.limited(stored), *rest) for stored, *rest in followers]
        ran = self._replays.follow_together(cast(list[Follower], limited), leader, "", may_fail=True) if limited else []
        if ran is None:
            raise NoReplay
        return ran

    @contextmanager
    def quietly(self, is_quiet: bool = True) -> Iterator[None]:
        before, self._replays.is_quiet = self._replays.is_quiet, is_quiet
        try:
            yield
        finally:
            self._replays.is_quiet = before

    def trace_lines(self, suspect: Suspect) -> Answer:
        cells = [replace(stored, task=task) for stored, task in zip(self._cells, self.tasks, strict=True)]
        if not suspect.cells[0].folder.is_dir() and (warm := self._replays.warmed(cells)):
            answer = self._trace_lines(suspect, [stored.task for stored in warm if stored.task])
            if not any(note.code in _NOT_IN_A_FORK for note in answer.notes):
                return answer
        return self._trace_lines(suspect, self.tasks)

    def _trace_lines(self, suspect: Suspect, tasks: Sequence[CellTask]) -> Answer:
        self.check_time()
        first, cells = suspect.difference, suspect.cells
        if not cells[0].folder.is_dir():  # verify has only replayed them
            tasks = [replace(task, steps=first.step + 1) for task in tasks]
            one, other = self.session.execute(self.sweep, tasks, track=False)
            suspect = replace(suspect, cells=(one, other))
        if first.is_precision_lost:  # each side's operators say that alone
            suspect = replace(suspect, difference=replace(first, kind="rounding"), sharing=None)
        with self.quietly(False):
            return explain_suspect(self._replays, suspect)

    def census(self, suspect: Suspect) -> tuple[Census, Census] | None:
        self.check_time()
        step, sharing = suspect.difference.step, suspect.sharing
        tasks = [watching(task, [(step, step)]) for task in self.tasks]
        if sharing and sharing.shortened:  # or they would be in another epoch by that step
            tasks = [leading(task, replace(sharing, steps=())) for task in tasks]
        tasks = [replace(task, watch={**(task.watch or {}), "census": True}) for task in tasks]
        with self.quietly(False):
            ran = self._replays.execute(self._cells, tasks, "to see which functions of their libraries run") or []
        found = [census for replay in ran if (census := self._census_of(replay))]
        self._replays.discard(ran)
        return (found[0], found[1]) if len(found) == 2 else None

    def _census_of(self, replay: StoredCell) -> Census | None:
        sources: dict[str, bytes] = {}
        packages: dict[str, dict[str, object]] = {}
        for path in files_of(replay).glob("census/*.zip"):
            with zipfile.ZipFile(path) as archive:
                sources |= {name: archive.read(name) for name in archive.namelist()}
            packages |= json.loads(sources.pop("packages.json"))
        return Census(sources, list(self._replays.records(replay, "census.jsonl")), packages) if sources else None
