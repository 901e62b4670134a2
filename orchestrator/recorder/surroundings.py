"""What a recorded run ran on: its packages, hardware, settings and code."""

from __future__ import annotations

import contextlib
import json
import os
import platform
import re
import subprocess
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

from orchestrator.probe.inside.inspection.bulk import is_bulky
from orchestrator.probe.inside.process.file_access import SETTINGS_FILES
from orchestrator.probe.inside.process.portable import SURROUNDINGS, code_digest
from orchestrator.recording_file import numerical_variables

SHORT = "short:"  # before the digest of a file that could be guessed from it
_INSTALLED = re.compile(r"([\w.]+)-(\d[^-]*)(?:-py[\d.]+)?\.(?:dist|egg)-info")
_SETTINGS_FILES = (".sh", ".json", *SETTINGS_FILES)
_LARGEST_SETTINGS_FILE = 2**20


def records_in(path: Path, kind: str = "") -> Iterator[dict[str, Any]]:
    """With `kind`, only the lines of that type."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            if kind.encode() in line[:24]:
                with contextlib.suppress(ValueError):  # it is still being written
                    yield json.loads(line)


def surroundings_of(folder: Path, kind: str) -> list[dict[str, Any]]:
    return list(records_in(folder / f"{SURROUNDINGS}.jsonl", f'"{kind}"'))


def environment_of(folder: Path) -> dict[str, Any]:
    """Of the Python that imported torch, which need not be the recorder's."""
    pythons = sorted(surroundings_of(folder, "python"), key=lambda python: python["has_torch"])
    found: dict[str, Any] = {
        "facts": {**_machine(), **facts_seen(observed_in(folder))},
        "variables": numerical_variables(os.environ),
    }
    if pythons:
        found.update(python=pythons[-1]["version"], **_packages(pythons[-1]["prefix"], tuple(pythons[-1]["paths"])))
    return found


def facts_seen(observed: Mapping[str, Any]) -> dict[str, str]:
    facts = {name: str(observed[name]) for name in ("device", "gpu", "cuda", "cudnn") if observed.get(name)}
    return {"gpu": "none", **facts} if facts.get("device") == "cpu" else facts


@lru_cache(maxsize=None)
def _packages(prefix: str, paths: tuple[str, ...]) -> dict[str, Any]:
    """By the names of their folders, so that nothing is imported. The first on the path is the one in use."""
    packages: dict[str, str] = {}
    local = []
    for path in paths:
        with contextlib.suppress(OSError):
            for found in filter(None, map(_INSTALLED.fullmatch, sorted(os.listdir(path)))):
                if (name := re.sub(r"[_.]+", "-", found[1]).lower()) not in packages:
                    packages[name] = found[2]
                    local += [name] * _is_local(Path(path, found[0]))
    conda = [record.stem.rsplit("-", 2) for record in sorted(Path(prefix).glob("conda-meta/*-*-*.json"))]
    return {"packages": dict(sorted(packages.items())), "local": local, "conda": conda}


def _is_local(metadata: Path) -> bool:
    """Installed from a folder or an address. conda's packages name the folder that they were built in."""
    with contextlib.suppress(OSError):
        return (metadata / "direct_url.json").exists() and (metadata / "INSTALLER").read_bytes().strip() != b"conda"
    return False


@lru_cache(maxsize=None)
def _machine() -> dict[str, str]:
    facts = {"os": f"{platform.system()} {platform.machine()}", "libc": platform.libc_ver()[1]}
    for name, path, pattern in (
        ("cpu", "/proc/cpuinfo", r"model name\s*: (.+)"),
        ("driver", "/proc/driver/nvidia/version", r" (\d+\.[\d.]+) "),
    ):
        with contextlib.suppress(OSError):
            facts[name] = (re.search(pattern, Path(path).read_text(errors="replace")) or ("", ""))[1]
    if sys.platform == "darwin":
        facts["os"] = f"macOS {platform.mac_ver()[0]} {platform.machine()}"
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            facts["cpu"] = subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    return {name: value for name, value in facts.items() if value}


def settings_files(command: Sequence[str]) -> dict[str, str]:
    """The digest of each shell script or settings file that the command names, by its name."""
    found = {}
    for path in (Path(word.rpartition("=")[2]) for word in command if word.endswith(_SETTINGS_FILES)):
        with contextlib.suppress(OSError):
            if path.is_file() and path.stat().st_size <= _LARGEST_SETTINGS_FILE:
                text = path.read_text(encoding="utf-8", errors="replace")
                found[path.name] = SHORT * (not is_bulky(text.encode())) + code_digest(text)
    return found


def observed_in(folder: Path) -> dict[str, Any]:
    """The versions, device and flags that the probe saw."""
    observed: dict[str, Any] = {}
    for record in records_in(min(folder.glob("trace*.jsonl"), default=folder / "trace.jsonl"), '"observed"'):
        observed.update(record)
    return observed
