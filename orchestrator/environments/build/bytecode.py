"""Lets environments share compiled bytecode, so that only the first cell ever to import a torch release compiles it."""

import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from orchestrator.files import digest

_SOURCE = re.compile(r'^([^.",\n][^,\n/]*/[^,\n]*\.py),([^,\n]*)', re.MULTILINE)


def share_bytecode(site: Path, store: Path) -> None:
    """Points each package folder's `__pycache__` at a folder of `store` that belongs to that very wheel."""
    records = (file.with_name("RECORD") for file in site.glob("*.dist-info/INSTALLER") if file.read_bytes() == b"uv")
    wheels = [sources for record in records if (sources := _sources(record))]
    owners = Counter(folder for sources in wheels for folder in _folders(sources))
    for sources in wheels:
        # Bytecode holds its source's time, so copies with other times would overwrite each other's for ever.
        shared = store / digest([sources, int((site / min(sources)).stat().st_mtime)], 12)
        # A folder that two packages write to could be handed the bytecode of another release of one of them.
        _link_folders([folder for folder in _folders(sources) if owners[folder] == 1], site, shared)


def _link_folders(folders: list[str], site: Path, shared: Path) -> None:
    """With plain strings, since torch alone has a thousand folders."""
    shared.mkdir(exist_ok=True)
    there = set(os.listdir(shared))
    for folder in folders:
        name = digest(folder, 10)
        if name not in there:
            os.makedirs(f"{shared}/{name}", exist_ok=True)
        with suppress(FileExistsError):
            os.symlink(f"{shared}/{name}", f"{site}/{folder}/__pycache__")


def _sources(record: Path) -> dict[str, str]:
    """The checksum of each source file in a wheel's package folders."""
    return dict(_SOURCE.findall(record.read_text(encoding="utf-8")))


def _folders(sources: dict[str, str]) -> set[str]:
    return {path.rpartition("/")[0] for path in sources}
