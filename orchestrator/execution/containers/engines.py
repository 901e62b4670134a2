"""Finds a container engine that answers, and the images that it has."""

import contextlib
import csv
import functools
import io
import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.files import cache_folder, digest
from orchestrator.owned_folders import OwnedFolder
from orchestrator.records.cells import PlacementRequest
from orchestrator.records.environments import Platform
from orchestrator.records.tasks import Containers, Image
from orchestrator.redaction import redact

_ANSWER_SECONDS = 20
_DEFAULT_BASE = re.compile(r"([\w.]+/library/|localhost/)?python:3\.\d+-slim")
_ENGINE_SETTINGS = re.compile(r"ORCH_ENGINE|DOCKER_(HOST|CONTEXT)|CONTAINER(_HOST|S_\w+)")
_SECURITY_OR_ERRORS = "{{range .ServerErrors}}|{{.}}{{else}}{{.SecurityOptions}}{{end}}"
_POINTER_TO_HELP = re.compile(r"(See|Run) '\w+ .*--help'")
_GPU_TOOLS = ("nvidia-ctk", "nvidia-container-runtime-hook")
_DESCRIBE = (
    "uname -m; getconf GNU_LIBC_VERSION 2>/dev/null || echo; "
    "python3 -c 'import platform; print(platform.python_version())' 2>/dev/null || echo"
)


class EngineError(Exception):
    """The engine refused, with this reason."""


@dataclass(frozen=True)
class Engine:
    name: str
    rootless: bool = False  # root in its containers is the user outside

    def call(self, *words: str, seconds: float | None = _ANSWER_SECONDS) -> str:
        try:
            done = subprocess.run(
                [self.name, *words],
                capture_output=True,
                text=True,
                errors="replace",
                stdin=subprocess.DEVNULL,
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            raise EngineError(f"{self.name} gave no answer in {seconds} s") from None
        except OSError as error:
            raise EngineError(f"{self.name}: {error.strerror}") from None
        if done.returncode:
            raise EngineError(redact(_last_complaint(done.stderr)) or f"{self.name} failed")
        return done.stdout

    def inspect(self, image: str) -> dict[str, Any] | None:
        with contextlib.suppress(EngineError, ValueError, IndexError):
            return dict(json.loads(self.call("image", "inspect", image))[0])
        return None


def _last_complaint(errors: str) -> str:
    lines = [line for line in errors.splitlines() if line.strip() and not _POINTER_TO_HELP.match(line)]
    return lines[-1][:300] if lines else ""


def mount_option(path: str, *flags: str) -> str:
    """The container gets the folder or file at the path that it has on the node."""
    fields = io.StringIO()
    csv.writer(fields, lineterminator="").writerow(["type=bind", f"source={path}", f"target={path}", *flags])
    return f"--mount={fields.getvalue()}"


def cells_in_cache() -> Path:
    """For an engine that can't mount TMPDIR, as Colima and snap's Docker can't."""
    (folder := cache_folder() / "cells").mkdir(parents=True, exist_ok=True)
    return folder


@functools.cache
def _answering(name: str, settings: str) -> Engine:
    """`settings` only keys the cache."""
    if name == "podman":
        Engine(name).call("images", "--quiet", "--filter=dangling=true")  # `podman info` takes several times as long
        return Engine(name, rootless=os.getuid() != 0)
    # Before 28.1, the client exits with 0 when its engine is down.
    answer = Engine(name).call("info", f"--format={_SECURITY_OR_ERRORS}")
    security, _, errors = answer.partition("|")
    if errors.strip():
        raise EngineError(redact(_last_complaint(errors).strip()))
    return Engine(name, rootless="rootless" in security)


def engine_named(name: str) -> Engine:
    return _answering(name, engine_settings())


def _installed() -> list[str]:
    chosen = os.environ.get("ORCH_ENGINE")
    return [name for name in ("docker", "podman") if chosen in (None, "", name) and shutil.which(name)]


def engine_settings() -> str:
    return digest(
        [_installed(), {name: value for name, value in os.environ.items() if _ENGINE_SETTINGS.fullmatch(name)}]
    )


def named_images(request: PlacementRequest) -> tuple[str, ...] | None:
    """The images that a matrix names; None if it has no use for containers."""
    if request.runtime == "process":
        return tuple(dict.fromkeys(request.ready_made)) or None
    return tuple(dict.fromkeys([*request.ready_made, *filter(None, [request.image])]))


def look_at_containers(images: Sequence[str], *, pull: bool) -> Containers:
    """Of two engines, the one that has the images wins. Only an image that the user named is ever pulled."""
    engines, errors = [], []
    for name in _installed():
        try:
            engines.append(engine_named(name))
        except EngineError as error:
            errors.append(f"{name}: {error}")
    if not engines:
        chosen = os.environ.get("ORCH_ENGINE")
        absent = f"ORCH_ENGINE is '{chosen}'" if chosen else "neither docker nor podman is installed"
        return Containers(error="; ".join(errors) or absent)
    bases = {engine: [] if images else _default_bases(engine) for engine in engines}
    engine = engines[0]
    if len(engines) > 1:
        engine = max(
            engines, key=lambda engine: len(bases[engine]) + sum(bool(engine.inspect(name)) for name in images)
        )
    trials = _Trials(engine)
    described = {name: trials.describe(name, pull=False) for name in bases[engine]}
    if described and all(image.error for image in described.values()):
        return Containers(error=f"{engine.name}: {next(iter(described.values())).error}")
    named = {name: trials.describe(name, pull=pull) for name in images}
    return Containers(
        engine=engine.name,
        sees_temp=trials.sees_temp,
        gpus=any(map(shutil.which, _GPU_TOOLS)),
        images=named,
        bases={name: image for name, image in described.items() if not image.error},
    )


def _default_bases(engine: Engine) -> list[str]:
    with contextlib.suppress(EngineError):
        names = engine.call("images", "--format={{.Repository}}:{{.Tag}}").split()
        return sorted(filter(_DEFAULT_BASE.fullmatch, names))
    return []


class _Trials:
    """Runs each image once with the mounts that a cell has, which also shows that the engine can run anything."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.sees_temp = True

    def describe(self, name: str, *, pull: bool) -> Image:
        try:
            if name.startswith("-"):
                raise EngineError("that is no image's name")
            found = self._engine.inspect(name) or _pull(self._engine, name, pull)
            machine, libc, python = self._with_mounts(name).split("\n")[:3]
        except (EngineError, ValueError, OSError) as error:
            return Image(error=str(error))
        pythons, libc = (python,) if python else (), libc.removeprefix("glibc ")
        platform = Platform(system="linux", machine=machine, pythons=pythons, libc=libc or None)
        return Image(id=found["Id"].removeprefix("sha256:"), platform=platform)

    def _with_mounts(self, name: str) -> str:
        """New folders, which an engine that has other files than this machine can't have."""
        with OwnedFolder(parent=cells_in_cache()) as cached, OwnedFolder() as temporary:
            with contextlib.suppress(EngineError):
                if self.sees_temp:
                    return self._run(name, cached, temporary)
            with contextlib.suppress(EngineError):
                answer, self.sees_temp = self._run(name, cached), False
                return answer
        self._run(name)
        raise EngineError(
            f"{self._engine.name} can't mount {cache_folder()}. It must run on this machine: share that folder with "
            "it, or set ORCH_CACHE to one that it shares"
        )

    def _run(self, name: str, *folders: Path) -> str:
        options = ["--rm", "--pull=never", "--network=none", "--entrypoint=/bin/sh"]
        options += [mount_option(os.path.realpath(folder)) for folder in folders]
        return self._engine.call("run", *options, name, "-c", _DESCRIBE, seconds=120)


def _pull(engine: Engine, name: str, allowed: bool) -> dict[str, Any]:
    if name.startswith("localhost/"):
        raise EngineError(f"{engine.name} doesn't have it")
    if not allowed:
        raise EngineError(f"{engine.name} doesn't have it yet, and `orch run` will pull it")
    engine.call("pull", "--quiet", name, seconds=None)
    return engine.inspect(name) or {"Id": name}
