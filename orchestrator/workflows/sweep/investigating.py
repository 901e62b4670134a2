"""Replays for an explanation, and the files that they leave."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.analysis.explain.replaying import ReplayRequest, Reproducer
from orchestrator.errors import OrchError
from orchestrator.execution.workdir.handed_files import HANDED
from orchestrator.files import digest, write_atomically
from orchestrator.records.notes import Note
from orchestrator.records.tasks import CellTask, StoredCell
from orchestrator.store.traces import read_lines
from orchestrator.workflows.sweep.replays import Replays, handing, watching

_SCRIPT = "repro.py"
_SECONDS = 300
_RUN = (
    "import os, runpy; "
    f"runpy.run_path(os.path.join(os.environ['ORCH_PROBE_FOLDER'], '{HANDED}', '{_SCRIPT}'), run_name='__main__')"
)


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
        home = self._sweep.folder if self._sweep else cells[0].folder.parent
        folder = home / "reproducers" / digest([reproducer.script, [stored.id for stored in cells]], 8)
        for name, data in {_SCRIPT: reproducer.script.encode(), **reproducer.inputs}.items():
            write_atomically(folder / Path(name).name, data)
        sides = zip(cells, (reproducer.first_arguments, ()), strict=True)
        if [self._status_of(stored, folder, arguments) for stored, arguments in sides] == [0, 1]:
            return str(folder.absolute() / _SCRIPT)
        shutil.rmtree(folder)
        self.problem = Note("reproducer-unconfirmed")
        return None

    def _status_of(self, stored: StoredCell, folder: Path, arguments: Sequence[str]) -> int | None:
        """None for a script that crashed, which Python also ends with 1."""
        assert stored.task
        plain: dict[str, Any] = dict.fromkeys(("precision", "world_size", "compile", "interruption", "start"))
        python = stored.task.command[0] if "python" in Path(stored.task.command[0]).name else "python"
        task = replace(stored.task, settings=replace(stored.task.settings, **plain), metrics={}, steps=None)
        task = handing(replace(task, command=(python, "-c", _RUN, *arguments), timeout=_SECONDS), folder)
        try:
            [ran] = self._session.execute(self._homes.get(stored.folder, self._sweep), [task], track=False)
        except OrchError:
            return None
        crashed = "Traceback (most recent call last)" in self.log(ran)
        self.discard([ran])
        return None if crashed else ran.result.exit_code


def _task_for(request: ReplayRequest) -> CellTask:
    assert request.cell.task
    task = watching(request.cell.task, request.windows)
    return replace(task, watch={**(task.watch or {}), **request.orders})
