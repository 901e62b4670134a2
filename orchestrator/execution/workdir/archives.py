"""Packs a workdir into a tar archive, and unpacks one without writing outside its folder."""

import io
import os
import shutil
import stat
import tarfile
from pathlib import Path

from orchestrator.errors import OrchError


class Packer:
    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        self._archive = tarfile.TarFile(fileobj=self._buffer, mode="w", format=tarfile.GNU_FORMAT)

    def add_folder(self, name: str) -> None:
        member = tarfile.TarInfo(name)
        member.type = tarfile.DIRTYPE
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


def unpack(archive: bytes, folder: Path) -> None:
    """Makes a private copy in a new folder. Files keep their age, by which an old checkpoint is known."""
    folder.mkdir(parents=True)
    if not archive:
        return
    with tarfile.TarFile(fileobj=io.BytesIO(archive)) as members:
        links = []
        for member in members:
            path = _place(folder, member.name)
            if member.issym():
                links.append((path, member.linkname))
            elif member.isdir():
                path.mkdir(parents=True, exist_ok=True)
            elif member.isreg() and (source := members.extractfile(member)):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(source, file, 2**20)
                path.chmod(member.mode & 0o777 | 0o600)
                os.utime(path, (member.mtime, member.mtime))
            else:
                raise _refusal(member.name)
    _link(folder, links)


def _place(folder: Path, name: str) -> Path:
    if name.startswith("/") or ".." in name.split("/"):
        raise _refusal(name)
    return folder / name


def _link(folder: Path, links: list[tuple[Path, str]]) -> None:
    """Links come last, so that no file is written through one."""
    root = os.path.realpath(folder)
    for path, target in links:
        if os.path.lexists(path) or not Path(os.path.realpath(path.parent)).is_relative_to(root):
            raise _refusal(str(path.relative_to(folder)))
        path.symlink_to(target)
    for path, _ in links:
        if not Path(os.path.realpath(path)).is_relative_to(root):
            raise _refusal(str(path.relative_to(folder)))


def _refusal(name: str) -> OrchError:
    return OrchError(f"The workdir's archive holds {name!r}, which leads outside its folder or is no plain file.")
