"""Removes the tensors and line records that a command's replays left in the store when it was killed."""

import shutil
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from orchestrator.store.cells import CELL_FILE
from orchestrator.store.sweeps import SWEEP_FILE, Store, Sweep

_REPLAYED = "replayed"  # in the store: an empty file for each sweep that has had replays since the last clean-up
_PASSING = ("files", "lines.*.jsonl", "lockstep*.jsonl", "operators*.jsonl")  # of use only to the command that asked


def note_replays(sweep: Sweep) -> None:
    with suppress(OSError):  # the replay itself reports a store that can't be written
        (folder := sweep.folder.parents[1] / _REPLAYED).mkdir(exist_ok=True)
        (folder / sweep.folder.name).touch()


def remove_replay(folder: Path) -> None:
    (folder / CELL_FILE).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def remove_left_replays(store: Store) -> None:
    for note in store.folder.glob(f"{_REPLAYED}/*"):
        with suppress(Timeout, OSError):
            if not (folder := store.folder / "sweeps" / note.name).joinpath(SWEEP_FILE).exists():
                note.unlink()
                continue
            with Sweep(folder).lock().acquire(timeout=0):
                for replay in {path.parent for pattern in _PASSING for path in folder.glob(f"cells/*/{pattern}")}:
                    remove_replay(replay)
                note.unlink()
