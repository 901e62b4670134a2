"""How a cell is started: the one form that the process runtime and the container runtime both give."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.environments.build.building import provide
from orchestrator.execution.commands import needs_launcher
from orchestrator.execution.worker.scratch import Scratch
from orchestrator.execution.worker.variables import cell_variables, inherited_variables
from orchestrator.probe.installing import path_with_shims
from orchestrator.probe.launch import probe_variables
from orchestrator.records.tasks import CellTask


@dataclass(frozen=True)
class Launch:
    command: list[str]
    variables: dict[str, str]
    clean_up: tuple[str, ...] = ()  # a command that ends what killing the process tree doesn't


def with_probe(task: CellTask, scratch: Scratch, variables: dict[str, str]) -> dict[str, str]:
    return variables | probe_variables(
        task,
        probe_folder=str(scratch.probe),
        trace_folder=str(scratch.traces),
        workdir=str(scratch.copy),
        out=str(scratch.out),
        python_path=variables.get("PYTHONPATH", ""),
        meeting=str(scratch.meeting),
        launches=needs_launcher(task, scratch.copy),
    )


def as_process(task: CellTask, scratch: Scratch, command: list[str], outer: Mapping[str, str], gpus: str) -> Launch:
    inherited = inherited_variables(outer, task.snapshot.workdir, scratch.copy)
    provided = provide(task.environment, workdir=scratch.copy, variables=inherited)
    variables = provided | cell_variables(task, gpus)
    # An `env` that sets a search path adds to the environment's, or the cell would lose its interpreter.
    for name in ("PATH", "PYTHONPATH"):
        if name in task.settings.env and provided.get(name) != inherited.get(name):
            own = [
                entry for entry in provided.get(name, "").split(":") if entry not in inherited.get(name, "").split(":")
            ]
            variables[name] = ":".join([*own, variables[name]])
    path = variables.get("PATH", os.defpath)
    variables["PATH"] = path_with_shims(task.command[0], path, scratch.probe, scratch.root / "shims")
    return Launch(command, with_probe(task, scratch, variables))
