"""Starts a command under guard.py, so that nothing of it can outlive this process."""

import contextlib
import marshal
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

_GUARD = str(Path(__file__).with_name("guard.py"))
_NUMBER = 12  # characters


class Interrupted(Exception):
    """The guard was ended from outside, so the command has no outcome of its own."""


class Guarded:
    """`scratch` is removed in the end, and `clean_up` is run unless the command succeeded.

    `warm` leads to a process of warm.py, of which the guard and the command are then forks.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        variables: Mapping[str, str],
        folder: Path,
        scratch: Path,
        output: int,
        clean_up: Sequence[str] = (),
        passed: Sequence[int] = (),
        warm: socket.socket | None = None,
    ) -> None:
        self._line, theirs = socket.socketpair()
        self._guard = None
        with theirs:
            descriptors = (theirs.fileno(), *passed)
            if warm:
                socket.send_fds(warm, [b"1"], [theirs.fileno(), output])
            else:
                self._guard = subprocess.Popen(
                    [sys.executable, "-I", "-S", _GUARD, *map(str, descriptors)],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=descriptors,
                    start_new_session=True,
                )
        orders = marshal.dumps(
            {
                "command": list(command),
                "variables": dict(variables),
                "folder": str(folder),
                "scratch": str(scratch),
                "clean_up": list(clean_up),
                "owner": os.getpid(),
            }
        )
        self._line.sendall(b"%*d" % (_NUMBER, len(orders)) + orders)
        self.pid = self._read_number()

    def fileno(self) -> int:
        """Readable once the command and all that it started have ended."""
        return self._line.fileno()

    def status(self) -> int:
        """Waits for the exit status, which is negative after a signal."""
        try:
            return self._read_number()
        except Interrupted:
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
            raise

    def stop(self) -> None:
        """SIGTERM now, and SIGKILL a few seconds later."""
        with contextlib.suppress(OSError):
            self._line.send(b"stop")

    def close(self) -> None:
        """Kills what is left, and waits until it is gone."""
        with self._line, contextlib.suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)
            while select.select([self._line], [], [], 30)[0] and self._line.recv(64):
                pass
        if self._guard:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._guard.wait(5)

    def _read_number(self) -> int:
        try:
            return int(self._line.recv(_NUMBER, socket.MSG_WAITALL))
        except (OSError, ValueError):
            raise Interrupted("the cell's guard process was ended") from None
