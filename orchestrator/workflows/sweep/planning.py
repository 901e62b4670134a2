"""Turns cells into tasks: where each runs, in which environment, and in what order."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.environments.resolve.resolving import resolve
from orchestrator.execution.scheduling.kernels import gpu_target
from orchestrator.execution.scheduling.placement import narrow
from orchestrator.execution.scheduling.runtimes import needs_image
from orchestrator.execution.workdir.inputs import describe_inputs
from orchestrator.records.cells import Cell, CellSettings
from orchestrator.records.environments import Environment, EnvironmentRequest
from orchestrator.records.matrix import Matrix
from orchestrator.records.notes import Note
from orchestrator.records.tasks import CellTask, Placement, Snapshot
from orchestrator.report.text.notes import worded
from orchestrator.workflows.sweep.identity import identify, without_secrets

_NO_ENVIRONMENT = Environment(kind="inherited", key="")


@dataclass(frozen=True)
class Plan:
    tasks: tuple[CellTask, ...]
    drifting: tuple[str, ...] = ()
    warnings: tuple[Note, ...] = ()
    notes: tuple[Note, ...] = ()  # said once, as the sweep starts


def environment_request(matrix: Matrix, settings: CellSettings, placement: Placement) -> EnvironmentRequest | None:
    """None for a cell that needs no environment: it is skipped, or runs a ready-made image."""
    if placement.skipped or placement.ready_made:
        return None
    return EnvironmentRequest(
        platform=placement.nodes[0].platform,
        workdir=matrix.workdir,
        program=matrix.command_for(settings.values)[0],
        packages=matrix.packages,
        base=matrix.base,
        environment=settings.environment,
        python=settings.python,
        versions=tuple(sorted(settings.versions.items())),
        backend=placement.backend,
        gpus=frozenset(map(gpu_target, placement.nodes) if placement.backend == "cuda" else ()),
        portable=placement.runtime == "container",
        needs_image=needs_image(placement),
    )


def make_plan(
    matrix: Matrix,
    placed: Sequence[tuple[Cell, CellSettings, Placement]],
    snapshot_at: Callable[[str | None], Snapshot],
    *,
    memory: Path,
    refresh: bool,
) -> Plan:
    inputs = describe_inputs(matrix.inputs, matrix.workdir)
    snapshots = {revision: snapshot_at(revision) for revision in {settings.revision for _, settings, _ in placed}}
    requests = [environment_request(matrix, settings, placement) for _, settings, placement in placed]
    distinct = [request for request in dict.fromkeys(requests) if request]
    resolution = worded(resolve(distinct, memory=memory, refresh=refresh))
    tasks = []
    for (cell, settings, placement), request in zip(placed, requests, strict=True):
        if request:
            environment = resolution.environments[request]
            placement = narrow(placement, environment, settings)
        elif placement.ready_made:
            environment = Environment(kind="image", key=placement.image_id or "")
        else:
            environment = _NO_ENVIRONMENT
        task = CellTask(
            id="",
            cell=without_secrets(cell),
            settings=settings,
            command=_command_in(environment, matrix.command_for(cell.axes)),
            snapshot=snapshots[settings.revision],
            environment=environment,
            placement=replace(placement, skipped=worded(placement.skipped), note=worded(placement.note)),
            inputs=inputs,
            base_image=matrix.image,
            metrics=matrix.metrics,
            steps=matrix.steps,
            timeout=matrix.timeout,
        )
        tasks.append(identify(task))
    remarks = [note for environment in resolution.environments.values() for note in environment.notes]
    notes = [task.placement.note for task in tasks if task.placement.note and not task.placement.skipped]
    warnings = tuple(dict.fromkeys([*worded(matrix.warnings), *resolution.warnings, *remarks]))
    return Plan(tuple(tasks), resolution.drifting, warnings, tuple(dict.fromkeys(notes)))


def _command_in(environment: Environment, command: tuple[str, ...]) -> tuple[str, ...]:
    """A Python that is named by its path, such as .venv/bin/python, would run the same versions in every cell."""
    if environment.kind in ("built", "existing") and re.fullmatch(r".*/python[\d.]*", command[0]):
        return ("python", *command[1:])
    return command


def scouts_first(tasks: Sequence[CellTask]) -> tuple[list[CellTask], int]:
    """Orders tasks so that the first few cover every axis value and two seeds. Returns them, and how many those are."""

    def traits(task: CellTask) -> set[tuple[str, object]]:
        return {*task.cell.axes.items(), *([("", task.cell.seed)] if task.cell.seed in seeds else [])}

    seeds = sorted({task.cell.seed for task in tasks})[:2]
    by_seed = sorted(tasks, key=lambda task: (task.cell.repeat, task.cell.seed))
    candidates = {place: traits(task) for place, task in enumerate(by_seed)}
    uncovered = set().union(*candidates.values())
    scouts: dict[int, None] = {}
    # Widest cover first, without a search for the best task at each turn, which would be quadratic.
    for wanted in range(max(map(len, candidates.values()), default=0), 0, -1):
        for place, covered in candidates.items():
            if len(covered & uncovered) >= wanted:
                scouts[place] = None
                uncovered -= covered
    rest = [task for place, task in enumerate(by_seed) if place not in scouts]
    return [*(by_seed[place] for place in scouts), *rest], len(scouts)
