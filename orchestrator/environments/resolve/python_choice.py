"""Picks the Python of each recipe: one for all cells, if any suits them all."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

from packaging.requirements import Requirement

from orchestrator.environments.index.releases import UnreadableIndex
from orchestrator.environments.index.wheel_fit import has_wheel, newest_known_python, supports
from orchestrator.environments.interpreters import OLDEST_PYTHON, matching, minor, numbers
from orchestrator.environments.resolve.recipes import Recipe
from orchestrator.environments.resolve.solver import Solver
from orchestrator.environments.torch_builds import public_version
from orchestrator.environments.versions import is_version, same_version
from orchestrator.errors import OrchError
from orchestrator.records.environments import Release


class NoPython(OrchError):
    """The node lacks the Python that an axis names."""


def available(recipe: Recipe, solver: Solver) -> list[str]:
    if recipe.request.platform.pythons:
        return [version for version in recipe.request.platform.pythons if numbers(version) >= OLDEST_PYTHON]
    own = [recipe.installation.python] if recipe.installation and recipe.can_link else []
    return [*solver.interpreters, *own]


def is_free(recipe: Recipe) -> bool:
    """Whether orch chooses its Python, which then is no part of any axis."""
    return not recipe.request.python and not (recipe.request.environment and recipe.stated_python)


def named_python(recipe: Recipe, solver: Solver) -> str:
    """The Python of a recipe that isn't free."""
    versions = available(recipe, solver)
    wanted = recipe.request.python
    if wanted is None:  # a file's, which may be years old: the nearest is taken, and the user is told
        stated = recipe.stated_python or ""
        nearest = min(versions, key=lambda version: abs(numbers(version)[1] - numbers(stated)[1]), default=None)
        wanted = matching(stated, versions) or minor(nearest or stated)
    if wanted.lower() == "latest":
        wanted = "3"
    own = matching(wanted, [recipe.installation.python]) if recipe.installation and wanted != "3" else None
    if found := (own if own in versions else None) or (matching(wanted, versions) if numbers(wanted) else None):
        return found
    if numbers(wanted)[:2] < OLDEST_PYTHON:
        raise NoPython(f"Cells need Python 3.8 or later, not {wanted}.")
    has = ", ".join(sorted(set(versions), key=numbers)) or "none"
    raise NoPython(f"Python {wanted} isn't installed (found: {has}). Install it, as with `uv python install {wanted}`.")


def candidates(recipes: Sequence[Recipe], solver: Solver, favourites: Sequence[str]) -> list[dict[Recipe, str]]:
    """Ways to give free recipes their Pythons, best first. Each shares one Python as widely as wheels allow."""
    solver.fetch_listings({need.name: recipe for recipe in recipes for need in _needs(recipe)})
    liked = [*favourites, *filter(None, (recipe.stated_python for recipe in recipes)), f"3.{sys.version_info[1]}"]
    newest_first = sorted({version for recipe in recipes for version in available(recipe, solver)}, key=numbers)[::-1]
    minors = list(dict.fromkeys(map(minor, [*liked, *newest_first])))
    # An old release often installs on a newer Python and then breaks, which would pass for the axis's doing.
    known = [newest for recipe in recipes if not recipe.stated_python for newest in _known_pythons(recipe, solver)]
    minors.sort(key=lambda shared: sum(max(0, numbers(shared)[1] - newest) for newest in known))
    best = {recipe: _best_suited(recipe, minors, solver, liked) for recipe in recipes}
    shares = {shared: sum(shared in best[recipe] for recipe in recipes) for shared in minors}
    return [
        {recipe: best[recipe].get(shared) or next(iter(best[recipe].values()), "3.8") for recipe in recipes}
        for shared in minors
        if shares[shared] == max(shares.values())
    ]


def _best_suited(recipe: Recipe, minors: Sequence[str], solver: Solver, liked: Sequence[str]) -> dict[str, str]:
    """The Pythons, by minor version, with wheels for the most of what the recipe names."""
    versions = available(recipe, solver)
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
