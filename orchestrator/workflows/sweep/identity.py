"""What makes a cell the same cell, and a sweep the same sweep."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass, replace
from typing import Any

from orchestrator.errors import InputError
from orchestrator.files import digest
from orchestrator.matrix.loading import load_matrix
from orchestrator.placeholders import placeholders
from orchestrator.records.cells import Cell
from orchestrator.records.matrix import Matrix
from orchestrator.records.plain import encode
from orchestrator.records.tasks import NOT_IDENTITY, CellTask
from orchestrator.redaction import MASK, command_secrets, is_secret_name, redact, redact_variables, secret_values

_WORK_DIGITS = 12
# The fields that `identify` picks by name. A stored sweep finds its replays by their ids, so never add to this.
_FIRST_FIELDS = {
    "CellTask": "id cell settings command snapshot environment placement inputs base_image metrics steps timeout watch",
    "Cell": "axes seed repeat",
    "CellSettings": "python versions environment image revision backend accelerator precision deterministic threads "
    "world_size env values script_applies nonsense",
    "Snapshot": "digest workdir archive left_out",
    "Placement": "nodes runtime backend threads resources skipped note image image_id ready_made auto",
    "Resources": "cpus gpus memory",
    "Input": "name location digest inside",
}


def identify(task: CellTask) -> CellTask:
    """An id is a hash of the work, then one of its label: cells that do the same work can share a result."""
    settings, placement = task.settings, task.placement
    # A token that was rotated is no reason to train again; one on an axis is.
    variables = {k: v for k, v in settings.env.items() if not is_secret_name(k) or f"env.{k}" in task.cell.axes}
    gpus = placement.resources.gpus
    if gpus is not None and gpus == int(gpus):
        gpus = int(gpus)  # the store gives 1 back as 1.0, which would hash differently
    work = {
        "code": task.snapshot.digest,
        "command": task.command,
        "filled": {name: settings.values.get(name) for name in placeholders(task.command)},
        "environment": task.environment.key,
        "inputs": {item.name: [item.digest, item.inside] for item in task.inputs},
        "variables": variables,
        "settings": [settings.backend, settings.accelerator, settings.precision, settings.deterministic],
        "size": [placement.threads, settings.threads, settings.world_size, gpus],
        "place": [placement.backend, placement.runtime, placement.skipped],
        "platform": [[node.platform.system, node.platform.machine] for node in placement.nodes[:1]],
        "images": [settings.image, placement.image_id],
        "replicate": [task.cell.seed, task.cell.repeat],
        "recorded": [task.metrics, task.steps, task.watch],
    }
    work |= dict(_later_fields(task, "task"))
    return replace(task, id=digest(work, _WORK_DIGITS) + digest(task.cell.axes, 6))


def _later_fields(record: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Any other field counts, unless it is at its default or marked. An environment counts by its key."""
    known = _FIRST_FIELDS[type(record).__name__].split()
    for field in fields(record):
        value, place = getattr(record, field.name), f"{path}.{field.name}"
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if field.name in known:
            for number, item in enumerate(value if isinstance(value, tuple) else [value]):
                if is_dataclass(item) and type(item).__name__ in _FIRST_FIELDS:
                    yield from _later_fields(item, f"{place}.{number}")
        elif field.metadata != NOT_IDENTITY and value != default:
            yield place, encode(value)


def work_of(cell_id: str) -> str:
    return cell_id[:_WORK_DIGITS]


def sweep_key(matrix: Matrix, code: str, kind: str, salt: str) -> str:
    """Leaves out the axes' values and the seeds, so that more of them extend a sweep."""
    return digest([kind, salt, code, matrix.name, matrix.command, matrix.packages, matrix.steps, sorted(matrix.axes)])


def without_secrets(cell: Cell) -> Cell:
    """Labels are shown everywhere, so a secret on an axis is known by a stand-in."""
    axes = dict(cell.axes)
    for axis, value in cell.axes.items():
        shown = MASK if axis.startswith("env.") and is_secret_name(axis) and len(value) > 5 else redact(value, [])
        if shown != value:
            axes[axis] = f"{shown}#{digest(value, 4)}"
    return replace(cell, axes=axes)


def with_secrets(task: CellTask, stored: Callable[[], Matrix]) -> CellTask:
    """A stored task holds no private value. They come from the user's variables, or from the sweep's matrix file."""
    masked = {name: value for name, value in task.settings.env.items() if MASK in value}
    if task.snapshot.archive or not (masked or any(MASK in word for word in task.command)):
        return task
    sources, command = [dict(os.environ)], task.command
    with suppress(InputError):
        if source := stored().source:
            matrix = load_matrix(source)
            sources.insert(0, matrix.env)
            secrets = secret_values(matrix.env) + command_secrets(own := matrix.command_for(task.cell.axes))
            if tuple(redact(word, secrets) for word in own) == command:
                command = own
    variables = dict(task.settings.env)
    for name, shown in masked.items():
        given = (source[name] for source in sources if name in source)
        same = (value for value in given if "#" not in shown or redact_variables({name: value})[name] == shown)
        variables[name] = next(same, shown)
    missing = [name for name in masked if MASK in variables[name]]
    if missing or any(MASK in word for word in command):
        fix = f"Export {', '.join(missing)}" if missing else "Pass it in a variable, not in the command,"
        raise InputError(f"Cell {task.id} needs a secret, which orch doesn't store. {fix} and try again.")
    return replace(task, command=command, settings=replace(task.settings, env=variables))
