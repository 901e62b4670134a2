"""Stage 2: asks the real `orch verify` about cases."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.mutants import launcher
from benchmarks.mutants.cases import Case, Program, environment
from benchmarks.mutants.launcher import LIBRARIES, ORIGINAL, PROGRAM

Answer = dict[str, Any]  # a pair of verify's JSON, with the case's name


def write_project(folder: Path, program: Program, cases: Sequence[Case]) -> None:
    """`CASE=NAME python train.py` runs a case there. The folder doesn't hold the truth."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(program.path, folder / PROGRAM)
    shutil.copy(launcher.__file__, folder / "train.py")
    edits = {case["name"]: {key: case[key] for key in ("file", "offset", "old", "new")} for case in cases}
    for edit in edits.values():  # a stale edit would crash its run, and pass for a fault that orch found
        launcher.compiled((folder if edit["file"] == PROGRAM else LIBRARIES) / edit["file"], edit)
    (folder / "cases.json").write_text(json.dumps({ORIGINAL: None, **edits}, indent=1))


@contextmanager
def _new_project(program: Program, cases: Sequence[Case]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder, "project"), program, cases)
        yield Path(folder, "project")


def ask(program: Program, cases: Sequence[Case]) -> list[Answer]:
    """One call with an empty store, in which each case is compared with the original."""
    names = [case["name"] for case in cases]
    axis = f"env.CASE={','.join([ORIGINAL, *names])}"
    options = ["--json", "--no-explain", "--jobs", "1", "--axis", axis]
    command = [sys.executable, "-m", "orchestrator", "verify", *options, "--", "python", "train.py"]
    with _new_project(program, cases) as folder:
        variables = environment() | {"ORCH_HOME": str(folder.with_name("store"))}
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    try:
        pairs = {pair["labels"][1].rpartition("=")[2]: pair for pair in json.loads(done.stdout)["pairs"]}
        return [{**pairs[name], "name": name} for name in names]
    except (ValueError, KeyError):
        sys.exit(f"orch gave no answer for {program.name}, {axis}:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")


def ask_timed(program: Program, case: Case) -> Answer:
    """Also times the call, and a bare run of each side, all from start to exit."""
    bare_seconds = 0.0
    for name in (ORIGINAL, case["name"]):
        with _new_project(program, [case]) as folder:
            variables, start = environment() | {"CASE": name}, time.monotonic()
            subprocess.run([sys.executable, "train.py"], cwd=folder, env=variables, capture_output=True, check=True)
            bare_seconds += time.monotonic() - start
    start = time.monotonic()
    [answer] = ask(program, [case])
    return answer | {"seconds": time.monotonic() - start, "bare_seconds": bare_seconds}
