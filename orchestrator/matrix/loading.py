"""A matrix file and the flags that override it, as one validated Matrix."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError, suggestion
from orchestrator.matrix import commands, values
from orchestrator.matrix.axis_reading import AxisReader, spelled_as_in_command, varied_commands
from orchestrator.matrix.cells import configurations, setting_names
from orchestrator.matrix.keys import KEYS, read_checkpoint, read_design, read_seeds
from orchestrator.matrix.overrides import Overrides, key_spelling, unknown_key
from orchestrator.placeholders import placeholders
from orchestrator.records.matrix import Matrix
from orchestrator.records.notes import Note
from orchestrator.records.runs import COST_METRICS
from orchestrator.redaction import command_secrets, secret_values
from orchestrator.text import pasted_lines, read_text
from orchestrator.yaml_tree import YamlNode, parse, shown

MAX_FILE_BYTES = 4 * 2**20
MAX_PLACEHOLDERS = 200

_PROBE_METRIC = re.compile(r"\*|(printed_)?(loss|grad_norm|lr)(_\d+)?")


def load_matrix(
    path: Path | None,
    *,
    settings: Sequence[str] = (),
    axes: Sequence[str] = (),
    seeds: str | None = None,
    command: Sequence[str] = (),
    against: str | None = None,
) -> Matrix:
    """The keywords take the words of `--set`, `--axis`, `--seeds`, `--` and `--against`."""
    overrides = Overrides(_read_file(path) if path else {}, command)
    overrides.add_axes(axes)
    for setting in settings:
        overrides.set(setting)
    if seeds is not None:
        overrides.set_seeds(seeds)
    keys = overrides.keys
    if command:
        after_dashes = YamlNode("", "The command after --", Path.cwd(), quoted=True)
        keys["command"] = after_dashes.holding([after_dashes.holding(word) for word in command])
    if "checkpoint" in keys and "resume" in keys:
        keys["command"] = keys.pop("resume")
    if against is not None:
        against = overrides.compare_with(against)
    matrix = _build(path, keys, overrides.removed_axes)
    found = [matrix.spelled_out(axes) for axes in configurations(matrix)]
    _check(matrix, keys, found)
    if command and all(matrix.command_for(axes) != matrix.command for axes in found):
        raise keys["command"].error("every cell has a command of its own, so none would run this one. Remove it.")
    matrix = replace(matrix, notebooks=_checked_commands(matrix, keys, found))
    invocation = _invocation(path, [*settings, *([] if seeds is None else [f"seeds={seeds}"])], axes, against, command)
    return replace(matrix, invocation=invocation, invoked_in=Path.cwd(), warnings=_warnings(matrix, keys))


def _no_command(path: Path | None) -> InputError:
    if path:
        return InputError(f"{path} has no 'command'. Add a line such as `command: python train.py --seed {{seed}}`.")
    return InputError("Give a matrix file, or a command after --, as in `--axis threads=1,2 -- python train.py`.")


def _read_file(path: Path) -> dict[str, YamlNode]:
    if path.suffix == ".ipynb":
        raise InputError(f"{path} is a notebook, not a matrix. Put it after --, as in `-- {path}`.")
    if path.suffix in (".py", ".sh"):
        raise InputError(f"{path} is a script, not a matrix. Put its command after --, as in `-- python train.py`.")
    text = _without_title(pasted_lines(read_text(path, limit=MAX_FILE_BYTES, what="a matrix file")))
    root = parse(text, path.parent.resolve(), lambda line: f"{path}, line {line}")
    if not root.blank and not isinstance(root.value, dict):
        raise root.error("a matrix is a mapping of keys, as in `command: python train.py`. Check the colons.")
    keys = values.entries(root, "matrix", key_spelling)
    for name, node in keys.items():
        if name not in KEYS:
            raise unknown_key(name, node, axis_form="an entry of `axes:`, indented under it")
    return {name: node for name, node in keys.items() if not node.blank}


def _without_title(lines: list[str]) -> str:
    first_key = next((number for number, line in enumerate(lines[:20]) if re.match(r"\s*[^#\s].*:", line)), 0)
    for number, line in enumerate(lines[:first_key]):
        # A first word near a key's name is more likely a line that lost its colon.
        if (word := re.match(r"\w+", line)) and not suggestion(word[0][:200], KEYS):
            lines[number] = ""
    return "\n".join(lines)


def _build(path: Path | None, keys: Mapping[str, YamlNode], removed_axes: Sequence[str]) -> Matrix:
    fields: dict[str, Any] = {name: read(node, name) for name, node in keys.items() if (read := KEYS[name].read)}
    words = [*fields.get("command", ()), *fields.get("resume", ())]
    varied = [] if "command" in map(str.lower, placeholders(words)) else varied_commands(keys)
    if not fields.setdefault("command", varied[0] if varied else ()):
        raise _no_command(path)
    words += [word for command in varied for word in command]
    in_command = placeholders(words)
    if len(in_command) > MAX_PLACEHOLDERS:
        raise _place(keys).error(f"the command is over the limit of {MAX_PLACEHOLDERS} placeholders. Use fewer.")
    if "inputs" in keys:
        names = values.entries(keys["inputs"], "inputs", lambda name: spelled_as_in_command(name, in_command))
        fields["inputs"] = dict(zip(names, fields["inputs"].values(), strict=True))
    if "checkpoint" in keys:
        if "checkpoint" in fields.get("inputs", ()):
            raise keys["checkpoint"].error("an input is named 'checkpoint' too. Remove it: this key takes its place.")
        location, fields["checkpoint"] = read_checkpoint(keys["checkpoint"])
        fields["inputs"] = {**fields.get("inputs", {}), "checkpoint": str(location)}
    fields |= read_seeds(keys["seeds"]) if "seeds" in keys else {}
    fields |= read_design(keys["design"]) if "design" in keys else {}
    fields |= AxisReader(in_command, secret_values(fields.get("env")) + command_secrets(words)).fields(
        keys, removed_axes
    )
    folder = path.parent.resolve() if path else Path.cwd()
    name = path.stem if path else Path(commands.script_of(fields["command"]) or "").stem or folder.name or "sweep"
    matrix = Matrix(**{"name": name, "workdir": folder, "source": folder / path.name if path else None, **fields})
    return (
        replace(matrix, runtime="container") if "image" in setting_names(matrix) and "runtime" not in keys else matrix
    )


def _place(keys: Mapping[str, YamlNode], *first: str) -> YamlNode:
    return next(keys[key] for key in (*first, "command", "axes", "include") if key in keys)


def _check(matrix: Matrix, keys: Mapping[str, YamlNode], found: Sequence[dict[str, str]]) -> None:
    if "image" in setting_names(matrix) and matrix.runtime == "process":
        raise keys["runtime"].error("an `image` axis needs containers. Remove `runtime: process`.")
    if "inputs" in keys:
        _check_inputs(matrix, keys["inputs"])
    _check_metric_names(matrix, keys)
    if "command" not in keys and (lacking := [axes for axes in found if axes.get("command") not in matrix.commands]):
        cell = " ".join(f"{key}={value}" for key, value in lacking[0].items())
        raise _place(keys).error(f"the cell {cell} has no command. Give it one, or add the key `command`.")
    if matrix.checkpoint:
        _check_checkpoint(matrix, keys["checkpoint"])


def _checked_commands(matrix: Matrix, keys: Mapping[str, YamlNode], found: Sequence[dict[str, str]]) -> tuple[str, ...]:
    """Checks each command for the cells that run it, and returns the notebooks among their scripts."""
    uses = [(matrix.resume, list(found), keys["resume"])] if matrix.resume else []
    for command in reversed(matrix.every_command):
        place = _place(keys) if command == matrix.command else _place(keys, "axes", "include")
        uses.insert(0, (command, [axes for axes in found if matrix.command_for(axes) == command], place))
    scripts = []
    for command, cells, place in (use for use in uses if use[1]):
        commands.check_placeholders(one := replace(matrix, command=command), cells, place)
        commands.check_script(one, cells, place)
        scripts += commands.notebooks_of(one, cells)
    return tuple(dict.fromkeys(scripts))


def _check_checkpoint(matrix: Matrix, node: YamlNode) -> None:
    """Each cell gets a copy, since a job that goes on overwrites its checkpoint."""
    if "checkpoint" in setting_names(matrix):
        raise node.error("an axis is named 'checkpoint' too, and this key fills {checkpoint}. Rename the axis.")
    location = Path(matrix.inputs["checkpoint"])
    is_taken = all("checkpoint" in placeholders(command) for command in matrix.every_command)
    if not is_taken and matrix.workdir not in location.parents:
        raise node.error(
            "the checkpoint lies outside the workdir, so the `resume` command must take each cell's copy of it. "
            "Write {checkpoint} there in place of its path."
        )


def _check_metric_names(matrix: Matrix, keys: Mapping[str, YamlNode]) -> None:
    metrics = {*matrix.metrics, "loss", "grad_norm", *COST_METRICS}
    deciding = [
        name for name in [matrix.metric] if name and not name.endswith(tuple(f"_{own}" for own in matrix.metrics))
    ]
    for key, names in (("tolerance", matrix.tolerance), ("better", matrix.better), ("metric", deciding)):
        for name in names:
            if name not in metrics and not _PROBE_METRIC.fullmatch(name):
                fix = suggestion(name[:200], sorted(metrics)) or " Add it to `metrics`."
                raise keys[key].error(f"'{key}' names {shown(name)}, which is no metric of this matrix.{fix}")


def _check_inputs(matrix: Matrix, node: YamlNode) -> None:
    in_command, axes = placeholders(matrix.command_words), setting_names(matrix)
    for name, entry in zip(matrix.inputs, values.entries(node, "inputs").values(), strict=False):
        if name in commands.BUILT_IN or name in axes:
            raise entry.error(f"{{{name}}} is already filled by {'an axis' if name in axes else 'orch'}. Rename it.")
        # An input that the command doesn't hold is fine, but this one would leave the intended input as it was.
        misspelt = name not in in_command and entry.place.startswith("--set")
        if misspelt and (fix := suggestion(name, [other for other in matrix.inputs if other in in_command])):
            raise entry.error(f"the input {shown(name)} fills nothing in the command.{fix}")


def _warnings(matrix: Matrix, keys: Mapping[str, YamlNode]) -> tuple[Note, ...]:
    found = [note for command in matrix.every_command for note in commands.command_warnings(command)]
    if matrix.image and "runtime" not in keys and matrix.runtime == "process":
        found.append(Note("image-unused"))
    if matrix.resume and "interrupt" not in setting_names(matrix):
        found.append(Note("resume-unused"))
    longest = max(matrix.axes, key=lambda axis: len(matrix.axes[axis]), default=None)
    if matrix.sample and longest and matrix.sample < (needed := len(matrix.axes[longest])):
        found.append(Note("sample-misses-values", sample=matrix.sample, axis=longest, needed=needed))
    return tuple(found)


def _invocation(
    path: Path | None, settings: Sequence[str], axes: Sequence[str], against: str | None, command: Sequence[str]
) -> tuple[str, ...]:
    """Seeds stand here as a setting, so that a `--seeds` or `--set` added to these words wins."""
    flags = [*(("--axis", axis) for axis in axes), *(("--set", setting) for setting in settings)]
    flags += [("--against", against)] if against else []
    words = [*([str(path)] if path else []), *(word for flag in flags for word in flag)]
    return (*words, "--", *command) if command else tuple(words)
