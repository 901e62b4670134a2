"""Builds a cell's image on its node, from the same lock as its virtual environment. Images are cached by content."""

import contextlib
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from orchestrator.assets import asset_folder
from orchestrator.environments.build.building import BuildError, checks_of_local_wheels
from orchestrator.environments.index.pip_settings import read_pip_settings, unmask
from orchestrator.environments.index.uv import UvFailure, exclusively, run_uv
from orchestrator.environments.interpreters import minor
from orchestrator.environments.platforms import uv_target
from orchestrator.errors import OrchError
from orchestrator.execution.containers.engines import Engine, EngineError, engine_named
from orchestrator.files import cache_folder, digest
from orchestrator.records.environments import Environment, Platform
from orchestrator.records.tasks import CellTask, Node

_SHEBANG = b"#!/opt/orch/bin/python\n"


def engine_for(node: Node) -> Engine:
    try:
        return engine_named(node.containers.engine or "docker")
    except EngineError as error:
        raise _lost(node, f"its container engine doesn't answer ({error})") from None


def provide_image(task: CellTask, node: Node) -> tuple[str, dict[str, Any]]:
    """The name of the cell's image, and the settings that the image holds, such as Env and Entrypoint."""
    engine, base = engine_for(node), str(task.placement.image)
    if task.placement.ready_made:
        return base, _checked(engine, task, node)["Config"]
    dockerfile = asset_folder("docker") / "Dockerfile"
    key = digest([task.placement.image_id, task.environment.key, dockerfile.read_text()])
    name = f"localhost/orch-cell:{key}"
    if not (found := engine.inspect(name)):
        _checked(engine, task, node)
        with exclusively(cache_folder() / "images" / f"{key}.lock"):
            if not engine.inspect(name):
                _build(engine, name, task, _platform_of(base, node), cache_folder() / "images" / key)
        found = engine.inspect(name) or {}
    return name, found.get("Config", {})


def _checked(engine: Engine, task: CellTask, node: Node) -> dict[str, Any]:
    """A cell's identity holds the image's id, so a tag that has moved since must not run."""
    name = str(task.placement.image)
    if not (found := engine.inspect(name)) and name in node.containers.images and not name.startswith("localhost/"):
        with contextlib.suppress(EngineError):  # the user named it, and this node came after the others had pulled it
            engine.call("pull", "--quiet", name, seconds=None)
        found = engine.inspect(name)
    if not found or found["Id"].removeprefix("sha256:") != task.placement.image_id:
        raise _lost(node, f"the image {task.placement.image} is gone or has changed")
    return found


def _lost(node: Node, what: str) -> OrchError:
    return OrchError(
        f"Cells were placed in containers on {node.name}, but {what}. Put that right and run again to resume, "
        "or run with --fresh to choose anew."
    )


def _platform_of(base: str, node: Node) -> Platform:
    image = (node.containers.images | node.containers.bases).get(base)
    return image.platform if image and image.platform else node.platform


def _build(engine: Engine, name: str, task: CellTask, platform: Platform, context: Path) -> None:
    shutil.rmtree(context, ignore_errors=True)
    try:
        (context / "packages" / "bin").mkdir(parents=True)
        _install(task.environment, platform, context / "packages")
        _point_at_the_images_python((context / "packages" / "bin").rename(context / "scripts"))
        shutil.copyfile(asset_folder("docker") / "Dockerfile", context / "Dockerfile")
        options = ["--pull=never", "--layers=false"] if engine.name == "podman" else ["--force-rm"]
        values = [f"--build-arg=BASE={task.placement.image}", f"--build-arg=PYTHON={minor(task.environment.python)}"]
        engine.call(
            "build", "--quiet", "--network=none", *options, *values, f"--tag={name}", str(context), seconds=None
        )
    except (UvFailure, EngineError, OSError) as error:
        raise BuildError(f"The image can't be built on {task.placement.image}: {error}") from error
    finally:
        shutil.rmtree(context, ignore_errors=True)


def _install(environment: Environment, platform: Platform, target: Path) -> None:
    if not environment.requirements:
        return
    settings = read_pip_settings().for_environment(environment)
    words = [
        *("pip", "install", "--no-deps", f"--target={target}", f"--python={sys.executable}"),
        *(f"--python-version={minor(environment.python)}", f"--python-platform={uv_target(platform)}"),
    ]
    lines = "\n".join(unmask(line, environment.origins) for line in environment.requirements)
    with checks_of_local_wheels(environment, settings, os.environ) as checks:
        run_uv([*words, *settings.uv_options(), *checks, "-r", "-"], settings, folder=Path("/"), stdin=lines)
    for record in target.glob("*.dist-info/direct_url.json"):
        record.unlink()  # an address, which may hold a token


def _point_at_the_images_python(scripts: Path) -> None:
    for script in scripts.iterdir():
        content = script.read_bytes()
        # For a long path, or one with spaces, the first three lines stand in for the shebang.
        *head, body = content.split(b"\n", 3 if content.startswith(b"#!/bin/sh\n'''exec'") else 1)
        if content.startswith(b"#!") and os.fsencode(Path(sys.executable).parent) in b"".join(head):
            script.unlink()  # it may be a link into uv's cache
            script.write_bytes(_SHEBANG + body)
            script.chmod(0o755)
