"""Runs a cell in a container that sees the cell's folder and inputs at the paths that they have on the node."""

import os
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.environments.build.activation import workdir_path
from orchestrator.execution.containers.engines import Engine, mount_option
from orchestrator.execution.containers.images import engine_for, provide_image
from orchestrator.execution.hardware import installed_gpus, visible_gpus
from orchestrator.execution.workdir.inputs import path_on_node
from orchestrator.execution.worker.launching import Launch, with_probe
from orchestrator.execution.worker.scratch import Scratch
from orchestrator.execution.worker.variables import cell_variables, inherited_variables
from orchestrator.records.tasks import CellTask, Node

_OF_THE_HOST = re.compile(
    r"(CONDA|PYENV|VIRTUAL|XDG|SSH|DBUS|NVIDIA|LD|DYLD|LC|RAY|BASH_FUNC)_.*|LANG|HOSTNAME|PYTHONPATH"
)
_WRAPPER = re.compile(r".*(entrypoint[^/]*|\.sh|tini|dumb-init)|--")
# Process 1 ignores signals that it has no handler for, even its own abort(), so a shell takes that place.
# Many images have python3 and no python.
_PROCESS_ONE = (
    'if [ "$1" = python ] && ! command -v python >/dev/null; then shift; set -- python3 "$@"; fi; "$@"; exit $?'
)
_ENGINE_FAILED = 125


def as_container(
    task: CellTask, node: Node, scratch: Scratch, command: list[str], outer: Mapping[str, str], gpus: str
) -> Launch:
    engine = engine_for(node)
    image, settings = provide_image(task, node)
    name = f"orch-{uuid.uuid4().hex[:16]}"
    entrypoint: list[str] = settings.get("Entrypoint") or []
    wrapper: list[str] = entrypoint if entrypoint and _WRAPPER.fullmatch(entrypoint[-1]) else []
    inside = [*wrapper, "/bin/sh", "-c", _PROCESS_ONE, "sh", *command]
    options = [
        *("--rm", f"--name={name}", "--label=orch=cell", "--pull=never", "--log-driver=none", "--network=host"),
        *("--security-opt=label=disable", f"--workdir={scratch.copy}", f"--entrypoint={inside[0]}"),
        "--user=0:0" if engine.rootless else f"--user={os.getuid()}:{os.getgid()}",
        *_mounts(task, scratch),
        *limit_options(engine, task, node),
        *gpu_options(engine, gpus),
        *_variable_options(_variables(task, scratch, outer, settings), scratch.root / "variables"),
    ]
    at_once = ("--time=0",) if engine.name == "podman" else ()
    return Launch(
        [engine.name, "run", *options, image, *inside[1:]], dict(outer), (engine.name, "rm", "-f", *at_once, name)
    )


def engine_failure(status: int, log: str) -> str | None:
    """The reason, if it was the engine that failed and not the command."""
    errors = re.findall(r"^(?:Error|docker): .*", log, re.MULTILINE)
    if not errors or status not in (_ENGINE_FAILED, 126, 127):
        return None
    is_unshared = re.search("bind source path does not exist|Mounts denied|statfs", errors[-1])
    return errors[-1][:300] + (" Share that path with the engine, or move it." if is_unshared else "")


def _mounts(task: CellTask, scratch: Scratch) -> list[str]:
    inputs = dict.fromkeys(path_on_node(item) for item in task.inputs if item.location)
    return [
        mount_option(str(scratch.root)),
        *(mount_option(path, "readonly") for path in (str(scratch.probe), *inputs)),
    ]


def limit_options(engine: Engine, task: CellTask, node: Node) -> list[str]:
    memory = task.placement.resources.memory
    # DataLoader workers hand their batches over in shared memory, of which a container has 64 MB by default.
    options = [f"--shm-size={memory or node.memory // 2}"]
    if memory:
        options += [f"--memory={memory}", f"--memory-swap={memory}"]
    # Docker's containers are children of its daemon, so they don't inherit the CPUs that orch was given.
    if (
        engine.name == "docker"
        and hasattr(os, "sched_getaffinity")
        and len(cpus := os.sched_getaffinity(0)) != os.cpu_count()
    ):
        options.append(f"--cpuset-cpus={','.join(map(str, sorted(cpus)))}")
    return options


def gpu_options(engine: Engine, gpus: str) -> list[str]:
    if not gpus:
        return ["--env=NVIDIA_VISIBLE_DEVICES=void"]
    # By UUID, since the engine may number the GPUs otherwise than a Slurm job does.
    devices = gpus.split(",") if "MIG-" in gpus else [gpu.uuid for gpu in visible_gpus(installed_gpus(), gpus)]
    if engine.name == "podman":
        return [f"--device=nvidia.com/gpu={device}" for device in devices]
    return [f'--gpus="device={",".join(devices)}"']


def _variables(task: CellTask, scratch: Scratch, outer: Mapping[str, str], settings: dict[str, Any]) -> dict[str, str]:
    of_the_image = dict(entry.partition("=")[::2] for entry in settings.get("Env") or [])
    inherited = inherited_variables(outer, task.snapshot.workdir, scratch.copy)
    mounted = (str(scratch.root), *(item.location for item in task.inputs if item.location))
    variables = {
        name: value
        for name, value in inherited.items()
        if name not in of_the_image and not _OF_THE_HOST.fullmatch(name) and _exists_inside(value, mounted)
    }
    (scratch.root / "home").mkdir(exist_ok=True)
    if "HOME" not in of_the_image:
        variables["HOME"] = str(scratch.root / "home")
    variables |= {"USER": outer.get("USER", "orch")} | task.environment.variables | cell_variables(task, "")
    if task.placement.backend == "cuda":
        del variables["CUDA_VISIBLE_DEVICES"]  # it has only its own
    if task.settings.world_size:
        variables |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    paths = [
        *workdir_path(task.environment, scratch.copy),
        *(entry for entry in inherited.get("PYTHONPATH", "").split(":") if _exists_inside(entry, mounted)),
        variables.get("PYTHONPATH") or of_the_image.get("PYTHONPATH"),
    ]
    return with_probe(task, scratch, variables | {"PYTHONPATH": ":".join(filter(None, paths))})


def _exists_inside(value: str, mounted: tuple[str, ...]) -> bool:
    return not value.startswith("/") or value.startswith(mounted)


def _variable_options(variables: dict[str, str], file: Path) -> list[str]:
    """A file keeps secrets out of the process list, but it can't hold a line break."""
    named = {name: value for name, value in variables.items() if re.fullmatch(r"[\w.-]+", name)}
    plain = {name: value for name, value in named.items() if value.isprintable()}
    file.write_text("".join(f"{name}={value}\n" for name, value in plain.items()), encoding="utf-8")
    return [f"--env-file={file}", *(f"--env={name}={value}" for name, value in named.items() if name not in plain)]
