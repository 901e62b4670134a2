"""Resolves one recipe for one Python. The base stays as it is, except where a package has to give way."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache

from packaging.requirements import Requirement

from orchestrator.environments.index.releases import UnreadableIndex, parse_filename
from orchestrator.environments.index.uv import UvFailure
from orchestrator.environments.index.wheel_fit import has_wheel
from orchestrator.environments.interpreters import minor
from orchestrator.environments.resolve.locks import Lock, allows
from orchestrator.environments.resolve.recipes import Recipe
from orchestrator.environments.resolve.relaxing import loosen_widely, relax
from orchestrator.environments.resolve.solver import Solver, SolverQuery
from orchestrator.environments.torch_builds import (
    build_of,
    cuda_of,
    cuda_version,
    public_version,
    ranked_builds,
    suits,
    undeclared_limits,
)
from orchestrator.records.environments import TORCH_COMPANIONS

_CAREFUL_ROUNDS = 3  # conflicts that are met one at a time, which moves the fewest packages


def make_lock(recipe: Recipe, python: str, preferences: Mapping[str, str], solver: Solver) -> Lock:
    """Raises UvFailure with the resolver's reason."""
    lock = _pin_latest(Lock(recipe=recipe, python=python, asked=recipe.asked, preferences=preferences), solver)
    lock = lock.holding_base()
    if recipe.installation and minor(recipe.installation.python) != minor(python):
        lock = loosen_widely(lock, solver)
    lock = _settle(lock, solver, relaxing=True)
    for limit in () if recipe.request.exact else undeclared_limits(lock.packages):
        # A version that the user's own environment has beside its own torch is left alone.
        if "torch" in lock.asked or not lock.is_pinned(Requirement(limit).name):
            lock = limited(lock, [limit], solver) or lock
    return _choose_torch_build(lock, solver)


def limited(lock: Lock, limits: Iterable[str], solver: Solver) -> Lock | None:
    """The same within further limits, if moving versions is enough for that."""
    needs = {Requirement(limit).name: limit for limit in limits}
    broken = {name for name, limit in needs.items() if not allows([limit], lock.packages.get(name))}
    lock = replace(lock, limits=(*lock.limits, *needs.values()), preferences={**lock.preferences, **lock.packages})
    if not broken:
        return lock
    held = broken & set(lock.held)
    with suppress(UvFailure, UnreadableIndex):
        return _settle(lock.loosening(held), solver, relaxing=False) if held == lock.movable(held) else None
    return None


def _settle(lock: Lock, solver: Solver, *, relaxing: bool) -> Lock:
    loosenings = 0
    while True:
        try:
            return replace(lock, pins=solver.solve(lock.recipe, lock.python, lock.question(solver)))
        except UvFailure as failure:
            movable = lock.movable(failure.blamed)
            if not (relaxing or (failure.unsatisfiable and movable)):
                raise
            before, lock = lock, relax(lock, failure, solver) if relaxing else lock.loosening(movable)
            loosenings += lock.loosened > before.loosened
            if loosenings == _CAREFUL_ROUNDS and lock.loosened > before.loosened:
                lock = loosen_widely(lock, solver)


def _pin_latest(lock: Lock, solver: Solver) -> Lock:
    """First, so that `latest` never gives way to a package of the base."""
    recipe = lock.recipe
    if not recipe.latest:
        return lock
    lines = [line for name in recipe.latest for line in lock.asked[name]]
    question = SolverQuery(requirements=lines, constraints=recipe.constraints, preferences=lock.preferences, alone=True)
    pins = solver.solve(recipe, lock.python, question)
    newest = {name: (f"{name}=={public_version(pin.version)}", *lock.asked[name]) for name, pin in pins.items()}
    return replace(lock, asked={**lock.asked, **newest})


def _choose_torch_build(lock: Lock, solver: Solver) -> Lock:
    """The best build that suits all of the sweep's GPUs, else the node's own.

    Left alone, a resolver takes the build whose name sorts last, whatever the node has.
    """
    version, driver = lock.packages.get("torch"), lock.recipe.request.platform.driver
    stated = [*lock.asked.get("torch", ()), *lock.held.get("torch", ())]
    if (
        not version
        or lock.lender("torch", version)
        or any(sign in line for line in stated for sign in ("+", "@", "==="))
    ):
        return lock
    # Without a driver, a plain build means that there is no other, since every other sorts after it.
    if solver.settings(lock.recipe).torch_backend or (build_of(version) in ("", "cpu") and not driver):
        return lock
    builds = {name: _builds(lock, name, solver) for name in ("torch", *TORCH_COMPANIONS) if name in lock.pins}

    @cache
    def with_build(build: str) -> Lock:
        limits = [f"{name}==={found[build]}" for name, found in builds.items() if build in found]
        return limited(lock, limits, solver) or lock

    ranked = ranked_builds(builds["torch"], driver)
    for gpus in (lock.recipe.sweep_gpus, lock.recipe.gpus):
        for build in ranked if gpus else ():
            if suits(version, cuda_of(build) or cuda_version(with_build(build).packages), gpus):
                return with_build(build)
    return with_build(ranked[0]) if ranked else lock


def _builds(lock: Lock, name: str, solver: Solver) -> dict[str, str]:
    """The builds of a package's resolved release that suit the node, each with its full version."""
    releases = solver.releases(name, lock.recipe)
    files = [
        file for release in releases if release.version == public_version(lock.packages[name]) for file in release.files
    ]
    fitting = (
        parse_filename(file.filename) for file in files if has_wheel([file], lock.recipe.request.platform, lock.python)
    )
    return {build_of(str(parsed[1])): str(parsed[1]) for parsed in fitting if parsed}
