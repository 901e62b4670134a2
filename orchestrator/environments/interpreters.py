"""Finds this machine's Pythons: on PATH, those of pyenv, conda and uv, and those that orch fetched."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from orchestrator.files import cache_folder

OLDEST_PYTHON = (3, 8)  # the probe's
FETCHED_MARKER = "complete"  # written last in the folder of a fetched Python

_PROGRAM = re.compile(r"python3(\.\d+)?")
_ASK_VERSION = (
    "import sys\n"
    "if sys.implementation.name == 'cpython' and 't' not in sys.abiflags and sys.version_info[3] == 'final':\n"
    "    print('%d.%d.%d' % sys.version_info[:3])"
)


def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers of a version: (3, 10, 9) for "3.10.9rc1"."""
    leading = re.match(r"\d{1,9}(\.\d{1,9})*", version)
    return tuple(map(int, leading[0].split("."))) if leading else ()


def minor(version: str) -> str:
    return ".".join(map(str, numbers(version)[:2]))


def matching(wanted: str, versions: Iterable[str]) -> str | None:
    """The newest of `versions` that starts with `wanted`, as 3.10.13 does with 3.10."""
    start = numbers(wanted)
    return max((version for version in versions if numbers(version)[: len(start)] == start), key=numbers, default=None)


def find_interpreters(variables: Mapping[str, str] | None = None) -> dict[str, Path]:
    """Each usable version and a Python that has it."""
    variables = os.environ if variables is None else variables
    lasting = _by_version([*_programs(_folders(variables)), Path(sys.executable)])
    # conda environments come and go, and take with them whatever was built on their Python. They only fill gaps.
    covered = set(map(minor, lasting))
    in_conda = _by_version(_programs(_conda_folders(variables)))
    return lasting | {version: program for version, program in in_conda.items() if minor(version) not in covered}


def fetched_pythons(variables: Mapping[str, str]) -> Path:
    return cache_folder(variables) / "environments/pythons"


def install_command(version: str) -> str:
    """It works as it is typed: the uv that comes with orch needn't be on PATH."""
    uv = "uv" if shutil.which("uv") else shutil.which("uv", path=Path(sys.executable).parent) or "uv"
    return shlex.join([uv, "python", "install", version])


def _by_version(programs: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for program in dict.fromkeys(path.resolve() for path in programs):
        version = _version_of(program)
        if numbers(version) >= OLDEST_PYTHON:
            found.setdefault(version, program)
    return found


def _programs(folders: Iterable[Path]) -> Iterator[Path]:
    for folder in folders:
        with suppress(OSError):
            yield from (folder / name for name in sorted(os.listdir(folder)) if _PROGRAM.fullmatch(name))


def _folders(variables: Mapping[str, str]) -> Iterator[Path]:
    home = Path(variables.get("HOME") or Path.home())
    for entry in variables.get("PATH", os.defpath).split(os.pathsep):
        if Path(entry).name == "shims":  # a shim's Python depends on the current folder
            yield from sorted(Path(entry).parent.glob("versions/*/bin"))
        elif os.path.isabs(entry):
            yield Path(entry)
    data = Path(variables.get("XDG_DATA_HOME") or home / ".local/share")
    for root in (
        Path(variables.get("PYENV_ROOT") or home / ".pyenv") / "versions",
        Path(variables.get("UV_PYTHON_INSTALL_DIR") or data / "uv/python"),
    ):
        yield from sorted(root.glob("*/bin"))
    yield from sorted(marker.parent / "bin" for marker in fetched_pythons(variables).glob(f"*/{FETCHED_MARKER}"))


def _conda_folders(variables: Mapping[str, str]) -> Iterator[Path]:
    home = Path(variables.get("HOME") or Path.home())
    if conda := variables.get("CONDA_EXE"):
        yield Path(conda).parent
    yield from sorted(Path(variables.get("MAMBA_ROOT_PREFIX") or home / "micromamba").glob("envs/*/bin"))
    with suppress(OSError, UnicodeError):
        yield from (Path(line) / "bin" for line in (home / ".conda/environments.txt").read_text().splitlines() if line)


@cache
def _version_of(program: Path) -> str:
    try:
        command = [str(program), "-I", "-S", "-c", _ASK_VERSION]
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
        ).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""
