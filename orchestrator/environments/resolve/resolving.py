"""Turns a sweep's requests into environments that its nodes can provide."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.environments.installed import Installation, is_existing
from orchestrator.environments.interpreters import matching, minor
from orchestrator.environments.platforms import is_local
from orchestrator.environments.resolve.cache import ResolutionCache
from orchestrator.environments.resolve.conda_fallback import fallback_notes, obstacle_to_conda
from orchestrator.environments.resolve.harmonizing import differing
from orchestrator.environments.resolve.joint import axis_packages, families, resolve_together
from orchestrator.environments.resolve.python_choice import is_free
from orchestrator.environments.resolve.recipes import Recipe, RecipeReader
from orchestrator.environments.torch_builds import public_version
from orchestrator.files import digest
from orchestrator.records.environments import (
    TORCH_BUILD,
    TORCH_COMPANIONS,
    Environment,
    EnvironmentRequest,
    GpuTarget,
    Platform,
    Resolution,
)
from orchestrator.records.notes import Note


def resolve(requests: Sequence[EnvironmentRequest], *, memory: Path, refresh: bool = False) -> Resolution:
    """Versions that can't be installed give an environment with an `error`; an unreadable file raises InputError.

    Answers are cached in the folder `memory`. With `refresh`, `latest` and unpinned packages are looked up again.
    """
    reader = RecipeReader()
    as_they_are = {request: found for request in requests if (found := _without_building(request, reader))}
    recipes = {request: reader.recipe(request) for request in requests if request not in as_they_are}
    cache = ResolutionCache(memory)
    _note_gpus(list(recipes.values()))
    _choose_installers([recipe for recipe in recipes.values() if recipe.is_of_conda_file], cache, refresh)
    distinct = list({recipe.key: recipe for recipe in recipes.values()}.values())
    built = _built(distinct, cache, refresh) if distinct else {}
    drift = _drift(distinct, built)
    codes = dict.fromkeys(TORCH_COMPANIONS, "torch-companion-drifts")
    warnings = [Note(codes.get(name, "package-drifts"), package=name, versions=tuple(drift[name])) for name in drift]
    if builds := _differing_builds(
        [(request, built[recipe.key]) for request, recipe in recipes.items() if request.gpus]
    ):
        drift[TORCH_BUILD] = builds
        warnings.append(Note("torch-builds-differ", versions=tuple(builds)))
    environments = {
        request: as_they_are.get(request) or _with_fallback_notes(built, recipes[request], list(recipes.values()))
        for request in requests
    }
    bypasses = (_bypass(request, environment) for request, environment in environments.items())
    return Resolution(environments, tuple(drift), (*warnings, *dict.fromkeys(filter(None, bypasses))))


def _choose_installers(recipes: Sequence[Recipe], cache: ResolutionCache, refresh: bool) -> None:
    for recipe in recipes:
        recipe.fallback = obstacle_to_conda(recipe)
    if with_channels := [recipe for recipe in recipes if not recipe.fallback]:
        from orchestrator.environments.resolve.conda_choice import choose_conda  # rattler is slow to import

        choose_conda(with_channels, cache, refresh=refresh)


def _with_fallback_notes(built: Mapping[str, Environment], recipe: Recipe, sweep: Sequence[Recipe]) -> Environment:
    """They depend on the sweep's other recipes, so they are no part of this one's key."""
    environment = built[recipe.key]
    return replace(environment, notes=(*environment.notes, *fallback_notes(recipe, sweep)))


def _note_gpus(recipes: Sequence[Recipe]) -> None:
    """A GPU node's cpu cells take the build of its cuda cells, or the build would move with the backend."""
    by_platform: dict[Platform, set[GpuTarget]] = {}
    for recipe in recipes:
        by_platform.setdefault(recipe.request.platform, set()).update(recipe.request.gpus)
    everywhere = tuple(sorted(set().union(*by_platform.values())))
    for recipe in recipes:
        if own := recipe.request.gpus or by_platform[recipe.request.platform]:
            recipe.gpus, recipe.sweep_gpus = tuple(sorted(own)), everywhere


def _differing_builds(on_gpus: Sequence[tuple[EnvironmentRequest, Environment]]) -> list[str]:
    """The builds that one release has on different GPUs, although no axis asked for them."""
    builds: dict[object, set[str]] = {}
    for request, environment in on_gpus:
        if torch := environment.packages.get("torch"):
            asked = (public_version(torch), dict(request.versions).get("torch"), request.environment)
            builds.setdefault(asked, set()).add(torch)
    return sorted({build for found in builds.values() if len(found) > 1 for build in found})


def _bypass(request: EnvironmentRequest, environment: Environment) -> Note | None:
    """Says so where the command names another Python version. One named by its path is replaced with the cell's."""
    name = request.program
    if environment.kind == "inherited" or environment.error or not re.fullmatch(r"python[\d.]*", name):
        return None
    if matching(name.removeprefix("python"), [environment.python]):
        return None
    return Note("command-bypasses-environment", program=name)


def _without_building(request: EnvironmentRequest, reader: RecipeReader) -> Environment | None:
    if request.packages or request.versions or request.python or request.without or request.portable:
        return None
    if location := request.environment or request.base:
        return _describe(reader.existing(location), request, reader) if is_existing(location) else None
    active = reader.active(request.program, request.workdir)
    if active is None:  # the command may well need no Python
        return Environment(kind="inherited", key=digest("no Python"))
    environment = replace(_describe(active, request, reader), kind="inherited")
    # Another node runs its own Python, of which nothing is known here.
    return environment if is_local(request.platform) else replace(environment, python="", packages={}, location=None)


def _describe(installation: Installation, request: EnvironmentRequest, reader: RecipeReader) -> Environment:
    editable, aliases = reader.editables(installation, request.workdir)
    # Two existing environments with the same packages may still differ in what pip doesn't know of.
    place = installation.prefix if request.environment or request.base else None
    return Environment(
        kind="existing",
        key=digest([installation.contents, place, editable]),
        python=installation.python,
        packages=installation.versions,
        location=str(installation.prefix),
        editable=tuple(editable),
        aliases=aliases,
    )


def _built(recipes: Sequence[Recipe], cache: ResolutionCache, refresh: bool) -> dict[str, Environment]:
    if not refresh and (cached := cache.load(recipe.key for recipe in recipes)):
        return cached
    earlier = {} if refresh else {recipe: last for recipe in recipes if (last := cache.last(recipe.key))}
    sound = [recipe for recipe in recipes if not recipe.error]
    outcomes = {recipe.key: outcome for recipe, outcome in resolve_together(sound, earlier).items()}
    outcomes |= {recipe.key: recipe.error for recipe in recipes if recipe.error}
    exported = {key: outcome for key, outcome in outcomes.items() if not isinstance(outcome, str)}
    cache.save(exported, whole=len(exported) == len(recipes))
    return {
        key: Environment(kind="built", key=digest([key, outcome]), error=outcome)
        if isinstance(outcome, str)
        else outcome[0]
        for key, outcome in outcomes.items()
    }


def _drift(recipes: Sequence[Recipe], built: Mapping[str, Environment]) -> dict[str, list[str]]:
    sound = [recipe for recipe in recipes if not built[recipe.key].error]
    drift = differing(({"python": minor(built[recipe.key].python)} for recipe in sound if is_free(recipe)), ())
    for family in families(sound):
        drift |= differing((built[recipe.key].packages for recipe in family), axis_packages(recipes))
    return drift
