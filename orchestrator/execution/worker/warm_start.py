"""Keeps warm processes on a worker, so that trials pay for their imports once."""

import json
import os
import socket
import sys
from pathlib import Path

from orchestrator.execution.commands import PYTHON, needs_launcher
from orchestrator.execution.guarded import Guarded, Interrupted
from orchestrator.execution.worker.launching import Launch
from orchestrator.execution.worker.scratch import Scratch
from orchestrator.owned_folders import OwnedFolder
from orchestrator.records.tasks import CellTask

_PROGRAM = str(Path(__file__).parents[1] / "warm.py")
_OF_ONE_CELL = ("ORCH_PROBE", "PET_MASTER_PORT", "PWD")
_IMPORT_SECONDS = 300
_MOST_KEPT = 2  # one for each side


class WarmProcess:
    """It ends when this process does."""

    def __init__(self, python: str, variables: dict[str, str], modules: tuple[str, ...]) -> None:
        self.key = (python, variables, modules)
        self._folder = OwnedFolder("orch-warm-")
        self.requests, theirs = socket.socketpair()
        with theirs, open(os.devnull, "wb") as nowhere:
            self._process = Guarded(
                [python, _PROGRAM, str(theirs.fileno())],
                variables=variables,
                folder=self._folder.path,
                scratch=self._folder.path,
                output=nowhere.fileno(),
                passed=[theirs.fileno()],
            )
        self.requests.settimeout(_IMPORT_SECONDS)
        try:
            self.requests.sendall(json.dumps(modules).encode() + b"\n")
            self.is_ready = bool(self.requests.recv(1))
        except OSError:
            self.is_ready = False

    def close(self) -> None:
        self.requests.close()
        self._process.close()
        self._folder.remove()


_kept: list[WarmProcess] = []


def start_warm(task: CellTask, launch: Launch, scratch: Scratch, output: int) -> Guarded | None:
    """None unless the cell is a plain `python FILE` on Linux, where a fork is safe until CUDA starts."""
    python, script = [*launch.command, ""][:2]
    is_plain = (
        PYTHON.fullmatch(os.path.basename(python)) and script.endswith(".py") and not needs_launcher(task, scratch.copy)
    )
    if not (task.preload and is_plain and sys.platform == "linux" and task.placement.runtime == "process"):
        return None
    if str(scratch.root) in python or ("/" in python and not python.startswith("/")):
        return None
    variables = {name: value for name, value in launch.variables.items() if not name.startswith(_OF_ONE_CELL)}
    paths = variables["PYTHONPATH"].split(":")[1:]  # after the probe's
    variables["PYTHONPATH"] = ":".join(path for path in paths if path[:1] == "/" and str(scratch.root) not in path)
    key = (python, variables, task.preload)
    warm = next((each for each in _kept if each.key == key), None) or WarmProcess(*key)
    _kept[:] = [warm, *(each for each in _kept if each is not warm)]
    if len(_kept) > _MOST_KEPT:
        _kept.pop().close()
    if not warm.is_ready:
        return None
    try:
        return Guarded(
            launch.command,
            variables=launch.variables,
            folder=scratch.copy,
            scratch=scratch.root,
            output=output,
            warm=warm.requests,
        )
    except (OSError, Interrupted):
        warm.is_ready = False
        return None
