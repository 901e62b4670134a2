"""Lets uv resolve a recipe's other packages around those that conda provides, as pip does in a conda environment."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from orchestrator.environments.conda.packages import listed_name
from orchestrator.environments.index.uv import UvFailure
from orchestrator.environments.installed import Distribution
from orchestrator.environments.resolve.locks import Lock, allows
from orchestrator.environments.resolve.metadata_wheels import write_metadata_wheel
from orchestrator.environments.resolve.recipes import Lines, Recipe
from orchestrator.environments.resolve.solver import Solver
from orchestrator.environments.versions import is_version, pinned_version
from orchestrator.files import digest
from orchestrator.records.environments import Environment
from orchestrator.records.notes import Note


def offer_conda_packages(recipe: Recipe, solver: Solver) -> None:
    """Adds conda's Python packages to what is asked for, less those that pip pins or needs in another version."""
    assert recipe.conda
    packages = recipe.conda.packages
    versions = {name: packages[recipe.conda.holders(name)[0]].version for name in recipe.conda.provides.values()}
    offers: Lines = {}
    for name, version in versions.items():
        lines = recipe.asked.get(name) or recipe.based.get(name, ())
        needs = list(map(Requirement, lines))
        if is_version(version) and allows(lines, version) and not any(n.url or pinned_version(n) for n in needs):
            folder = solver.scratch / "conda" / digest([recipe.key, name])
            wheel = write_metadata_wheel(Distribution(name, version, Path(), (), None), None, folder)
            offers[name] = (f"{name} @ {wheel.as_uri()}",)
    fitting = offers if recipe.request.exact else _fitting(offers, recipe, solver)
    if replaced := tuple(sorted(offers.keys() - fitting.keys())):
        recipe.notes.append(Note("conda-packages-replaced", source=recipe.base_name, packages=replaced))
    recipe.asked, recipe.provided = recipe.asked | fitting, frozenset(fitting)


def _fitting(offers: Lines, recipe: Recipe, solver: Solver) -> Lines:
    assert recipe.conda
    left = offers
    while recipe.asked or recipe.based or recipe.projects or recipe.unnamed:
        lock = Lock(recipe=recipe, python=recipe.conda.python, asked=recipe.asked | left).holding_base()
        try:
            solver.solve(recipe, lock.python, lock.question(solver))
            return left
        except UvFailure as failure:
            if not (failure.unsatisfiable and failure.blamed & left.keys()):
                break
            left = {name: lines for name, lines in left.items() if name not in failure.blamed}
    return offers


def with_conda_packages(environment: Environment, recipe: Recipe) -> Environment:
    """`environment` has the index's packages, which replace conda's of their names."""
    assert recipe.conda
    lock, packages = recipe.conda, recipe.conda.packages
    from_index: Mapping[str, str] = environment.packages
    kept = (name for name in lock.addresses if lock.provides.get(name) not in from_index)
    # A library may share its name with a Python package, as cmake does.
    names = {("conda-" if listed_name(name) in from_index else "") + listed_name(name): name for name in kept}
    versions = {listed: packages[name].version for listed, name in names.items() if name != "python"}
    files = [lock.addresses[name].rpartition("/")[2] for name in names.values()]
    return replace(
        environment,
        key=digest([environment.key, sorted(files)]),
        packages=dict(sorted({**from_index, **versions}.items())),
        conda={listed: lock.addresses[name] for listed, name in names.items()},
        channels=lock.channels,
    )
