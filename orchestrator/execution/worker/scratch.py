"""The folder that a cell has on its node while it runs."""

import compileall
import functools
import os
from collections.abc import Iterator
from pathlib import Path

from orchestrator.execution.workdir.archives import unpack
from orchestrator.execution.workdir.handed_files import HANDED, SENT, TRIAL, take_out_handed
from orchestrator.execution.workdir.inputs import path_on_node
from orchestrator.files import cache_folder, digest
from orchestrator.owned_folders import OwnedFolder, remove_abandoned
from orchestrator.probe.installing import install_probe, probe_files
from orchestrator.probe.launch import WRITTEN, overlay_folder
from orchestrator.records.tasks import CellTask

_CHUNK = 2**20


@functools.cache
def _probe_folder(cache: Path) -> Path:
    """One for each version of the probe, shared by all cells."""
    folder = cache / "probes" / digest(probe_files())
    _install_probe(folder)
    return folder


def _install_probe(folder: Path) -> None:
    install_probe(folder)
    compileall.compile_dir(folder, quiet=2)


class Scratch:
    def __init__(self, task: CellTask, parent: Path | None = None) -> None:
        self.probe = _probe_folder(cache_folder())
        remove_abandoned(parent)
        self._folder = OwnedFolder("orch-cell-", parent)
        self.root = self._folder.path.resolve()
        self.copy = self.root / "work" / (task.snapshot.workdir.name or "root")
        self.out = self.root / "out"
        self.traces = self.root / "traces"
        self.other_ranks = self.root / "other-ranks"
        self.meeting = self.root / "meeting"  # starts the names of the ranks' files
        self.written = Path(overlay_folder(str(self.traces)), "files")
        self._returns_written = not (task.is_trial or task.watch)
        self._sent: dict[str, int] = {}

    def fill(self, task: CellTask, archive: bytes) -> dict[str, str]:
        """Lays out the folder, and returns the values of the placeholders that are paths."""
        unpack(archive, self.copy)
        for folder in (self.out, self.traces):
            folder.mkdir()
        take_out_handed(self.copy, self.traces)
        if not (self.probe / "sitecustomize.py").exists():
            _install_probe(self.probe)
        for item in task.inputs:
            if item.inside and not os.path.lexists(link := self.copy / item.inside):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(item.location)
        return {"out": str(self.out), **{item.name: path_on_node(item) for item in task.inputs}}

    def a_rank_started(self) -> bool:
        return os.path.exists(f"{self.meeting}-started")

    def new_trace_data(self) -> Iterator[tuple[str, bytes]]:
        """What the probe has appended since the last call."""
        return self._new_data(self.traces, "", left_out=(SENT, HANDED, TRIAL))

    def outputs(self) -> Iterator[tuple[str, bytes]]:
        yield from self._new_data(self.out, "out/")
        yield from self._new_data(self.traces / SENT, f"{SENT}/")
        if self._returns_written:
            yield from self._new_data(self.written, f"{WRITTEN}/")

    def _new_data(self, folder: Path, prefix: str, left_out: tuple[str, ...] = ()) -> Iterator[tuple[str, bytes]]:
        for parent, children, names in os.walk(folder):
            children[:] = [name for name in children if name not in left_out]
            for path in sorted(Path(parent, name) for name in names):
                if path.is_file() and not path.is_symlink():
                    yield from self._rest_of(path, prefix + path.relative_to(folder).as_posix())

    def _rest_of(self, path: Path, name: str) -> Iterator[tuple[str, bytes]]:
        with path.open("rb") as file:
            file.seek(self._sent.get(name, 0))
            while (chunk := file.read(_CHUNK) + file.readline(_CHUNK)) or name not in self._sent:
                self._sent[name] = file.tell()
                yield name, chunk

    def as_the_user_knows(self, text: str) -> str:
        """Paths in the copy differ from cell to cell and are gone afterwards, so they are written as ./PATH."""
        return text.replace(f"{self.copy}/", "./").replace(f"{self.copy.parent}/", "../").replace(str(self.out), "out")

    def remove(self) -> None:
        self._folder.remove()
