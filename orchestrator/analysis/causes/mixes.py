"""A mix is the second side with some things taken from the first. These are the broadest such things."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from orchestrator.analysis.causes.file_edits import Contents
from orchestrator.placeholders import fill, placeholders
from orchestrator.records.explanations import Change
from orchestrator.records.tasks import CellTask

_OF_AN_ENVIRONMENT = ("python", "versions", "environment")
_OF_A_MACHINE = ("image", "backend", "accelerator", "precision", "deterministic", "threads", "world_size", "compile")


@dataclass(frozen=True)
class Aspect:
    kind: Literal["argument", "variable", "files", "environment", "machine"]
    name: str = ""

    @property
    def may_bring_libraries(self) -> bool:
        return self.kind == "environment" or self.name in ("PYTHONPATH", "PATH", "image")


@dataclass(frozen=True)
class Mix:
    aspects: frozenset[Aspect] = frozenset()
    files: Contents = field(default_factory=dict)  # of the workdir
    modules: Mapping[str, str] = field(default_factory=dict)  # the source to run, by its path in site-packages
    values: Mapping[str, object] | None = None  # orders for the probe's handover


def aspects_of(good: CellTask, bad: CellTask) -> Iterator[Aspect]:
    one, other = good.settings, bad.settings
    names = [name for name in placeholders(bad.command) if name != "seed" and name in one.values]
    yield from (Aspect("argument", name) for name in names if one.values.get(name) != other.values.get(name))
    names = sorted(one.env.keys() | other.env.keys())
    yield from (Aspect("variable", name) for name in names if one.env.get(name) != other.env.get(name))
    yield from [Aspect("files")] * (good.snapshot.digest != bad.snapshot.digest)
    yield from [Aspect("environment")] * (good.environment.key != bad.environment.key)
    names = [name for name in _OF_A_MACHINE if getattr(one, name) != getattr(other, name)]
    names += ["command"] * are_two_commands(good, bad)
    if names or (good.inputs, good.command[1:]) != (bad.inputs, bad.command[1:]):
        yield Aspect("machine", " and ".join(names))


def are_two_commands(good: CellTask, bad: CellTask) -> bool:
    return good.command != bad.command and good.settings.values.get("command") != bad.settings.values.get("command")


def mixed(good: CellTask, bad: CellTask, aspects: Collection[Aspect]) -> CellTask:
    def side(kind: str) -> CellTask:
        return good if any(each.kind == kind for each in aspects) else bad

    def taken(kind: str, theirs: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
        names = {each.name for each in aspects if each.kind == kind}
        return {name: value for name, value in own.items() if name not in names} | {
            name: theirs[name] for name in sorted(names & theirs.keys())
        }

    machine, packages = side("machine"), side("environment")
    settings = replace(
        machine.settings,
        values=machine.settings.values | taken("argument", good.settings.values, bad.settings.values),
        env=taken("variable", good.settings.env, bad.settings.env),
        revision=side("files").settings.revision,
        **{name: getattr(packages.settings, name) for name in _OF_AN_ENVIRONMENT},
    )
    command = machine.command if are_two_commands(good, bad) else (packages.command[0], *machine.command[1:])
    task = replace(machine, cell=bad.cell, settings=settings, command=command)
    return replace(task, snapshot=side("files").snapshot, environment=packages.environment)


def described(aspect: Aspect, good: CellTask, bad: CellTask) -> Change:
    """Values come from the cells' labels, which hold no secret."""
    if aspect.kind in ("files", "environment"):
        return Change(kind="file" if aspect.kind == "files" else "library")
    axis = f"env.{aspect.name}" if aspect.kind == "variable" else aspect.name
    one, other = (task.cell.axes.get(axis) for task in (good, bad))
    return Change(
        kind="variable" if aspect.kind == "variable" else "setting", key=aspect.name or None, good=one, bad=other
    )


def shown_command(task: CellTask) -> tuple[str, ...]:
    unknown = {name: f"{{{name}}}" for name in placeholders(task.command)}
    return fill(task.command, {**unknown, **task.cell.axes, "seed": str(task.cell.seed)})
