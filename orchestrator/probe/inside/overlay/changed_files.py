"""Lists the files that a cell has written."""

from __future__ import annotations

import contextlib
import os
from typing import Dict, Tuple

from .places import written

Listing = Dict[str, Tuple[int, int]]  # path -> size and time of change


class ChangedFiles:
    """The files that have changed in the cell's folders, and those that it wrote anywhere else."""

    def __init__(self, own_folders: list[str]) -> None:
        self._own = own_folders
        self._known = self._listing()

    def forget(self) -> None:
        self._known = self._listing()

    def changed(self) -> list[str]:
        return sorted(path for path, status in self._listing().items() if self._known.get(path) != status)

    def _listing(self) -> Listing:
        walked = (os.path.join(at, name) for own in self._own for at, _, names in os.walk(own) for name in names)
        listing = {}
        for path in (*walked, *written()):
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                listing[path] = (status.st_size, status.st_mtime_ns)
        return listing
