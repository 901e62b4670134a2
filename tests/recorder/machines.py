"""Records scripts as a user on another machine would: with the one-file recorder, in a folder of their own."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from orchestrator.recorder.standalone import write_standalone
from orchestrator.store.traces import read_trace

QUIET = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


@cache
def recorder():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    write_standalone(folder / "record.pyz")
    return folder / "record.pyz"


def variables(env=None):
    own = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return own | QUIET | (env or {})


def record(folder, *words, env=None, status=0, python=sys.executable, **options):
    """The recorder itself gets no installed package."""
    command = [python, "-S", recorder(), *map(str, words)]
    done = subprocess.run(command, cwd=folder, env=variables(env), capture_output=True, text=True, **options)
    assert status is None or done.returncode == status, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def manifest(path):
    return json.loads(members(path)["recording.json"])


def trace(path, run=-1, rank=0):
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path) as archive:
        archive.extractall(folder)
        return read_trace(Path(folder, "runs", manifest(path)["runs"][run]["name"]), rank)


def repacked(path, target, change):
    """`change` takes the members by name, and edits them in place."""
    found = members(path)
    change(found)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in found.items():
            archive.writestr(name, content)
    return target
