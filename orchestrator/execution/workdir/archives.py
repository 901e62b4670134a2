"""Packs a workdir into a tar archive, and unpacks one without writing outside its folder."""

import io
import os
import stat
import tarfile
import time
from collections.abc import Mapping
from pathlib import Path

from orchestrator.errors import OrchError


class Packer:
    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        self._archive = tarfile.TarFile(fileobj=self._buffer, mode="w", format=tarfile.GNU_FORMAT)

    def add_folder(self, name: str) -> None:
        member = tarfile.TarInfo(name)
        member.type, member.mode, member.mtime = tarfile.DIRTYPE, 0o755, int(time.time())
        self._archive.addfile(member)

    def add_link(self, name: str, target: str) -> None:
        member = tarfile.TarInfo(name)
        member.type, member.linkname = tarfile.SYMTYPE, target
        self._archive.addfile(member)

    def add_file(self, name: str, content: bytes, status: os.stat_result) -> None:
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = len(content), stat.S_IMODE(status.st_mode), int(status.st_mtime)
        self._archive.addfile(member, io.BytesIO(content))

    def finish(self) -> bytes:
        self._archive.close()
        return self._buffer.getvalue()


def archived_files(archive: bytes, ending: str = "") -> dict[str, bytes]:
    with tarfile.TarFile(fileobj=io.BytesIO(archive)) as members:
        files = (member for member in members if member.isfile() and member.name.endswith(ending))
        return {member.name: file.read() for member in files if (file := members.extractfile(member))}


def with_files(archive: bytes, files: Mapping[str, bytes | None]) -> bytes:
    """None takes a file out."""
    packed, known = io.BytesIO(), {}
    with tarfile.TarFile(fileobj=io.BytesIO(archive)) as old, tarfile.TarFile(fileobj=packed, mode="w") as new:
        for member in old:
            if member.name in files:
                known[member.name] = member
            else:
                new.addfile(member, old.extractfile(member) if member.isfile() else None)
        for name, content in files.items():
            if content is not None:
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(content), known[name].mode if name in known else 0o755
                member.mtime = known[name].mtime if name in known else int(time.time())
                new.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def unpack(archive: bytes, folder: Path) -> None:
    """Makes a private copy in a new folder. Files keep their age, by which an old checkpoint is known."""
    folder.mkdir(parents=True)
    if not archive:
        return
    with tarfile.TarFile(fileobj=io.BytesIO(archive)) as members:
        # Pythons before 3.11.4 have no filter. They only get archives that orch has just packed.
        members.extraction_filter = getattr(tarfile, "data_filter", None)
        try:
            members.extractall(folder)
        except tarfile.TarError as error:
            raise OrchError(f"The workdir's archive is damaged, or leads outside its folder: {error}.") from error
