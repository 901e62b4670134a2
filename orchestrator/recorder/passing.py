"""Runs the user's command so that its input, output, signals and status are as they would be without the recorder."""

from __future__ import annotations

import contextlib
import os
import resource
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable, Mapping, NoReturn, Sequence

from orchestrator.execution.worker.output import Lines, Log
from orchestrator.execution.worker.printed_metrics import PrintedMetrics

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_TICK_SECONDS = 0.05


class Signals:
    """Hands each signal on to the command, which may want to save a checkpoint first."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.ending: int | None = None  # the signal after which no further run should start
        for number in (*_ENDING, signal.SIGUSR1, signal.SIGUSR2):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup, which the command inherits
                signal.signal(number, self._hand_on)

    def _hand_on(self, number: int, _frame: Any) -> None:
        self.ending = number if number in _ENDING else self.ending
        if self.process and not (number in (signal.SIGINT, signal.SIGQUIT) and _has_the_keyboard()):
            self.process.send_signal(number)


def _has_the_keyboard() -> bool:
    """Then Ctrl-C has reached the command already."""
    with contextlib.suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


class OutputReader:
    """Keeps the printed metrics and the log in a run's folder."""

    def __init__(self, folder: Path, metrics: Mapping[str, str | None], secrets: list[str]) -> None:
        self._folder, self._log, self._printed = folder, Log(secrets), PrintedMetrics(metrics, secrets)

    def read(self, text: str) -> None:
        self._printed.read(text)
        self._log.add(text)

    def flush(self, *, at_end: bool = False) -> None:
        if at_end:
            self._printed.finish()
            self._log.finish()
        for name, data in (("printed.jsonl", self._printed.take()), ("log.txt", self._log.take())):
            with contextlib.suppress(OSError), (self._folder / name).open("ab") as file:  # a full disk ends no job
                file.write(data)


def run_command(
    command: Sequence[str],
    variables: Mapping[str, str],
    signals: Signals,
    meanwhile: Callable[[], None],
    reader: OutputReader | None,
    *,
    quiet: bool,
) -> int:
    """Gives the status, which is negative after a signal. Without a `reader`, the output isn't touched."""
    output = subprocess.PIPE if reader else subprocess.DEVNULL if quiet else None
    stdin = subprocess.DEVNULL if quiet else None
    unbuffered = {"PYTHONUNBUFFERED": "1"} if reader else {}  # as it would be on the terminal that a pipe now hides
    process = signals.process = subprocess.Popen(
        command, env={**unbuffered, **variables}, stdin=stdin, stdout=output, stderr=output, close_fds=False
    )
    pipes = {Lines(pipe.fileno()): own for own, pipe in ((1, process.stdout), (2, process.stderr)) if pipe}
    while True:
        has_ended = process.poll() is not None
        ready = select.select(list(pipes), [], [], 0 if has_ended else _TICK_SECONDS)[0]
        for pipe in ready:
            assert reader
            # After the end, one read empties the pipe. A process that was left behind may go on writing to it.
            chunk = os.read(pipe.fileno(), 2**20)
            reader.read(pipe.cut(chunk) + ("" if chunk and not has_ended else pipe.rest()))
            if not chunk or not (quiet or _pass_on(chunk, pipes[pipe])):
                (process.stdout if pipes.pop(pipe) == 1 else process.stderr).close()  # type: ignore[union-attr]
        if has_ended:
            signals.process = None
            return process.returncode
        if ready and len(chunk) < 2**12:
            time.sleep(0.005)  # lets lines gather, or every print would wake this process
        meanwhile()


def _pass_on(chunk: bytes, descriptor: int) -> bool:
    """False once the reader has had enough, as `head` does, which the command should then notice too."""
    try:
        while chunk:
            select.select([], [descriptor], [])
            chunk = chunk[os.write(descriptor, chunk) :]
    except OSError:
        return False
    return True


def end_with(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump of the recorder would replace the command's
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
