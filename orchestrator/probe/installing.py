"""Puts the probe where a Python loads it at start-up."""

from __future__ import annotations

import os
import shlex
import shutil
from pathlib import Path

from orchestrator.files import write_atomically

_HERE = Path(__file__).resolve().parent
_PYTHON_PROGRAMS = ("python", "python3", "torchrun", "accelerate", "deepspeed")
# It takes its own folder off PATH, or a shim of pyenv's could come back to it.
_SHIM = """#!/bin/sh
case ":$PYTHONPATH:" in *:{probe}:*) ;; *) export PYTHONPATH={probe}"${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac
PATH=":$PATH:"
while case "$PATH" in *:{shims}:*) ;; *) false ;; esac; do PATH="${{PATH%%:{shims}:*}}:${{PATH#*:{shims}:}}"; done
PATH="${{PATH#:}}"
PATH="${{PATH%:}}"
exec "${{0##*/}}" "$@"
"""


def probe_files() -> dict[str, bytes]:
    """By their paths in a folder that goes on PYTHONPATH."""
    inside = _HERE / "inside"
    files = {f"_orch_probe/{source.relative_to(inside)}": source.read_bytes() for source in inside.rglob("*.py")}
    return {**files, "sitecustomize.py": (_HERE / "sitecustomize.py").read_bytes()}


def install_probe(folder: Path) -> None:
    """Safe while other cells use that folder."""
    for name, content in probe_files().items():
        target = folder / name
        if not target.exists() or target.read_bytes() != content:
            write_atomically(target, content)


def path_with_shims(program: str, path: str, probe: Path, shims: Path) -> str:
    """A shell script may replace PYTHONPATH. The Python that it then finds on this PATH puts the probe back."""
    if os.path.basename(program).startswith(_PYTHON_PROGRAMS):
        return path
    shims.mkdir(exist_ok=True)
    for name in _PYTHON_PROGRAMS:
        if shutil.which(name, path=path):
            (shims / name).write_text(_SHIM.format(probe=shlex.quote(str(probe)), shims=shlex.quote(str(shims))))
            (shims / name).chmod(0o755)
    return f"{shims}{os.pathsep}{path}"
