"""`orch plan`: the cells, their environments and their nodes. Nothing is built or run."""

from contextlib import closing
from typing import Any

from orchestrator.analysis.design.budget import is_worth_searching, screen_runs, usual_runs
from orchestrator.execution.ray.cluster import Cluster
from orchestrator.execution.scheduling.placement import narrow, place
from orchestrator.matrix.axes import settings_for
from orchestrator.matrix.cells import expand, first_cells, search_seeds
from orchestrator.records.cells import Cell, CellSettings
from orchestrator.records.design import Combination
from orchestrator.records.matrix import Matrix
from orchestrator.records.notes import Note
from orchestrator.records.tasks import Placement
from orchestrator.redaction import redact_data, secret_values
from orchestrator.report.text.notes import worded
from orchestrator.workflows.sweep.identity import without_secrets

_WORTH_SUGGESTING = 3  # times the runs of a search


def preview(matrix: Matrix, address: str | None) -> dict[str, Any]:
    asked = [(cell, settings_for(matrix, cell)) for cell in first_cells(matrix)]
    with closing(Cluster(address)) as cluster:
        placements = place(matrix.placement_request, asked, cluster.nodes(matrix.placement_request, pull=False))
    if any(placement.backend in ("cuda", "mps") for placement in placements):
        placements = _with_kernels(matrix, [settings for _, settings in asked], placements)
    placed = {tuple(cell.axes.items()): (settings, at) for (cell, settings), at in zip(asked, placements, strict=True)}
    chosen, cost, advice = _cells_and_cost(matrix, [dict(axes) for axes, (_, at) in placed.items() if not at.skipped])
    environments: dict[str, int] = {}
    cells = []
    for cell in chosen:
        settings, placement = placed[tuple(cell.axes.items())]
        runs = not placement.skipped
        cells.append(
            {
                "axes": without_secrets(cell).axes,
                "seed": cell.seed,
                "repeat": cell.repeat,
                "environment": environments.setdefault(_describe(matrix, settings), len(environments))
                if runs
                else None,
                "nodes": [node.name for node in placement.nodes] if runs else [],
                "runtime": placement.runtime if runs else None,
                "skipped": worded(placement.skipped),
                "skipped_code": placement.skipped and placement.skipped.code,
            }
        )
    notes = [placement.note for placement in placements if placement.note and not placement.skipped]
    warnings = list(dict.fromkeys(worded([*matrix.warnings, *notes, *advice])))
    texts = {"environments": list(environments), "warnings": warnings, "warning_codes": [w.code for w in warnings]}
    return {
        "format": 1,
        "name": matrix.name,
        "cells": cells,
        "cost": cost,
        **redact_data(texts, secret_values(matrix.env)),
    }


def _cells_and_cost(matrix: Matrix, grid: list[Combination]) -> tuple[list[Cell], dict[str, Any], list[Note]]:
    """`grid` has the combinations that can run. Steps are known only where the matrix caps them."""
    seeds = search_seeds(matrix)
    runs = len(grid) * len(seeds if matrix.design == "auto" else matrix.seeds) * matrix.repeats
    searches = matrix.design in ("full", "auto") and is_worth_searching(grid, len(seeds))
    usual = usual_runs(grid, len(seeds), matrix.repeats) if searches else None
    cost = {"runs": runs, "steps": matrix.steps and runs * matrix.steps, "auto_runs": usual}
    if matrix.design != "auto":
        saves_most = usual and len(grid) * len(seeds) * matrix.repeats >= _WORTH_SUGGESTING * usual
        return expand(matrix), cost, [Note("auto-would-save", runs=runs, usual=usual)] if saves_most else []
    if not searches:
        return expand(matrix), cost, [Note("grid-is-small")]
    runnable = {tuple(axes.items()) for axes in grid}
    skipped = [cell for cell in first_cells(matrix) if tuple(cell.axes.items()) not in runnable]
    screened = [Cell(axes, seed) for axes, seed in screen_runs(grid, seeds)]
    return screened + skipped, cost, [Note("auto-plan", runs=runs, usual=usual)]


def _with_kernels(matrix: Matrix, asked: list[CellSettings], placements: list[Placement]) -> list[Placement]:
    """Whether a GPU can run a cell depends on torch's build, which only the resolver knows."""
    from orchestrator.environments.resolve.resolving import resolve
    from orchestrator.store.sweeps import Store
    from orchestrator.workflows.sweep.planning import environment_request

    requests = [environment_request(matrix, *pair) for pair in zip(asked, placements, strict=True)]
    distinct = [request for request in dict.fromkeys(requests) if request]
    resolved = resolve(distinct, memory=Store().resolutions).environments
    cells = zip(placements, requests, asked, strict=True)
    return [narrow(at, resolved[request], settings) if request else at for at, request, settings in cells]


def _describe(matrix: Matrix, settings: CellSettings) -> str:
    if settings.image:
        return f"the image {settings.image}"
    pins = [name if version == "latest" else f"{name}=={version}" for name, version in settings.versions.items()]
    parts = [*([f"Python {settings.python}"] if settings.python else []), *pins, *matrix.packages]
    base = settings.environment or matrix.base
    if not parts:
        return str(base) if base else "the command's own interpreter; nothing is built"
    start = base or (None if matrix.packages else "the active environment")
    return ", ".join(parts) + (f", on top of {start}" if start else "")
