"""Keeps each run's writes from the user's files and from the other runs."""

from __future__ import annotations

import contextlib
import itertools
import os
from pathlib import Path
from typing import Sequence

from orchestrator.recorder.plan import PlannedRun


class Overlays:
    """One whole run of the user's command writes in place. Of several, each one's files stay beside the recording."""

    def __init__(self, runs: Sequence[PlannedRun], folder: Path, out: Path) -> None:
        """`folder` is temporary, and shared by the recorders of all ranks."""
        self._folder, self._out = folder, out
        self._whole = [run for run in runs if not run.steps]

    def variables(self, run: PlannedRun, name: str) -> dict[str, str]:
        if self._whole == [run]:
            return {"ORCH_PROBE_OVERLAY": "", "ORCH_PROBE_TRIAL": ""}
        overlay = self._folder / f"overlay{name}"
        overlay.mkdir(exist_ok=True)
        if not run.steps:
            kept = self._kept_folder() / f"seed-{run.seed}"
            kept.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                (overlay / "files").symlink_to(kept)
        return {"ORCH_PROBE_OVERLAY": str(overlay), "ORCH_PROBE_TRIAL": "1" if run.steps else ""}

    def kept(self) -> Path | None:
        """Once the runs are over: the folder with their files, unless they wrote none."""
        if not (self._folder / "kept").is_symlink():
            return None
        kept = self._kept_folder()
        for folder, _, _ in os.walk(kept, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        return kept if kept.exists() else None

    def _kept_folder(self) -> Path:
        """The first rank to ask chooses a name that is free."""
        names = (f"{self._out.stem}-files{f'-{number}' if number > 1 else ''}" for number in itertools.count(1))
        free = next(path for path in map(self._out.with_name, names) if not os.path.lexists(path))
        with contextlib.suppress(FileExistsError):
            (self._folder / "kept").symlink_to(free)
        return Path(os.readlink(self._folder / "kept"))
