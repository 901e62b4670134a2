"""Finds a container engine that answers, and the images that it has."""

import contextlib
import functools
import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.files import digest
from orchestrator.records.cells import PlacementRequest
from orchestrator.records.environments import Platform
from orchestrator.records.tasks import Containers, Image
from orchestrator.redaction import redact

_ANSWER_SECONDS = 20
_DEFAULT_BASE = re.compile(r"([\w.]+/library/|localhost/)?python:3\.\d+-slim")
_ENGINE_SETTINGS = re.compile(r"ORCH_ENGINE|DOCKER_(HOST|CONTEXT)|CONTAINER(_HOST|S_\w+)")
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
            raise EngineError(redact(done.stderr.strip().rpartition("\n")[2][:300]) or f"{self.name} failed")
        return done.stdout

    def inspect(self, image: str) -> dict[str, Any] | None:
        with contextlib.suppress(EngineError, ValueError, IndexError):
            return dict(json.loads(self.call("image", "inspect", image))[0])
        return None


@functools.cache
def _answering(name: str, settings: str) -> Engine:
    """`settings` only keys the cache."""
    if name == "podman":
        Engine(name).call("images", "--quiet", "--filter=dangling=true")  # `podman info` takes several times as long
        return Engine(name, rootless=os.getuid() != 0)
    return Engine(name, rootless="rootless" in Engine(name).call("info", "--format={{.SecurityOptions}}"))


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
    described = {name: _describe(engine, name, pull=False) for name in bases[engine]}
    if described and all(image.error for image in described.values()):
        return Containers(error=f"{engine.name}: {next(iter(described.values())).error}")
    return Containers(
        engine=engine.name,
        gpus=any(map(shutil.which, _GPU_TOOLS)),
        images={name: _describe(engine, name, pull=pull) for name in images},
        bases={name: image for name, image in described.items() if not image.error},
    )


def _default_bases(engine: Engine) -> list[str]:
    with contextlib.suppress(EngineError):
        names = engine.call("images", "--format={{.Repository}}:{{.Tag}}").split()
        return sorted(filter(_DEFAULT_BASE.fullmatch, names))
    return []


def _describe(engine: Engine, name: str, *, pull: bool) -> Image:
    """Runs the image once, which also shows that the engine can run anything at all."""
    try:
        if name.startswith("-"):
            raise EngineError("that is no image's name")
        found = engine.inspect(name) or _pull(engine, name, pull)
        options = ("--rm", "--pull=never", "--network=none", "--entrypoint=/bin/sh")
        lines = engine.call("run", *options, name, "-c", _DESCRIBE, seconds=120).split("\n")
        machine, libc, python = lines[:3]
    except (EngineError, ValueError) as error:
        return Image(error=str(error))
    platform = Platform(
        system="linux", machine=machine, pythons=(python,) if python else (), libc=libc.removeprefix("glibc ") or None
    )
    return Image(id=found["Id"].removeprefix("sha256:"), platform=platform)


def _pull(engine: Engine, name: str, allowed: bool) -> dict[str, Any]:
    if name.startswith("localhost/"):
        raise EngineError(f"{engine.name} doesn't have it")
    if not allowed:
        raise EngineError(f"{engine.name} doesn't have it yet, and `orch run` will pull it")
    engine.call("pull", "--quiet", name, seconds=None)
    return engine.inspect(name) or {"Id": name}
