"""Writes the two points of a boundary as a matrix that `orch run` takes."""

import os
import re
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.bisect.boundaries import Boundary
from orchestrator.environments.bisect.end_environment import EndEnvironment
from orchestrator.environments.bisect.mixing import is_version_axis
from orchestrator.files import write_atomically
from orchestrator.matrix.writing import to_yaml
from orchestrator.records.bisection import ORIGIN, Point
from orchestrator.records.matrix import Matrix
from orchestrator.records.package_axes import package_of
from orchestrator.redaction import is_private
from orchestrator.workflows.bisect.lab import SweepLab


def write_reproduction(lab: SweepLab, matrix: Matrix, boundary: Boundary, folder: Path) -> Path:
    name = boundary.culprit.name
    stem = re.sub(r"[^\w.-]+", "-", name.removeprefix("pkg."))
    points = {"good": boundary.good, "bad": boundary.bad}
    cells = {end: _settings(point) for end, point in points.items()}
    private = [variable for variable, value in matrix.env.items() if is_private(variable, value)]
    variables = {variable: value for variable, value in matrix.env.items() if variable not in private}
    base, packages = matrix.base, matrix.packages
    if lab.mixer.by_end:
        base, packages = _add_environments(lab, boundary, cells, folder / stem), ()
        environment = lab.mixer.resolved(boundary.good).environment
        search_path = {"PYTHONPATH": os.pathsep.join(environment.editable)} if environment.editable else {}
        variables = search_path | environment.variables | variables
    good, bad = cells.values()
    differing = [axis for axis in good | bad if good.get(axis) != bad.get(axis)]
    is_one_axis = len(differing) == 1 and good.keys() == bad.keys()
    two_cells = replace(
        matrix,
        name=f"{matrix.name}-{stem}",
        base=base,
        packages=packages,
        env=variables,
        axes={axis: tuple(dict.fromkeys([good[axis], bad[axis]])) for axis in good} if is_one_axis else {},
        include=() if is_one_axis else (good, bad),
        exclude=(),
        design="full",
        environment_paths={},
    )
    path = folder / f"{stem}.yaml"
    reminder = f"# First export {', '.join(private)}, whose values orch doesn't store.\n" if private else ""
    write_atomically(path, reminder + to_yaml(two_cells, folder))
    return path


def _settings(point: Point) -> dict[str, str]:
    return {axis: value for axis, value in point.items if axis != ORIGIN and not is_version_axis(axis)}


def _add_environments(lab: SweepLab, boundary: Boundary, cells: dict[str, dict[str, str]], stem: Path) -> Path | None:
    """Adds the axes that choose each cell's packages, and returns the base that they change."""
    points = {"good": boundary.good, "bad": boundary.bad}
    by_end = {end: lab.mixer.resolved(point) for end, point in points.items()}
    good = by_end["good"]
    moved = [change for change in boundary.good.changes_to(boundary.bad) if package_of(change.name)]
    if not moved and good.environment.kind != "built":
        return good.homes[0] if good.environment.kind == "existing" else None
    if any(resolved.environment.conda for resolved in by_end.values()):
        for end, resolved in by_end.items():
            cells[end]["environment"] = str(_write(stem, f"-{end}", resolved))
        return None
    for end, resolved in by_end.items():
        cells[end]["python"] = resolved.environment.python
    if good.environment.kept and good.homes:
        # No list of versions can stand for packages that are kept in place, so their environment stays the base.
        own = lab.mixer.end_of(boundary.good)
        names = {c.name for p in points.values() for c in Point.of(lab.mixer.values_of(own)).changes_to(p)}
        names |= {axis for axis in lab.axes(boundary.good) if package_of(axis)}
        for end, point in points.items():
            cells[end] |= {n: v for n in sorted(names) if package_of(n) and (v := point.get(n)) and " @ " not in v}
        return good.homes[0]
    if len(moved) > 1 or any(not value or " @ " in value for change in moved for value in (change.good, change.bad)):
        for end, resolved in by_end.items():
            cells[end]["environment"] = str(_write(stem, f"-{end}", resolved))
        return None
    for end, point in points.items():
        cells[end] |= {change.name: point.get(change.name) or "" for change in moved}
    return _write(stem, "-base", good)


def _write(stem: Path, ending: str, resolved: EndEnvironment) -> Path:
    is_conda = bool(resolved.environment.conda)
    path = stem.with_name(f"{stem.name}{ending}.{'yml' if is_conda else 'txt'}")
    write_atomically(path, resolved.as_conda_file() if is_conda else resolved.as_requirements())
    return path
