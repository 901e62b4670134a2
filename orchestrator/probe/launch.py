"""Tells a cell's probe what to do."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from orchestrator.placeholders import fill, placeholders
from orchestrator.records.environments import TORCH_COMPANIONS
from orchestrator.records.tasks import CellTask

CHECKPOINT_FOLDER = ".checkpoint"  # in a cell's folder, for its copy of one that lies outside the workdir
WRITTEN = "written"  # in a stored cell, for what it wrote outside its folder
_CHECKPOINT = re.compile(r"[^*?:]*(\.(pt|pth|ckpt|bin|safetensors|pkl|tar|npz)|checkpoint-\d+/?)")


def probe_variables(
    task: CellTask,
    *,
    probe_folder: str,
    trace_folder: str,
    workdir: str,
    out: str,
    python_path: str,
    meeting: str = "",
    launches: bool = False,
) -> dict[str, str]:
    """The variables that start the probe in a cell. Paths are as the cell sees them.

    `meeting` starts the names of the files through which ranks meet. `launches` says that orch starts them.
    """
    settings = task.settings
    wanted = {"precision": settings.precision, "deterministic": settings.deterministic, "threads": settings.threads}
    applied = {name: value for name, value in wanted.items() if name not in settings.script_applies}
    inputs = [os.path.join(workdir, item.inside) if item.inside else item.location for item in task.inputs]
    inputs += [os.path.join(workdir, CHECKPOINT_FOLDER)] if settings.start else []
    orders = {
        **applied,
        "backend": task.asked_backend or ("cpu" if task.placement.backend == "cpu" else None),
        "steps": task.steps,
        "watch": task.watch,
        "own_folders": [workdir, out],
        "inputs": [path for path in inputs if path and "://" not in path],
    }
    orders |= _equivalence_orders(task, trace_folder, out)
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, [probe_folder, python_path])),
        "ORCH_PROBE": json.dumps(orders),
        "ORCH_PROBE_FOLDER": trace_folder,
        "ORCH_PROBE_OVERLAY": overlay_folder(trace_folder),
        "ORCH_PROBE_TRIAL": "1" if task.is_trial or task.watch else "",
        "ORCH_PROBE_IMPORTS": " ".join(TORCH_COMPANIONS),
        "ORCH_PROBE_MEETING": meeting,
        "ORCH_PROBE_LAUNCHES": "1" if launches else "",
        "ORCH_PROBE_SEED": "" if "seed" in settings.script_applies else str(task.cell.seed),
    }
    if applied.get("deterministic") and "CUBLAS_WORKSPACE_CONFIG" not in settings.env:
        variables["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    return variables


def overlay_folder(trace_folder: str) -> str:
    """Its `files` holds what the cell wrote outside its own folder, each under its whole path."""
    return f"{trace_folder}-overlay"


def handover_folder(trace_folder: str) -> str:
    """Where an interrupted cell's first process leaves word for its supervisor and for the second."""
    return f"{trace_folder}-handover"


def _equivalence_orders(task: CellTask, trace_folder: str, out: str) -> dict[str, Any]:
    settings = task.settings
    orders: dict[str, Any] = {}
    if settings.compile:
        orders["compile"] = {"backend": settings.compile, "only": settings.compile_only}
    if settings.start:
        orders["start"] = {"step": settings.start.step}
    if wanted := settings.interruption:
        own = [word for word in wanted.resume if word not in task.command]
        filled = fill(own, {**dict.fromkeys(placeholders(own), "*"), **settings.values, "out": out})
        named = [word.rpartition("=")[2] for word in filled]
        orders["interrupt"] = {
            **{name: getattr(wanted, name) for name in ("step", "steps_after", "put_back", "put_back_at")},
            "folder": handover_folder(trace_folder),
            "named": named,
            "needed": [word for word in named if _CHECKPOINT.fullmatch(word)],
        }
    return orders
