"""The variables that put a cell inside its environment."""

import json
import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.records.environments import Environment

_OUTER_PYTHON = ("PYTHONHOME", "PYTHONSTARTUP", "PYTHONUSERBASE", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX")
_ALIAS_FOLDER = ".orch-editable"


def activate(prefix: Path, variables: Mapping[str, str], *, conda: Path | None = None) -> dict[str, str]:
    """`variables` as inside the environment at `prefix`. `conda` is the conda environment that it is or draws on."""
    outer = variables.get("VIRTUAL_ENV") and os.path.join(variables["VIRTUAL_ENV"], "bin")
    path = [entry for entry in variables.get("PATH", os.defpath).split(os.pathsep) if entry != outer]
    inside = {name: value for name, value in variables.items() if name not in _OUTER_PYTHON}
    inside["PATH"] = os.pathsep.join([str(prefix / "bin"), *path])
    # A relative entry means the cell's own folder. An absolute one would bring in packages from outside.
    if relative := [entry for entry in python_path(variables) if not os.path.isabs(entry)]:
        inside["PYTHONPATH"] = os.pathsep.join(relative)
    if (prefix / "pyvenv.cfg").exists():
        inside["VIRTUAL_ENV"] = str(prefix)
    return _activate_conda(conda, inside) if conda and (conda / "conda-meta").is_dir() else inside


def python_path(variables: Mapping[str, str]) -> list[str]:
    return [entry for entry in variables.get("PYTHONPATH", "").split(os.pathsep) if entry]


def workdir_path(environment: Environment, workdir: Path) -> list[str]:
    """The PYTHONPATH entries that make editable packages load from `workdir`, the cell's copy."""
    for module, folder in environment.aliases.items():
        link = workdir / _ALIAS_FOLDER / module.replace(".", "/")
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(os.path.relpath(workdir / folder, link.parent))
    return [
        str(workdir / folder) for folder in (*environment.editable, *([_ALIAS_FOLDER] if environment.aliases else []))
    ]


def _activate_conda(prefix: Path, variables: dict[str, str]) -> dict[str, str]:
    """What `conda activate` adds: the environment's own variables, and its packages' activation scripts."""
    variables = {**variables, "CONDA_PREFIX": str(prefix), "CONDA_DEFAULT_ENV": prefix.name}
    with suppress(OSError, ValueError):
        variables.update(json.loads((prefix / "conda-meta/state").read_bytes()).get("env_vars", {}))
    scripts = sorted(map(str, prefix.glob("etc/conda/activate.d/*.sh")))
    if not scripts:
        return variables
    command = ["bash", "-c", 'for script; do . "$script" >&2; done; env -0', "bash", *scripts]
    printed = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True).stdout
    pairs = (entry.partition("=") for entry in os.fsdecode(printed).split("\0") if entry)
    return variables | {name: value for name, _, value in pairs if name not in ("_", "PWD", "OLDPWD", "SHLVL")}
