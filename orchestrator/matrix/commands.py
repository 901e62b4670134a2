"""Checks, before anything is built, that a matrix's command can be filled and that its script is there."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from orchestrator.errors import suggestion
from orchestrator.matrix.axes import canonical_axis
from orchestrator.matrix.cells import setting_names
from orchestrator.matrix.values import nearest_file
from orchestrator.placeholders import fill, placeholders
from orchestrator.records.matrix import Matrix
from orchestrator.records.notes import Note
from orchestrator.records.package_axes import package_of
from orchestrator.yaml_tree import YamlNode, shown

BUILT_IN = ("seed", "device", "out")

_PYTHON = re.compile(r"python[\d.]*")
_SHELLS = ("sh", "bash", "zsh", "dash")
_LAUNCHERS = ("torchrun", "accelerate", "deepspeed", "uv", "poetry", "env", "nice", "time", "srun", "mpirun")
_NOTEBOOK_RUNNERS = ("papermill", "jupyter", "ipython")
_SHELL_OPERATORS = ("&&", "||", "|", ";", ">", ">>", "<", "2>&1")
_SHELL_FIX = "No shell sees the command: put such steps in a script, and run that."


def check_placeholders(matrix: Matrix, configurations: Sequence[dict[str, str]], place: YamlNode) -> None:
    axes = setting_names(matrix)
    for name in placeholders(matrix.command):
        if name in BUILT_IN or name in matrix.inputs:
            continue
        axis = canonical_axis(name)
        if axis not in axes:
            nearest = suggestion(name[:200], [*BUILT_IN, *matrix.inputs, *axes])
            raise place.error(
                f"nothing fills {{{name}}} in the command.{nearest} "
                f"Add an axis or an input of that name, or write {{{{{name}}}}} for the braces themselves."
            )
        if lacking := next((found for found in configurations if axis not in found), None):
            cell = " ".join(f"{key}={value}" for key, value in lacking.items())
            setters = (other for other, group in matrix.groups.items() if any(axis in each for each in group.values()))
            where = next(setters, "include")
            raise place.error(f"nothing fills {{{name}}} in the cell {cell}. Give it '{axis}' under `{where}`.")


def command_warnings(command: Sequence[str]) -> list[Note]:
    operators = [word for word in command if word in _SHELL_OPERATORS]
    return [Note("shell-operator-as-argument", operator=word, program=command[0]) for word in operators[:1]]


def script_of(command: Sequence[str]) -> str | None:
    """The word that names the script, where the command's program is one whose arguments orch knows."""
    program = os.path.basename(command[0])
    if program in _LAUNCHERS:
        if any(os.path.basename(word) in _NOTEBOOK_RUNNERS for word in command):
            return None
        scripts = (word for word in command[1:] if word.endswith((".py", ".ipynb")) and not re.search("^-|=", word))
        return None if {"-m", "--module", "-c", "-C", "--directory"} & set(command) else next(scripts, None)
    if not _PYTHON.fullmatch(program) and program not in _SHELLS:
        return None
    words = iter(command[1:])
    for word in words:
        if not word.startswith("-"):
            return word
        if re.match(r"-[A-Za-z]*c$|-[bBdEiIOPqsSuv]*[cm]|-$", word):
            return None
        if re.fullmatch(r"-[a-zA-Z]*[XWo]|--check-hash-based-pycs", word):
            next(words, None)
    return None


def notebooks_of(matrix: Matrix, configurations: Sequence[dict[str, str]]) -> list[str]:
    """One that is only an argument, as to papermill, is that program's to run."""
    scripts = _fillings(script_of(matrix.command) or "", matrix, configurations)
    return [script for script in scripts if script.endswith(".ipynb")]


def check_script(matrix: Matrix, configurations: Sequence[dict[str, str]], place: YamlNode) -> None:
    axes = setting_names(matrix)
    if re.match(r"\w+=", matrix.command[0]):
        raise place.error(f"no shell sees the command, so it can't set {matrix.command[0].split('=')[0]}. Use `env`.")
    if "revision" in axes:
        return
    for program in _fillings(matrix.command[0], matrix, configurations):
        if "/" in program:
            _check_file(program, matrix, place)
        else:
            _check_program(program, matrix, place)
    if script := script_of(matrix.command):
        for path in _fillings(script, matrix, configurations):
            _check_file(path, matrix, place)
    elif "-m" in matrix.command[1:-1] and _PYTHON.fullmatch(os.path.basename(matrix.command[0])):
        for module in _fillings(matrix.command[matrix.command.index("-m") + 1], matrix, configurations):
            _check_module(module, matrix, place)


def _fillings(word: str, matrix: Matrix, configurations: Sequence[dict[str, str]]) -> list[str]:
    """Each text that the word becomes in some cell; none if only the node can fill it."""
    names = placeholders([word])
    if any(name in BUILT_IN or "://" in matrix.inputs.get(name, "") for name in names):
        return []
    axes = {name: canonical_axis(name) for name in names if name not in matrix.inputs}
    distinct = dict.fromkeys(tuple(found[axis] for axis in axes.values()) for found in configurations)
    return [fill([word], matrix.inputs | dict(zip(axes, chosen, strict=True)))[0] for chosen in distinct]


def _may_use_containers(matrix: Matrix) -> bool:
    return matrix.runtime != "process"


def _check_file(word: str, matrix: Matrix, place: YamlNode) -> None:
    path = Path(os.path.normpath(matrix.workdir / word))
    if os.path.isabs(word) and _may_use_containers(matrix):
        return
    if not os.path.exists(path):
        fix = nearest_file(path) or " Paths in the command are relative to `workdir`."
        raise place.error(f"the command runs {shown(word)}, but {path} doesn't exist.{fix}")


def _check_module(module: str, matrix: Matrix, place: YamlNode) -> None:
    """Only a module of the workdir's own packages is checked: any other may come with the cell's environment."""
    path = matrix.workdir.joinpath(*re.split("[./]+", module))
    is_local = os.path.isfile(matrix.workdir / module.partition(".")[0] / "__init__.py")
    if is_local and not os.path.isdir(path) and not os.path.isfile(f"{path}.py"):
        fix = nearest_file(Path(f"{path}.py")) or " Check the module's name."
        raise place.error(f"the command runs the module {shown(module)}, but {path}.py doesn't exist.{fix}")


def _check_program(program: str, matrix: Matrix, place: YamlNode) -> None:
    if program in ("cd", "source", ".", "export"):
        raise place.error(f"'{program}' needs a shell. {_SHELL_FIX}")
    if _PYTHON.fullmatch(program) or shutil.which(program):
        return
    if os.path.isfile(matrix.workdir / program):
        runner = "python " if program.endswith(".py") else "./"
        raise place.error(f"{shown(program)} is a file of the workdir, not a program on PATH. Write {runner}{program}.")
    axes = setting_names(matrix)
    built = any(package_of(axis) or axis in ("python", "environment", "env.PATH") for axis in axes)
    if not (built or matrix.packages or matrix.base or "PATH" in matrix.env or _may_use_containers(matrix)):
        fix = suggestion(program[:200], ["python", *_LAUNCHERS]) or " Install it, or name its package in `packages`."
        raise place.error(f"the command runs {shown(program)}, which isn't on PATH.{fix}")
