"""Writes a Matrix as a file that people can edit and orch can load."""

import os
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from orchestrator.matrix.axes import environment_of
from orchestrator.matrix.values import command_line
from orchestrator.records.matrix import Matrix
from orchestrator.redaction import is_secret_name, redact_data, secret_values


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        # Left bare, such text would be tidied or questioned by the reader.
        delicate = not value.isprintable() or ";" in value
        return super().represent_scalar(tag, value, '"' if delicate else style)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def to_yaml(matrix: Matrix, folder: Path) -> str:
    """A file to be saved in `folder`. It holds no secret: cells inherit such variables from whoever runs it."""
    defaults = _document(Matrix(name="", workdir=folder, command=()), folder)
    document = {key: value for key, value in _document(matrix, folder).items() if value != defaults[key]}
    if matrix.runtime == "process" and matrix.image:
        document["runtime"] = "process"
    # Only the matrix's own secrets: a value in the writer's variables, masked in a path, would break the file.
    own = [secret for secret in secret_values(matrix.env) if any(secret in value for value in matrix.env.values())]
    return yaml.dump(
        redact_data(document, own),
        Dumper=_Dumper,
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None if any(isinstance(value, dict | list) for value in document.values()) else False,
        width=2**30,
    ).replace("\xa0", "\\_")


def _document(matrix: Matrix, folder: Path) -> dict[str, Any]:
    def value_of(axis: str, value: str) -> str:
        return _relative(environment_of(matrix, value), folder) if axis == "environment" else value

    def rules(listed: tuple[dict[str, str], ...]) -> list[dict[str, str]]:
        # Only `axes` can say what a name stands for, so a rule that uses one from elsewhere gets its settings.
        unlisted = matrix.groups.keys() - matrix.axes.keys()
        whole = [matrix.spelled_out({axis: rule[axis] for axis in unlisted & rule.keys()}) | rule for rule in listed]
        return [{axis: value_of(axis, value) for axis, value in rule.items() if axis not in unlisted} for rule in whole]

    def values_of(axis: str) -> Any:
        if group := matrix.groups.get(axis):
            return {name: rules((group[name],))[0] for name in matrix.axes[axis]}
        return [value_of(axis, value) for value in matrix.axes[axis]]

    inputs = {
        name: _relative(Path(place), folder) if os.path.isabs(place) else place for name, place in matrix.inputs.items()
    }
    checkpoint: Any = matrix.checkpoint and inputs.pop("checkpoint")
    if matrix.checkpoint and matrix.checkpoint.step is not None:
        checkpoint = {"path": checkpoint, "step": matrix.checkpoint.step}
    resources = asdict(matrix.resources) | {"memory": matrix.resources.memory and _size(matrix.resources.memory)}
    return {
        "name": matrix.name,
        "workdir": _relative(matrix.workdir, folder),
        "command": command_line(matrix.command),
        "resume": command_line(matrix.resume),
        "checkpoint": checkpoint,
        "inputs": inputs,
        "packages": list(matrix.packages),
        "base": matrix.base and _relative(matrix.base, folder),
        "runtime": matrix.runtime,
        "image": matrix.image,
        "axes": {axis: values_of(axis) for axis in matrix.axes},
        "include": rules(matrix.include),
        "exclude": rules(matrix.exclude),
        "design": {"sample": matrix.sample} if matrix.design == "sample" else matrix.design,
        "seeds": _seeds(matrix),
        "repeats": matrix.repeats,
        "metrics": matrix.metrics if any(matrix.metrics.values()) else list(matrix.metrics),
        "metric": matrix.metric,
        "env": {name: value for name, value in matrix.env.items() if not _is_secret(name, value)},
        "steps": matrix.steps,
        "timeout": matrix.timeout,
        "resources": {name: amount for name, amount in resources.items() if amount is not None},
        "tolerance": matrix.tolerance["*"] if list(matrix.tolerance) == ["*"] else matrix.tolerance,
        "better": matrix.better,
        "gate": list(matrix.gate),
        "workdir_limit": _size(matrix.workdir_limit),
        "slurm": _slurm(matrix),
    }


def _slurm(matrix: Matrix) -> dict[str, Any]:
    accelerators = {name: shlex.join(options) for name, options in matrix.slurm.accelerators.items()}
    written = asdict(matrix.slurm) | {"options": shlex.join(matrix.slurm.options), "accelerators": accelerators}
    return {name: value for name, value in written.items() if value}


def _is_secret(name: str, value: str) -> bool:
    return is_secret_name(name) and value in secret_values({name: value})


def _relative(path: Path, folder: Path) -> str:
    """Relative, so that the file moves with its project, unless the two share no more than the root."""
    start = folder.resolve()
    if os.path.commonpath([path, start]) == start.anchor:
        return str(path)
    relative = os.path.relpath(path, start)
    return f"./{relative}" if relative.startswith("~") else relative


def _seeds(matrix: Matrix) -> Any:
    count = len(matrix.seeds)
    if matrix.auto_seeds:
        return {"auto": count}
    return count if matrix.seeds == tuple(range(count)) else list(matrix.seeds)


def _size(count: int) -> str:
    for unit, scale in (("GB", 2**30), ("MB", 2**20)):
        if count % scale == 0:
            return f"{count // scale}{unit}"
    return f"{count}B"
