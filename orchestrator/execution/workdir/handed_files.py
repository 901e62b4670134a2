"""Carries one replay's files to another: with the request to its node, and from there with its code."""

import io
import tarfile
from pathlib import Path

from orchestrator.errors import OrchError
from orchestrator.records.tasks import CellTask, Node

SENT, HANDED, TRIAL = "files", "handed", "trial"  # folders beside a cell's traces


def in_archive(folder: str) -> str:
    return f".orch-{folder}"


def handed_folder(task: CellTask) -> Path | None:
    """On the driver."""
    handed = (task.watch or {}).get(HANDED)
    return Path(handed["folder"]) if handed else None


def linked_folder(task: CellTask, node: Node) -> Path | None:
    """A process on the driver's machine reads the files where they are, since they may be gigabytes."""
    return handed_folder(task) if node.local and task.placement.runtime == "process" else None


def read_handed(task: CellTask, node: Node) -> dict[str, bytes]:
    """On the driver."""
    if (folder := handed_folder(task)) is None or linked_folder(task, node):
        return {}
    try:
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    except OSError as error:
        raise OrchError(f"A replay's files in {folder} can't be read: {error}.") from error


def with_handed(archive: bytes, files: dict[str, bytes]) -> bytes:
    """On the node. Empties `files` as it goes, so that they aren't in memory twice."""
    if not files:
        return archive
    buffer = io.BytesIO(archive)
    with tarfile.TarFile(fileobj=buffer, mode="a" if archive else "w", format=tarfile.GNU_FORMAT) as members:
        while files:
            name, content = files.popitem()
            member = tarfile.TarInfo(f"{in_archive(HANDED)}/{name}")
            member.size = len(content)
            members.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def take_out_handed(copy: Path, traces: Path) -> None:
    """On the node, before the script can see them in its folder."""
    for name in (HANDED, TRIAL):
        if (copy / in_archive(name)).is_dir():
            (copy / in_archive(name)).rename(traces / name)
