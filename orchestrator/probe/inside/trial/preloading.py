"""Notes the installed modules that a warm process may import in this script's stead."""

from __future__ import annotations

import atexit
import json
import os
import sys
from typing import Any

from ..process import trace
from ..process.frames import is_script
from ..process.imports import module_files

_before_settings: list[list[str]] = []


def note_imports() -> None:
    sys.addaudithook(_hear)
    atexit.register(_write, os.getpid())


def _installed() -> list[str]:
    return [name for name, file in module_files().items() if isinstance(file, str) and "-packages/" in file]


def _hear(event: str, _arguments: Any) -> None:
    """A library may read a variable as it is imported, so what comes after the script sets one isn't listed."""
    if event in ("os.putenv", "os.unsetenv") and not _before_settings:
        frame: Any = sys._getframe(1)
        while frame is not None and not (is_script(frame) or frame.f_code.co_name == "<module>"):
            frame = frame.f_back
        if frame is not None and is_script(frame):
            _before_settings.append(_installed())


@trace.guarded
def _write(pid: int) -> None:
    if pid == os.getpid() and "torch" in sys.modules:
        with open(os.path.join(os.environ["ORCH_PROBE_FOLDER"], f"imports.{pid}.json"), "w") as file:
            json.dump([*_before_settings, _installed()][0], file)
