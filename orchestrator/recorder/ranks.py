"""Where a launcher starts one recorder for each rank, as `torchrun record.pyz` and `srun` do."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Callable, Iterable, Mapping

from orchestrator.errors import InputError
from orchestrator.files import digest
from orchestrator.recording_file import RecordingFile

_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
)
_OF_THE_JOB = ("SLURM_JOB_ID", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE")
_PATIENCE = 30  # seconds by which another rank may end later
_START_SPREAD = 120  # seconds by which it may have started sooner; an older file is another job's


def own_place() -> tuple[int, int]:
    """This recorder's rank, and how many there are."""
    for names in _LAUNCHERS:
        rank, size = (os.environ.get(name, "") for name in names)
        if rank.isdigit() and size.isdigit():
            return int(rank), int(size)
    return 0, 1


def job_name(out: Path) -> str:
    """The same on all ranks of one job."""
    return digest([out.name, *map(os.environ.get, _OF_THE_JOB)], 12)


def part_of(out: Path, rank: int) -> Path:
    return out.with_name(f"{out.stem}.rank{rank}{out.suffix}") if rank else out


def take_in_parts(
    out: Path, ranks: Iterable[int], runs: Mapping[str, Path], started: float, is_hurried: Callable[[], bool]
) -> list[Path]:
    """Unpacks those ranks' traces beside rank 0's. Gives the files that are then needless."""
    deadline = time.monotonic() + _PATIENCE
    taken = []
    for rank in ranks:
        while not (part := _finished(part_of(out, rank), started)) and time.monotonic() < deadline and not is_hurried():
            time.sleep(0.1)
        if part:
            part.unpack(lambda run, name: runs[run] / name if run in runs and "rank" in name else None)
            taken.append(part.path)
    return taken


def _finished(path: Path, started: float) -> RecordingFile | None:
    try:
        part = RecordingFile(path)
    except InputError:
        return None
    return part if part.manifest.get("finished") and part.manifest.get("created", 0) > started - _START_SPREAD else None
