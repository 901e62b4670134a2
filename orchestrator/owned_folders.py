"""Temporary folders that the next command removes if their owner was killed.

The owner holds a lock on the folder, which the system frees when it dies. A lock on a folder counts only on one
machine, so a mark inside says which.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
from pathlib import Path

_MARK = f".orch-owned-{hashlib.sha256(os.fsencode(os.uname().nodename)).hexdigest()[:12]}"


class OwnedFolder:
    def __init__(self, prefix: str = "orch-", parent: Path | None = None, *, name: str | None = None) -> None:
        """Names start with `orch-` or `.orch-`. Processes that give the same `name` own the folder together."""
        while True:
            self.path = Path(parent or "", prefix + name) if name else Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
            self.path.mkdir(mode=0o700, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):  # an abandoned one of that name was being removed
                self.lock: int | None = os.open(self.path, os.O_RDONLY)
                try:
                    fcntl.flock(self.lock, fcntl.LOCK_SH)
                except OSError:
                    return  # a file system without locks, on which nobody can tell if the owner lives
                os.close(os.open(_MARK, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=self.lock))
                return

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.remove()

    def remove(self) -> None:
        _remove(self.path)
        if self.lock is not None:
            os.close(self.lock)
            self.lock = None


def remove_abandoned(*parents: Path | None) -> None:
    """In these folders and in the temporary one."""
    for parent in {Path(tempfile.gettempdir()), Path("/tmp"), *filter(None, parents)}:
        with contextlib.suppress(OSError):
            for name in os.listdir(parent):
                if name.startswith(("orch-", ".orch-")):
                    _remove_if_abandoned(parent / name)


def _remove_if_abandoned(folder: Path) -> None:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        stack.callback(os.close, lock)
        if os.stat(_MARK, dir_fd=lock).st_uid == os.getuid():
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(folder)


def _remove(folder: Path) -> None:
    """The mark goes last, so that a kill during the removal leaves a folder that is still known."""
    with contextlib.suppress(OSError):
        for inner in list(folder.iterdir()):
            shutil.rmtree(inner, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)
