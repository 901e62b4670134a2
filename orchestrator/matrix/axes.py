"""The kinds of axis: what each is called, which values it takes, and what they mean for a cell."""

import os
import re
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.matrix import values
from orchestrator.placeholders import placeholders
from orchestrator.records.cells import Cell, CellSettings, Interruption
from orchestrator.records.matrix import Matrix
from orchestrator.records.package_axes import axis_of, package_of
from orchestrator.yaml_tree import YamlNode

WORKTREE = "WORKTREE"  # the revision that stands for the workdir as it is
BACKENDS = ("cpu", "cuda", "mps")
PRECISIONS = ("fp32", "tf32", "tf32-emulated", "bf16", "fp16")
_SWITCH = dict.fromkeys(("true", "on", "yes", "1"), True) | dict.fromkeys(("false", "off", "no", "0"), False)
_NEVER = ("never", "none", "off", "no", "false")


@dataclass(frozen=True)
class AxisKind:
    about: str
    meaning: Callable[[YamlNode, str], Hashable]  # raises for a bad value; values of one meaning run once
    examples: tuple[str, ...] = ()
    only_examples: bool = False
    script_may_apply: bool = False  # a command that holds it applies it, in words of its own if it likes


def _version(node: YamlNode, axis: str) -> Hashable:
    from packaging.version import Version

    word = values.text(node, axis).strip().lower()
    try:
        return word if word == "latest" else Version(word)
    except ValueError:
        raise values.wrong(node, axis, "an exact version, such as 2.0.1, or latest") from None


def _matching(pattern: str, expected: str, spelling: Callable[[str], str] = str) -> Callable[[YamlNode, str], str]:
    def meaning(node: YamlNode, axis: str) -> str:
        word = spelling(values.text(node, axis).strip())
        if not re.fullmatch(pattern, word):
            raise values.wrong(node, axis, expected)
        return word

    return meaning


def _count(node: YamlNode, axis: str) -> int:
    return values.whole_number(node, axis, most=100_000)


def _compiler(word: str) -> str | None:
    """torch.compile's backend, or None for none."""
    return {True: "inductor", False: None, None: word}[_SWITCH.get(word.lower())]


def _compilation(node: YamlNode, axis: str) -> str | None:
    expected = "off, on, or the name of a backend of torch.compile, such as aot_eager"
    return _compiler(_matching(r"\w[\w.-]*", expected)(node, axis))


def _interruption(node: YamlNode, axis: str) -> int | None:
    word = values.text(node, axis).strip().lower()
    if word in _NEVER:
        return None
    if not word[:1].isdigit():
        raise values.wrong(node, axis, "never, or a step such as 20")
    return values.whole_number(node, axis)


image_name = _matching(r"\w[\w./:@+-]*", "an image's name, such as python:3.11-slim")

PACKAGE = AxisKind("Versions of a package, or latest.", _version, ("latest",))
VARIABLE = AxisKind("Values of an environment variable.", values.text)
COMMAND = AxisKind("Commands, each in place of the key `command`.", values.command)
PLACEHOLDER = AxisKind("Values that fill {name} in the command.", values.text)
KINDS = {
    "torch": AxisKind("Versions of torch, or latest.", _version, ("latest",)),
    "python": AxisKind(
        "Versions of Python, or latest.",
        _matching(r"latest|[0-9]\.[0-9]{1,2}(\.[0-9]{1,3}((a|b|rc)[0-9])?)?", "a version, such as 3.10", str.lower),
        ("latest",),
    ),
    "environment": AxisKind("Existing environments, or files that describe them.", values.environment_path),
    "image": AxisKind("Container images.", image_name),
    "revision": AxisKind(
        "Git revisions of the workdir, or WORKTREE for it as it is.",
        _matching(r"[^-].*", "a commit, a tag or a branch"),
    ),
    "backend": AxisKind(
        "Kinds of device.", lambda node, axis: values.choice(node, axis, BACKENDS), BACKENDS, only_examples=True
    ),
    "accelerator": AxisKind(
        "Which nodes may run the cell.",
        _matching(r"\S.*", "a name, such as A100, apple or none", str.lower),
        ("A100", "V100", "apple", "none"),
    ),
    "precision": AxisKind(
        "Floating-point formats.",
        lambda node, axis: values.choice(node, axis, PRECISIONS),
        PRECISIONS,
        script_may_apply=True,
    ),
    "deterministic": AxisKind(
        "torch's deterministic mode.",
        lambda node, axis: _SWITCH[values.choice(node, axis, _SWITCH)],
        script_may_apply=True,
    ),
    "threads": AxisKind("CPU threads.", _count, script_may_apply=True),
    "world_size": AxisKind("Ranks under torchrun.", _count),
}


# A command that holds one of these names keeps it as its own, with any values.
KINDS_UNLESS_IN_COMMAND = {
    "command": COMMAND,
    "compile": AxisKind("torch.compile on the outermost modules: off, on or a backend.", _compilation, ("off", "on")),
    "interrupt": AxisKind(
        "never, or a step: the run is killed after its next checkpoint, and resumed.", _interruption, ("never", "20")
    ),
}


def kind_of(axis: str, in_command: Collection[str] = ()) -> AxisKind:
    """`in_command` are the command's placeholders."""
    if axis.startswith("pkg."):
        return PACKAGE
    if axis in KINDS_UNLESS_IN_COMMAND and axis not in in_command:
        return KINDS_UNLESS_IN_COMMAND[axis]
    return VARIABLE if axis.startswith("env.") else KINDS.get(axis, PLACEHOLDER)


def canonical_axis(name: str) -> str:
    """The one spelling of an axis that orch knows. Variables and the user's own names keep theirs."""
    prefix, rest = name[:4].lower(), name[4:]
    if prefix == "pkg.":
        return axis_of(rest)
    if prefix == "env.":
        return prefix + rest
    known = name.lower().replace("-", "_")
    return known if known in KINDS else name


def settings_for(matrix: Matrix, cell: Cell) -> CellSettings:
    command = matrix.command_for(cell.axes)
    in_command = {name: canonical_axis(name) for name in placeholders(command)}
    axes = matrix.spelled_out(cell.axes)
    word = {axis: value.strip() for axis, value in axes.items()}
    lower = {axis: value.lower() for axis, value in word.items()}
    asked: dict[str, Any] = {axis: word.get(axis) for axis in ("image", "revision", "accelerator")}
    asked["revision"] = None if asked["revision"] == WORKTREE else asked["revision"]
    asked |= {axis: lower.get(axis) for axis in ("python", "backend")}
    asked |= {axis: _whole(word.get(axis, "")) for axis in ("threads", "world_size")}
    asked["precision"] = lower["precision"] if lower.get("precision") in PRECISIONS else None
    names = placeholders([*command, *matrix.resume])
    filling = {name: axes[axis] for name in names if (axis := canonical_axis(name)) in axes}
    applied = {
        axis: word[axis] for axis in KINDS_UNLESS_IN_COMMAND if axis in word and axis not in (*names, *matrix.groups)
    }
    return CellSettings(
        **asked,
        versions={package: lower[axis] for axis in word if (package := package_of(axis))},
        environment=environment_of(matrix, axes["environment"]) if "environment" in word else None,
        deterministic=_SWITCH.get(lower.get("deterministic", "")),
        env=matrix.env | {axis[4:]: value for axis, value in axes.items() if axis.startswith("env.")},
        values=filling | axes | {"seed": str(cell.seed)},
        script_applies=tuple(
            dict.fromkeys(axis for axis in in_command.values() if axis == "seed" or kind_of(axis).script_may_apply)
        ),
        nonsense=_nonsense(asked),
        compile=_compiler(applied.get("compile", "off")),
        interruption=_interruption_at(_whole(applied.get("interrupt", "")), matrix.resume or command, filling),
        start=matrix.checkpoint,
    )


def _interruption_at(step: int | None, resume: tuple[str, ...], filling: dict[str, str]) -> Interruption | None:
    return Interruption(step=step, resume=resume, values=filling) if step else None


def environment_of(matrix: Matrix, value: str) -> Path:
    folder = matrix.source.parent if matrix.source else Path.cwd()
    return matrix.environment_paths.get(value) or Path(os.path.normpath(folder / value))


def _whole(word: str) -> int | None:
    try:
        return int(float(word)) or None
    except (ValueError, OverflowError):
        return None


def _nonsense(asked: dict[str, Any]) -> str | None:
    backend, accelerator = asked["backend"], (asked["accelerator"] or "").lower()
    offered = {"": backend, "none": "cpu", "apple": "mps"}.get(accelerator, "cuda")
    if backend not in (None, "cpu", offered):
        return f"accelerator {asked['accelerator']} has no {backend} backend"
    backend = backend or offered
    if asked["precision"] == "tf32" and backend in ("cpu", "mps"):
        return f"tf32 exists only on cuda, not on {backend}"
    if backend == "mps" and asked["image"]:
        return "a container can't reach mps"
    if backend == "mps" and (asked["world_size"] or 1) > 1:
        return "torch has no distributed training on mps"
    return None
