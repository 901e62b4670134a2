"""Carries one replay's files to another, in the archive that brings a cell its code."""

import io
import tarfile
from pathlib import Path

from orchestrator.errors import OrchError
from orchestrator.records.tasks import CellTask

SENT, HANDED = "files", "handed"  # folders beside a cell's traces
_IN_ARCHIVE = ".orch-handed"


def handed_folder(task: CellTask) -> Path | None:
    """On the driver."""
    handed = (task.watch or {}).get(HANDED)
    return Path(handed["folder"]) if handed else None


def with_handed(archive: bytes, folder: Path) -> bytes:
    buffer = io.BytesIO(archive)
    try:
        with tarfile.TarFile(fileobj=buffer, mode="a" if archive else "w", format=tarfile.GNU_FORMAT) as members:
            for path in sorted(path for path in folder.rglob("*") if path.is_file()):
                member = tarfile.TarInfo(f"{_IN_ARCHIVE}/{path.relative_to(folder).as_posix()}")
                member.size = path.stat().st_size
                with path.open("rb") as file:
                    members.addfile(member, file)
    except OSError as error:
        raise OrchError(f"A replay's files in {folder} can't be read: {error}.") from error
    return buffer.getvalue()


def take_out_handed(copy: Path, traces: Path) -> None:
    """On the node, before the script can see them in its folder."""
    if (copy / _IN_ARCHIVE).is_dir():
        (copy / _IN_ARCHIVE).rename(traces / HANDED)
