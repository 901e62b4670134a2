"""Packs a workdir into a tar archive, and unpacks one without writing outside its folder."""

import io
import os
import stat
import tarfile
import time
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


def python_files(archive: bytes) -> dict[str, bytes]:
    with tarfile.TarFile(fileobj=io.BytesIO(archive)) as members:
        files = (member for member in members if member.isfile() and member.name.endswith(".py"))
        return {member.name: file.read() for member in files if (file := members.extractfile(member))}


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
