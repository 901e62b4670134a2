"""Resolves all of a sweep's recipes together: one Python, and one version of each package that no axis names."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from orchestrator.environments.index.uv import UvFailure
from orchestrator.environments.interpreters import minor
from orchestrator.environments.resolve import python_choice
from orchestrator.environments.resolve.beside_conda import offer_conda_packages
from orchestrator.environments.resolve.cache import ExportedLock
from orchestrator.environments.resolve.harmonizing import harmonize
from orchestrator.environments.resolve.lock_export import export_lock
from orchestrator.environments.resolve.locking import make_lock
from orchestrator.environments.resolve.locks import Lock
from orchestrator.environments.resolve.recipes import Recipe
from orchestrator.environments.resolve.solver import Solver
from orchestrator.errors import OrchError
from orchestrator.owned_folders import OwnedFolder
from orchestrator.records.environments import Environment

Outcome = Lock | OrchError


def resolve_together(
    recipes: Sequence[Recipe], earlier: Mapping[Recipe, Environment]
) -> dict[Recipe, ExportedLock | str]:
    """`earlier` holds what some of them resolved to before, which is kept where it still fits."""
    with OwnedFolder() as scratch:
        joint = _Joint(recipes, earlier, Solver(scratch.resolve()))
        outcomes = joint.lock_named() | joint.lock_free()
        for family in families(recipes):
            locks = [lock for recipe in family if isinstance(lock := outcomes[recipe], Lock)]
            outcomes |= {lock.recipe: lock for lock in harmonize(locks, joint.solver, joint.axes)}
        return {
            recipe: export_lock(outcome, joint.solver.settings(recipe)) if isinstance(outcome, Lock) else str(outcome)
            for recipe, outcome in outcomes.items()
        }


def families(recipes: Sequence[Recipe]) -> list[list[Recipe]]:
    """Whatever differs between two values of the `environment` axis is that axis, so each value is on its own."""
    grouped: dict[object, list[Recipe]] = {}
    for recipe in recipes:
        grouped.setdefault(recipe.request.environment or recipe.request.base, []).append(recipe)
    return list(grouped.values())


def axis_packages(recipes: Sequence[Recipe]) -> set[str]:
    return {name for recipe in recipes for name, _ in recipe.request.versions}


def _may_suit_another_python(outcome: Outcome) -> bool:
    return isinstance(outcome, UvFailure) and outcome.may_suit_another_python


def _from_index(environment: Environment) -> dict[str, str]:
    return {name: version for name, version in environment.packages.items() if name not in environment.conda}


class _Joint:
    def __init__(self, recipes: Sequence[Recipe], earlier: Mapping[Recipe, Environment], solver: Solver) -> None:
        self.recipes, self.earlier, self.solver = recipes, earlier, solver
        self.axes = axis_packages(recipes)

    def lock_named(self) -> dict[Recipe, Outcome]:
        pythons: dict[Recipe, str] = {}
        missing: dict[Recipe, Outcome] = {}
        for recipe in self.recipes:
            try:
                if recipe.conda:
                    offer_conda_packages(recipe, self.solver)
                    pythons[recipe] = recipe.conda.python
                elif not python_choice.is_free(recipe):
                    pythons[recipe] = python_choice.named_python(recipe, self.solver)
            except python_choice.NoPython as error:
                missing[recipe] = error
        return missing | self._lock_all(pythons)

    def lock_free(self) -> dict[Recipe, Outcome]:
        free = [recipe for recipe in self.recipes if python_choice.is_free(recipe) and not recipe.conda]
        favourites = [self.earlier[recipe].python for recipe in free if recipe in self.earlier]
        attempts = []
        for pythons in python_choice.candidates(free, self.solver, favourites) if free else ():
            attempts.append(self._lock_all(pythons))
            if not any(map(_may_suit_another_python, attempts[-1].values())):
                break
        best = max(
            attempts, key=lambda attempt: sum(isinstance(outcome, Lock) for outcome in attempt.values()), default={}
        )
        # Where no Python suits all, a cell runs on any that suits it, and the Python is reported as drifting.
        outcomes = {
            recipe: next((tried[recipe] for tried in (best, *attempts) if isinstance(tried[recipe], Lock)), reason)
            for recipe, reason in best.items()
        }
        pythons = {recipe: lock.python for recipe, lock in outcomes.items() if isinstance(lock, Lock)}
        for recipe, note in python_choice.compiling_notes(pythons, self.solver) if pythons else ():
            recipe.notes.append(note)
        if any(map(_may_suit_another_python, outcomes.values())):
            return self._naming_missing_pythons(outcomes)
        return outcomes

    def _naming_missing_pythons(self, outcomes: dict[Recipe, Outcome]) -> dict[Recipe, Outcome]:
        """Where installing a Python would fix a failure, that is said instead of the resolver's reason."""
        for way in python_choice.out_of_reach(list(outcomes), self.solver):
            hopes = {recipe: python for recipe, python in way.items() if _may_suit_another_python(outcomes[recipe])}
            for recipe, outcome in self._lock_all(hopes).items():
                if isinstance(outcome, Lock):
                    outcomes[recipe] = python_choice.lack_of(minor(outcome.python), recipe, self.solver)
        return outcomes

    def _lock_all(self, pythons: Mapping[Recipe, str]) -> dict[Recipe, Outcome]:
        outcomes: dict[Recipe, Outcome] = {}
        for first, *others in families(list(pythons)):
            shared: dict[str, str] = {}
            for recipe in (recipe for recipe in (*others[::-1], first) if recipe in self.earlier):
                shared |= self._unnamed(_from_index(self.earlier[recipe]))
            # The first fills uv's cache, and its choices save the others from being moved afterwards.
            outcomes[first] = lead = self._lock(first, pythons[first], shared)
            shared = (self._unnamed(lead.packages) if isinstance(lead, Lock) else {}) | shared
            with ThreadPoolExecutor(4) as pool:
                waiting = {recipe: pool.submit(self._lock, recipe, pythons[recipe], shared) for recipe in others}
                outcomes |= {recipe: future.result() for recipe, future in waiting.items()}
        return outcomes

    def _lock(self, recipe: Recipe, python: str, shared: Mapping[str, str]) -> Outcome:
        own = _from_index(self.earlier[recipe]) if recipe in self.earlier else {}
        try:
            return make_lock(recipe, python, {**shared, **own}, self.solver)
        except OrchError as error:
            return error

    def _unnamed(self, packages: Mapping[str, str]) -> dict[str, str]:
        return {name: version for name, version in packages.items() if name not in self.axes}
