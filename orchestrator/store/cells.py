"""One cell's folder. It counts only once `cell.json`, which is written last, is there."""

import os
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.errors import OrchError
from orchestrator.files import DamagedFile, read_json, write_failure, write_json
from orchestrator.records.plain import encode
from orchestrator.records.reads import READS_FILE, Reads
from orchestrator.records.tasks import CellResult, CellTask, StoredCell
from orchestrator.redaction import command_secrets, private_values, redact_data, redact_variables, secret_values
from orchestrator.store.encoding import decode

CELL_FILE = "cell.json"
LOG_FILE = "log.txt"


@dataclass(frozen=True)
class _CellFile:
    task: CellTask
    result: CellResult
    sizes: dict[str, int] = field(default_factory=dict)  # of the traces, to notice one that was cut short


def begin(folder: Path) -> None:
    """Empties the folder for a new attempt."""
    try:
        (folder / CELL_FILE).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise write_failure(folder, error) from error


def append(folder: Path, name: str, data: bytes) -> None:
    path = Path(os.path.normpath(folder / name))
    if folder not in path.parents or path == folder / CELL_FILE:
        raise OrchError(f"A node sent a file named {name!r}, which has no place in a cell's folder.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        raise write_failure(path, error) from error


def finish(folder: Path, task: CellTask, result: CellResult) -> StoredCell:
    task = replace(task, snapshot=task.snapshot.bare())
    secrets = secret_values(task.settings.env) + command_secrets((*task.command, *task.settings.resume))
    plain_task, plain_result = encode(task), encode(result)
    del plain_task["snapshot"]["archive"]
    plain_task["settings"]["env"] = redact_variables(task.settings.env, task.cell.axes)
    for key in ("settings", "command", "inputs"):
        plain_task[key] = redact_data(plain_task[key], secrets)
    for key in ("reason", "command", "log_tail", "warnings"):
        plain_result[key] = redact_data(
            plain_result[key], secrets + private_values(task.settings.env, task.cell.axes, words=False)
        )
    sizes = {path.name: path.stat().st_size for path in folder.glob("*.jsonl")}
    write_json(folder / CELL_FILE, {"task": plain_task, "result": plain_result, "sizes": sizes})
    result = decode(CellResult, plain_result, folder / CELL_FILE)
    return StoredCell(id=task.id, cell=task.cell, folder=folder, result=result, task=task)


def load(folder: Path) -> StoredCell | None:
    """None if the cell hasn't finished."""
    path = folder / CELL_FILE
    try:
        stored = decode(_CellFile, read_json(path), path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    for name, size in stored.sizes.items():
        if not (folder / name).is_file() or (folder / name).stat().st_size < size:
            raise DamagedFile(f"{folder / name} was cut short. Run the sweep again to replace that cell.")
    return StoredCell(id=folder.name, cell=stored.task.cell, folder=folder, result=stored.result, task=stored.task)


def load_reads(folder: Path) -> Reads | None:
    """None for a cell whose command never started, and for one that an earlier release stored."""
    try:
        stored = read_json(folder / READS_FILE)
        return Reads(node=stored["node"], key=stored["key"], states=dict(stored["states"]), unknown=stored["unknown"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedFile(f"{folder / READS_FILE} is damaged. Run the sweep again to replace that cell.") from error


def adopt(source: StoredCell, folder: Path, task: CellTask) -> StoredCell:
    """Gives `task` another cell's files, so that each sweep folder is whole by itself."""
    begin(folder)
    try:
        shutil.copytree(
            source.folder,
            folder,
            ignore=lambda parent, _: [CELL_FILE] if Path(parent) == source.folder else [],
            copy_function=_link_or_copy,
            dirs_exist_ok=True,
        )
    except OSError as error:
        raise write_failure(folder, error) from error
    return finish(folder, task, source.result)


def _link_or_copy(source: str, target: str) -> None:
    # Safe to share: a finished cell's files are replaced, never written to.
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
