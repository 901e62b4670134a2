"""Completes two sides from the matrix, and resolves their environments."""

import os
import re
from dataclasses import dataclass, replace

from orchestrator.environments.bisect.end_environment import EndEnvironment
from orchestrator.environments.bisect.mixing import ENDS, is_version_axis
from orchestrator.environments.formats.descriptions import describe_packages, read_description
from orchestrator.environments.installed import is_existing
from orchestrator.environments.interpreters import matching, minor
from orchestrator.environments.platforms import installed_pythons
from orchestrator.errors import InputError, OrchError
from orchestrator.matrix.cells import configurations
from orchestrator.records.bisection import Side
from orchestrator.records.cells import Cell
from orchestrator.records.environments import Environment
from orchestrator.records.matrix import Matrix
from orchestrator.records.notes import Note, stored_note
from orchestrator.records.package_axes import package_of
from orchestrator.records.tasks import CellTask
from orchestrator.redaction import MASK
from orchestrator.workflows.bisect.history import CommitHistory
from orchestrator.workflows.sweep.planning import environment_request
from orchestrator.workflows.sweep.session import Session


@dataclass(frozen=True)
class End:
    axes: dict[str, str]  # as its cells have them
    task: CellTask
    resolved: EndEnvironment | None  # None for a ready-made image


@dataclass(frozen=True)
class Endpoints:
    matrix: Matrix  # less what the ends' own environments overrule
    ends: dict[str, End]
    warnings: tuple[Note, ...]


def resolve_ends(session: Session, matrix: Matrix, good: Side, bad: Side, *, refresh: bool) -> Endpoints:
    sides = (good, bad)
    matrix, overruled = _yielding_to_environments(matrix, sides)
    axes, fixed = _completed(session, matrix, [_own_axes(matrix, side) for side in sides], overruled)
    plan = session.plan(matrix, [Cell(values, matrix.seeds[0]) for values in axes], refresh=refresh)
    ends = {}
    for name, side, values, task in zip(ENDS, sides, axes, plan.tasks, strict=True):
        if task.placement.skipped:
            raise OrchError(f"The {name} end can't run here: {task.placement.skipped}.")
        resolved = _end_environment(session, matrix, side, task)
        if resolved and resolved.environment.error:
            raise OrchError(f"The {name} end's environment can't be built: {resolved.environment.error}")
        ends[name] = End(values, task, resolved)
    for task in plan.tasks:
        _check_interpreter(task.command[0], [end.resolved.environment for end in ends.values() if end.resolved])
    notes = [stored_note(note) for task in plan.tasks for note in task.environment.notes]
    if fixed:
        notes.append(Note("axes-held", axes=fixed))
    return Endpoints(matrix, ends, tuple(dict.fromkeys([*map(stored_note, matrix.warnings), *notes])))


def _check_interpreter(program: str, environments: list[Environment]) -> None:
    """A Python that the command picks itself would run every trial with the same packages."""
    folder, name = os.path.split(program)
    if len({environment.key for environment in environments}) < 2 or not re.fullmatch(r"python[\d.]*", name):
        return
    if folder or not all(matching(name.removeprefix("python"), [one.python]) for one in environments):
        raise InputError(f"The command runs {program}, so no trial would use its own packages. Start it with `python`.")


def _own_axes(matrix: Matrix, side: Side) -> dict[str, str]:
    axes = dict(side.axes)
    if side.environment:
        variables = {} if is_existing(side.environment) else read_description(side.environment).variables
        axes = {f"env.{name}": value for name, value in variables.items() if MASK not in value} | axes
        axes["environment"] = str(side.environment)
    if revision := side.revision or axes.get("revision"):
        axes["revision"] = CommitHistory(matrix.workdir).commit(revision)
    return axes


def _yielding_to_environments(matrix: Matrix, sides: tuple[Side, Side]) -> tuple[Matrix, set[str]]:
    """The matrix's versions would hide the very differences that are sought, so they only fill the files' gaps."""
    paths = [side.environment for side in sides if side.environment]
    if len(paths) < 2:
        return matrix, set()
    version_axes = {axis for axes in configurations(matrix) for axis in axes if is_version_axis(axis)}
    if any(map(is_existing, paths)):
        # Trials must run where the ends do, and an existing environment can't go into a container.
        return replace(matrix, packages=(), base=None, runtime="process"), version_axes
    described = [read_description(path) for path in paths]
    named = {name for description in described for name in (*description.requirements, *description.packages)}
    kept = [line for line in matrix.packages if not named & set(describe_packages([line], matrix.workdir).requirements)]
    overruled = {axis for axis in version_axes if package_of(axis) in named}
    python = {"python"} if any(description.python for description in described) else set()
    return replace(matrix, packages=tuple(kept), base=None), overruled | python


def _completed(
    session: Session, matrix: Matrix, own: list[dict[str, str]], overruled: set[str]
) -> tuple[list[dict[str, str]], dict[str, str]]:
    """Each end's axis values, from the first configuration in which both can run. Also, the axes that this fixes."""
    choices = [{a: v for a, v in axes.items() if a not in overruled} for axes in configurations(matrix)]
    # An axis that one end names is meant to differ, and `include` may tie further values to the named ones.
    one_sided = {
        axis: value for axes in own for axis, value in axes.items() if axis not in own[0].keys() & own[1].keys()
    }
    choices.sort(key=lambda choice: sum(choice.get(axis) == value for axis, value in one_sided.items()))
    pairs = [[_with_included(matrix, choice, axes) for axes in own] for choice in choices]
    runnable = (pair for pair in pairs if not any(p.skipped for *_, p in session.place(matrix, list(map(Cell, pair)))))
    good, bad = next(runnable, pairs[0])
    lacking = [(axis, good if axis in bad else bad) for axis in good.keys() ^ bad.keys()]
    if missing := [axis for axis, end in lacking if any(f"{{{axis}}}" in word for word in matrix.command_for(end))]:
        raise InputError(f"The command holds {{{missing[0]}}}, so both --good and --bad need a value for it.")
    unnamed = [axis for axis in good if axis not in own[0] and axis not in own[1] and good[axis] == bad.get(axis)]
    fixed = {axis: good[axis] for axis in unnamed if len(matrix.axes.get(axis, ())) > 1}
    return [good, bad], fixed


def _with_included(matrix: Matrix, choice: dict[str, str], own: dict[str, str]) -> dict[str, str]:
    axes = choice | own
    for rule in matrix.include:
        shared = [axis for axis in rule if axis in matrix.axes]
        if any(axis in own for axis in shared) and all(axes.get(axis) == rule[axis] for axis in shared):
            axes |= {axis: value for axis, value in rule.items() if axis not in own}
    return axes


def _end_environment(session: Session, matrix: Matrix, side: Side, task: CellTask) -> EndEnvironment | None:
    request = environment_request(matrix, task.settings, task.placement)
    if request is None:
        return None
    resolved, found = EndEnvironment(request, task.environment), task.environment
    if side.environment:  # its variables have become axes, which a trial must be able to unset
        resolved = resolved.with_fields(variables={})
    if not side.packages or found.error:
        return resolved
    installed = request.platform.pythons or installed_pythons()
    python = found.python
    if side.python and not matching(side.python, [python]):
        python = matching(side.python, installed) or minor(side.python)
    names = side.packages.keys() | found.packages.keys()
    versions = {name: side.packages.get(name) for name in names if side.packages.get(name) != found.packages.get(name)}
    if not versions and python == found.python:
        return resolved
    return resolved.changed(versions, python, other=resolved, exact=True, memory=session.store.resolutions)
