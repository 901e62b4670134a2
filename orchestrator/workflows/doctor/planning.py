"""Turns nodes, and perhaps a matrix, into the tasks of a checkup."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from orchestrator.analysis.checkup import TOLERANCES
from orchestrator.execution.scheduling.card_families import by_family
from orchestrator.execution.scheduling.placement import place
from orchestrator.execution.workdir.snapshots import take_snapshot
from orchestrator.matrix.axes import settings_for
from orchestrator.matrix.cells import configurations
from orchestrator.records.cells import Cell, CellSettings, PlacementRequest, Resources
from orchestrator.records.matrix import Matrix
from orchestrator.records.package_axes import package_of
from orchestrator.records.tasks import CellTask, Node, Placement
from orchestrator.workflows.sweep.planning import make_plan

DEVICE_AXES = ("accelerator", "backend", "precision")
_ENVIRONMENT_AXES = ("python", "environment", "image")
_JOB = Matrix(
    name="doctor", workdir=Path(__file__).with_name("job"), command=("python", "train.py", "{device}"), timeout=300
)

NodesFor = Callable[[PlacementRequest], Sequence[Node]]
Planned = tuple[Node | None, CellTask]  # with the node that it is meant for, which a skipped task doesn't name
_Placed = tuple[Node | None, Cell, CellSettings, Placement]


def plan_everything(nodes_for: NodesFor, memory: Path) -> list[Planned]:
    """Each node's backends and precisions, in both runtimes. This Python's own torch is checked, if it has one."""
    placed: dict[tuple[str, bool], tuple[Matrix, list[_Placed]]] = {}
    for job in (_JOB, replace(_JOB, runtime="container")):
        for node in _working(nodes_for(job.placement_request)):
            builds = not (job.runtime == "process" and node.local and find_spec("torch"))
            own = replace(job, packages=("torch", "numpy") if builds else ())
            backends = [backend for backend in node.backends if (job.runtime, backend) != ("container", "mps")]
            wanted = [{"backend": backend, "precision": name} for backend in backends for name in TOLERANCES]
            found = [item for item in _place(own, wanted, node) if not item[2].nonsense]
            placed.setdefault((job.runtime, builds), (own, []))[1].extend(found)
    return [planned for job, found in placed.values() for planned in _tasks(job, found, memory)]


def plan_matrix(matrix: Matrix, nodes_for: NodesFor, memory: Path) -> list[Planned]:
    """The matrix's environments, devices and precisions, on each node that can take them."""
    python = matrix.command[0] if re.fullmatch(r"(.*/)?python[\d.]*", matrix.command[0]) else "python"
    job = replace(
        matrix,
        command=(python, *_JOB.command[1:]),
        resources=Resources(gpus=matrix.resources.gpus),
        **{key: getattr(_JOB, key) for key in ("inputs", "metrics", "steps", "timeout", "checkpoint")},
    )
    kinds = dict.fromkeys(_kind(matrix.spelled_out(axes)) for axes in configurations(matrix))
    wanted = [{"precision": "fp32", **dict(kind)} for kind in kinds]
    nodes = _working(nodes_for(job.placement_request))
    placed: list[_Placed] = []
    for cell, *on_nodes in zip(
        _place(job, wanted, *nodes), *(_place(job, wanted, node) for node in nodes), strict=True
    ):
        if not cell[2].nonsense:
            placed += [item for item in on_nodes if not item[3].skipped] or [(None, *cell[1:])]
    return _tasks(job, placed, memory)


def _kind(axes: dict[str, str]) -> tuple[tuple[str, str], ...]:
    """As much of a configuration as the checkup's job can stand in for."""
    kept = {
        axis: value for axis, value in axes.items() if axis in (*DEVICE_AXES, *_ENVIRONMENT_AXES) or package_of(axis)
    }
    return tuple((axis, value) for axis, value in kept.items() if axis != "precision" or value.lower() in TOLERANCES)


def _working(nodes: Sequence[Node]) -> list[Node]:
    return [part for node in nodes if node.cpus for part in by_family(node)]


def _place(job: Matrix, wanted: list[dict[str, str]], *nodes: Node) -> list[_Placed]:
    """The backend that placement chooses is then asked for, so that the probe checks that the job uses it."""
    asked = [(cell, settings_for(job, cell)) for cell in map(Cell, wanted)]
    return [
        (nodes[0] if nodes else None, cell, replace(settings, backend=placement.backend or settings.backend), placement)
        for (cell, settings), placement in zip(asked, place(job.placement_request, asked, nodes), strict=True)
    ]


def _tasks(job: Matrix, placed: list[_Placed], memory: Path) -> list[Planned]:
    snapshot = take_snapshot(_JOB.snapshot_request)
    plan = make_plan(job, [item[1:] for item in placed], lambda _: snapshot, memory=memory, refresh=False)
    planned = []
    for (node, _, _, placement), task in zip(placed, plan.tasks, strict=True):
        runtime = "container" if job.runtime == "container" and placement.skipped else placement.runtime
        shown = replace(task.placement, runtime=runtime) if task.placement.skipped else task.placement
        planned.append((node, replace(task, placement=shown)))
    return planned
