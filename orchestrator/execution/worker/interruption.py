"""What differs for a cell that is killed after a checkpoint and resumed, or that starts from one."""

import shutil
from dataclasses import replace
from pathlib import Path

from orchestrator.execution.worker.scratch import Scratch
from orchestrator.probe.launch import CHECKPOINT_FOLDER, handover_folder
from orchestrator.records.tasks import CellTask


def kill_is_due(scratch: Scratch) -> bool:
    """The probe has seen a checkpoint finished, and holds the script still."""
    return Path(handover_folder(str(scratch.traces)), "killed").exists()


def resumed_task(task: CellTask, scratch: Scratch) -> CellTask:
    """Also clears what the first process's ranks met through, since the new ones would find them there."""
    for path in (scratch.other_ranks, *scratch.root.glob(f"{scratch.meeting.name}-*")):
        path.unlink(missing_ok=True)
    return replace(task, command=task.settings.resume)


def own_checkpoint(task: CellTask, scratch: Scratch, paths: dict[str, str]) -> dict[str, str]:
    """A job that goes on overwrites its checkpoint, so each cell gets a copy, where the script expects it."""
    item = next((item for item in task.inputs if task.settings.start and item.name == "checkpoint"), None)
    if item is None:
        return paths
    source = Path(paths[item.name])
    target = scratch.copy / (item.inside or Path(CHECKPOINT_FOLDER, source.name))
    # An input that holds the checkpoint is a link to the user's own folder, in which nothing may be replaced.
    if not target.parent.resolve().is_relative_to(scratch.copy):
        target = scratch.copy / CHECKPOINT_FOLDER / source.name
    target.parent.mkdir(parents=True, exist_ok=True)
    if not target.is_dir() or target.is_symlink():
        target.unlink(missing_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copyfile(source, target)
    return paths | {item.name: str(target)}
