"""`orch clean`: removes old sweep folders. Baselines, the nights' records and MLflow's runs always stay."""

import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import Timeout

from orchestrator.errors import InputError, OrchError
from orchestrator.files import cache_folder
from orchestrator.owned_folders import remove_abandoned
from orchestrator.store.leftovers import remove_left_replays
from orchestrator.store.nights import sweeps_to_keep
from orchestrator.store.sweeps import SWEEP_FILE, Store, Sweep


@dataclass
class Cleaning:
    removed: list[str] = field(default_factory=list)
    running: list[str] = field(default_factory=list)  # would have gone, but a driver is at work there
    kept: int = 0


def clean(named: Sequence[str], *, keep: int, nights: int, environments: bool, dry_run: bool) -> Cleaning:
    store = Store()
    chosen = [_named(store, text) for text in named] if named else _old_sweeps(store, keep, nights)
    if environments and (busy := [sweep.id for sweep in store.sweeps() if sweep.is_running()]):
        raise InputError(f"{busy[0]} is running and may need its environments. Clean them when it has ended.")
    cleaning = Cleaning(kept=len(store.folders()))
    for sweep in {sweep.id: sweep for sweep in chosen}.values():
        try:
            with sweep.lock().acquire(timeout=0):
                if not dry_run:
                    # Without this file the folder is no sweep, so an interruption leaves no half of one.
                    (sweep.folder / SWEEP_FILE).unlink()
                    _remove(sweep.folder)
        except Timeout:
            cleaning.running.append(sweep.id)
        else:
            cleaning.removed.append(sweep.id)
            cleaning.kept -= 1
    if environments and (built := cache_folder() / "environments").is_dir():
        cleaning.removed.append(str(built))
        if not dry_run:
            _remove(built)
    return cleaning


def remove_leftovers() -> None:
    """What an orch that was killed left behind. One that still runs keeps its own."""
    with suppress(OSError):  # the current folder may be gone
        remove_abandoned(Path.cwd(), cache_folder() / "cells")
        remove_left_replays(Store())


def _named(store: Store, text: str) -> Sweep:
    sweep = store.find(text)
    if sweep.folder.parent != store.folder / "sweeps":
        raise InputError(f"{sweep.folder} isn't in the store {store.folder}. Set ORCH_HOME, or delete it yourself.")
    return sweep


def _old_sweeps(store: Store, keep: int, nights: int) -> list[Sweep]:
    needed = sweeps_to_keep(store, nights)
    newer: Counter[tuple[str, str]] = Counter()
    old = []
    for sweep in store.sweeps():
        group = (sweep.matrix.name, sweep.manifest.kind)
        if sweep.id not in needed and (sweep.manifest.kind == "nightly" or newer[group] >= keep):
            old.append(sweep)
        newer[group] += 1
    return old


def _remove(folder: Path) -> None:
    try:
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
    except OSError as error:
        raise OrchError(f"Can't remove {error.filename or folder}: {error.strerror}. Check its permissions.") from error
