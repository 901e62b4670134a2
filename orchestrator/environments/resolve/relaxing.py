"""What a base gives up when it doesn't resolve: as little as gets past the resolver's objection."""

import re
from dataclasses import replace

from packaging.requirements import Requirement

from orchestrator.environments.index.releases import parse_filename
from orchestrator.environments.index.uv import UvFailure
from orchestrator.environments.installed import canonical
from orchestrator.environments.resolve.locks import Lock, allows
from orchestrator.environments.resolve.recipes import Recipe
from orchestrator.environments.resolve.solver import Solver
from orchestrator.environments.torch_builds import is_torch_library, public_version
from orchestrator.environments.versions import pinned_version, same_version


def relax(lock: Lock, failure: UvFailure, solver: Solver) -> Lock:
    """Raises `failure` if nothing can be given up. Each step uses up a choice, so they come to an end."""
    recipe, blamed = lock.recipe, failure.blamed
    held = blamed & set(lock.held)
    if not failure.unsatisfiable:
        unbuildable = failure.unbuildable & set(lock.held) - set(lock.asked)
        if not _is_recorded(recipe, unbuildable):
            raise failure
        return replace(lock.without(unbuildable), absent=lock.absent | unbuildable)
    for name in sorted(held):
        if not lock.lender(name) and (fixed := _fix_unavailable(lock, name, failure, solver)):
            return fixed
    overridden = blamed & {*lock.asked, *lock.loosened, *(Requirement(limit).name for limit in lock.limits)}
    pinned = set(filter(lock.is_pinned, held - lock.forced))
    # A listing whose own packages disagree was installed that way, and is installed that way again.
    if len(pinned) > 1 and not overridden and _is_listing(recipe):
        return replace(lock, forced=lock.forced | pinned)
    if recipe.request.exact:
        raise failure
    if not (overridden or recipe.request.python or not recipe.request.environment or _is_recorded(recipe, held)):
        raise failure
    if movable := lock.movable(held):
        return lock.loosening(movable)
    return _give_up_on(blamed & (lock.loosened | held) - lock.untouched - set(lock.asked), lock, failure, solver)


def loosen_widely(lock: Lock, solver: Solver) -> Lock:
    """The resolver names one conflict a run. Where there are many, versions become preferences, all at once."""
    names = {name for name in lock.movable(lock.held) - lock.forced if name != "torch" and not is_torch_library(name)}
    if not lock.recipe.installation:
        solver.fetch_listings(dict.fromkeys(names, lock.recipe))
        names = {name for name in names if lock.is_pinned(name) and _is_listed(lock, name, solver)}
    return lock.loosening(names)


def _fix_unavailable(lock: Lock, name: str, failure: UvFailure, solver: Solver) -> Lock | None:
    """A base's package, or its very build, may be on no index."""
    line = lock.held[name][0]
    if "@" in line:
        return None
    releases, version = solver.releases(name, lock.recipe), pinned_version(Requirement(line))
    if releases and (version is None or _is_listed(lock, name, solver)):
        return None
    # A source build of torch or torchvision calls itself 0.12.0a0+abc1234.
    for nearest in (public_version(version), public_version(version).removesuffix("a0")) if version else ():
        if version and nearest != version and any(same_version(nearest, release.version) for release in releases):
            return replace(lock, held={**lock.held, name: (line.replace(f"={version}", f"={nearest}", 1),)})
    if name == "torch" or (releases and not _is_recorded(lock.recipe, {name})):
        raise failure
    return replace(lock.without({name}), absent=lock.absent | {name})


def _is_listed(lock: Lock, name: str, solver: Solver) -> bool:
    files = (parse_filename(file.filename) for release in solver.releases(name, lock.recipe) for file in release.files)
    return any(allows(lock.held[name][:1], version) for version in {str(parsed[1]) for parsed in files if parsed})


def _give_up_on(stuck: set[str], lock: Lock, failure: UvFailure, solver: Solver) -> Lock:
    """No version of these fits. One that can't be had again stays in place, and any other is left out."""
    recipe = lock.recipe
    if not stuck:
        raise failure
    solver.solve(recipe, lock.python, lock.without({*lock.held, *lock.loosened}).question(solver))  # or it's not them
    lent = {name: lender[0] for name in stuck if (lender := lock.lender(name))}
    if kept := {name for name, found in lent.items() if found.is_direct or not solver.releases(name, recipe)}:
        held = {**lock.held, **{name: recipe.based[name] for name in kept}}
        return replace(lock, held=held, loosened=lock.loosened - kept, untouched=lock.untouched | kept)
    if not _is_recorded(recipe, stuck):
        raise failure
    installed = recipe.installation.distributions if recipe.installation else {}
    needs = (need for name in stuck & set(installed) for need in installed[name].requires if "extra" not in need)
    needed = {canonical(re.split(r"[^\w.-]", need)[0]) for need in needs}
    return lock.without(stuck - needed or stuck)


def _is_listing(recipe: Recipe) -> bool:
    """Whether the base states what was installed, as against what someone wishes for."""
    description = recipe.description
    return description is None or description.kind != "requirements" or set(description.packages) >= set(recipe.based)


def _is_recorded(recipe: Recipe, names: set[str]) -> bool:
    """Whether these versions may never have come from a package index, so that missing there is no mistake.

    Another torch or NumPy would make it another environment, and the user's question a different one.
    """
    description = recipe.description
    if not names or "torch" in names or (description and "numpy" in names):
        return False
    return description is None or description.kind == "collect-env" or names <= set(description.conda)
