"""Picks the Python of each recipe: one for all cells, if any suits them all."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from packaging.requirements import Requirement

from orchestrator.environments.index.releases import UnreadableIndex
from orchestrator.environments.index.wheel_fit import has_wheel, newest_known_python, supports
from orchestrator.environments.interpreters import OLDEST_PYTHON, install_command, matching, minor, numbers
from orchestrator.environments.resolve.recipes import Recipe
from orchestrator.environments.resolve.solver import Solver
from orchestrator.environments.torch_builds import public_version
from orchestrator.environments.versions import is_version, same_version
from orchestrator.errors import OrchError
from orchestrator.records.environments import Release
from orchestrator.records.notes import Note

# One of each minor version, to learn which would suit before anybody is asked for it.
_CONCEIVABLE = [f"3.{number}.99" for number in range(OLDEST_PYTHON[1], max(14, sys.version_info[1]) + 1)]


class NoPython(OrchError):
    """The node lacks the Python that an axis names, or that the packages need."""


def installed(recipe: Recipe, solver: Solver) -> list[str]:
    if recipe.request.platform.pythons:
        return [version for version in recipe.request.platform.pythons if numbers(version) >= OLDEST_PYTHON]
    own = [recipe.installation.python] if recipe.installation and recipe.can_link else []
    return [*solver.interpreters, *own]


def available(recipe: Recipe, solver: Solver, fetchable: Sequence[str]) -> list[str]:
    """Only this machine fetches, and only a minor version that it lacks."""
    versions = installed(recipe, solver)
    has = set(map(minor, versions))
    return versions if recipe.request.platform.pythons else versions + [v for v in fetchable if minor(v) not in has]


def is_free(recipe: Recipe) -> bool:
    """Whether orch chooses its Python, which then is no part of any axis."""
    return not recipe.request.python and not (recipe.request.environment and recipe.stated_python)


def named_python(recipe: Recipe, solver: Solver) -> str:
    """The Python of a recipe that isn't free."""
    versions = installed(recipe, solver)

    def fetchable(wanted: str) -> str | None:
        can_fetch = numbers(wanted) >= OLDEST_PYTHON and not recipe.request.platform.pythons
        return matching(wanted, solver.fetchable_pythons) if can_fetch else None

    wanted = recipe.request.python
    if wanted is None:  # a file's, which may be years old: failing its minor version, the user is told of the nearest
        stated = recipe.stated_python or ""
        nearest = min(versions, key=lambda version: abs(numbers(version)[1] - numbers(stated)[1]), default=None)
        if not matching(minor(stated), versions) and (fetched := fetchable(stated) or fetchable(minor(stated))):
            return fetched
        wanted = matching(stated, versions) or minor(nearest or stated)
    if wanted.lower() == "latest":
        wanted = "3"
    own = matching(wanted, [recipe.installation.python]) if recipe.installation and wanted != "3" else None
    if found := (own if own in versions else None) or (matching(wanted, versions) if numbers(wanted) else None):
        return found
    if numbers(wanted)[:2] < OLDEST_PYTHON:
        raise NoPython(f"Cells need Python 3.8 or later, not {wanted}.")
    if fetched := fetchable(wanted):
        return fetched
    raise lack_of(wanted, recipe, solver)


def lack_of(wanted: str, recipe: Recipe, solver: Solver) -> NoPython:
    has = ", ".join(sorted(set(installed(recipe, solver)), key=numbers)) or "none"
    if recipe.request.platform.pythons:
        return NoPython(f"It needs Python {wanted}, and its node has {has}. Run `uv python install {wanted}` there.")
    return NoPython(
        f"It needs Python {wanted}, which isn't installed (found: {has}) and can't be had from conda-forge. "
        f"Run `{install_command(wanted)}`."
    )


def candidates(recipes: Sequence[Recipe], solver: Solver, favourites: Sequence[str]) -> Iterator[dict[Recipe, str]]:
    """Ways to give free recipes their Pythons, best first. conda-forge is asked once the next way lacks a Python."""
    given = []
    for way in _ranked(recipes, solver, favourites, _CONCEIVABLE):
        if not set(way.values()).isdisjoint(_CONCEIVABLE):
            real = [python for python in solver.fetchable_pythons if matching(minor(python), _CONCEIVABLE)]
            yield from (other for other in _ranked(recipes, solver, favourites, real) if other not in given)
            return
        given.append(way)
        yield way


def out_of_reach(recipes: Sequence[Recipe], solver: Solver) -> Iterator[dict[Recipe, str]]:
    """The parts of the ways that `candidates` had to leave out, best first."""
    for way in _ranked(recipes, solver, (), _CONCEIVABLE):
        lacking = {recipe: python for recipe, python in way.items() if python in _CONCEIVABLE}
        yield {one: python for one, python in lacking.items() if not matching(minor(python), solver.fetchable_pythons)}


def compiling_notes(pythons: Mapping[Recipe, str], solver: Solver) -> Iterator[tuple[Recipe, Note]]:
    """For recipes that have to compile a package, only because a better Python is out of reach."""
    for recipe, better in next(out_of_reach(list(pythons), solver), {}).items():
        for need in _needs(recipe):
            if _has_wheel_for(need, recipe, better, solver) > _has_wheel_for(need, recipe, pythons[recipe], solver):
                facts = {"python": minor(pythons[recipe]), "command": install_command(minor(better))}
                yield recipe, Note("python-lacks-wheel", package=str(need), **facts)


def _ranked(
    recipes: Sequence[Recipe], solver: Solver, favourites: Sequence[str], fetchable: Sequence[str]
) -> list[dict[Recipe, str]]:
    """Each way shares one Python as widely as wheels allow."""
    solver.fetch_listings({need.name: recipe for recipe in recipes for need in _needs(recipe)})
    liked = [*favourites, *filter(None, (recipe.stated_python for recipe in recipes)), f"3.{sys.version_info[1]}"]
    here = sorted({version for recipe in recipes for version in installed(recipe, solver)}, key=numbers)
    minors = list(dict.fromkeys(map(minor, [*liked, *here[::-1], *fetchable[::-1]])))
    # An old release often installs on a newer Python and then breaks, which would pass for the axis's doing.
    known = [newest for recipe in recipes if not recipe.stated_python for newest in _known_pythons(recipe, solver)]
    minors.sort(key=lambda shared: sum(max(0, numbers(shared)[1] - newest) for newest in known))
    best = {one: _best_suited(one, available(one, solver, fetchable), minors, solver, liked) for one in recipes}
    shares = {shared: sum(shared in best[recipe] for recipe in recipes) for shared in minors}
    return [
        {recipe: best[recipe].get(shared) or next(iter(best[recipe].values()), "3.8") for recipe in recipes}
        for shared in minors
        if shares[shared] == max(shares.values())
    ]


def _best_suited(
    recipe: Recipe, versions: Sequence[str], minors: Sequence[str], solver: Solver, liked: Sequence[str]
) -> dict[str, str]:
    """The Pythons, by minor version, with wheels for the most of what the recipe names."""
    pythons = {
        shared: next((version for version in liked if version in versions and minor(version) == shared), newest)
        for shared in minors
        if (newest := matching(shared, versions))
    }
    lacking = {shared: _lacking_wheels(recipe, python, solver) for shared, python in pythons.items()}
    return {shared: python for shared, python in pythons.items() if lacking[shared] == min(lacking.values())}


def _known_pythons(recipe: Recipe, solver: Solver) -> Iterator[int]:
    """For each release that an axis names, the newest Python of its time."""
    named = {**(recipe.base_versions if recipe.request.environment else {}), **dict(recipe.request.versions)}
    for name, version in named.items():
        for release in _listing(name, recipe, solver):
            if same_version(release.version, public_version(version)) and (
                newest := newest_known_python(release.files)
            ):
                yield newest


def _needs(recipe: Recipe) -> list[Requirement]:
    """What decides: a base that exists, or states its Python, has already voted for that one."""
    lines = recipe.asked if recipe.stated_python else recipe.based | recipe.asked
    needs = (Requirement(line) for group in lines.values() for line in group)
    return [
        need for need in needs if not need.url and not need.marker and (need.specifier or need.name in recipe.latest)
    ]


def _listing(name: str, recipe: Recipe, solver: Solver) -> list[Release]:
    with suppress(UnreadableIndex):  # uv may still get there, from its cache or with a keyring
        return solver.releases(name, recipe)
    return []


def _lacking_wheels(recipe: Recipe, python: str, solver: Solver) -> int:
    return sum(not _has_wheel_for(need, recipe, python, solver) for need in _needs(recipe))


def _has_wheel_for(need: Requirement, recipe: Recipe, python: str, solver: Solver) -> bool:
    installed = recipe.installation.versions.get(need.name) if recipe.installation and recipe.can_link else None
    in_place = installed and need.name not in recipe.latest and minor(recipe.stated_python or "") == minor(python)
    if installed and in_place and is_version(installed) and need.specifier.contains(installed, prereleases=True):
        return True
    rule = Requirement(public_version(str(need))).specifier
    for release in reversed(_listing(need.name, recipe, solver)):
        if not rule.contains(release.version, prereleases=rule.prereleases or False):
            continue
        if has_wheel(release.files, recipe.request.platform, python):
            return True
        # This is the release that would be taken, and it would be compiled.
        sources = (file for file in release.files if not file.filename.endswith(".whl"))
        if need.name in recipe.latest or any(supports(file.requires_python, python) for file in sources):
            return False
    return False
