"""One recipe's resolution, with the pins of its base that had to be relaxed."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement

from orchestrator.environments.index.wheel_fit import supports
from orchestrator.environments.installed import Distribution, Installation
from orchestrator.environments.interpreters import minor
from orchestrator.environments.resolve.recipes import Lines, Recipe, unpinned
from orchestrator.environments.resolve.solver import Pin, Solver, SolverQuery
from orchestrator.environments.torch_builds import is_torch_library
from orchestrator.environments.versions import is_version, pinned_version


@dataclass(frozen=True, kw_only=True)
class Lock:
    recipe: Recipe
    python: str
    asked: Lines
    held: Lines = field(default_factory=dict)  # the base's packages that are still as the base has them
    loosened: frozenset[str] = frozenset()  # those that may take another version
    forced: frozenset[str] = frozenset()  # installed as pinned, whatever other packages declare
    untouched: frozenset[str] = frozenset()  # kept in place, whatever they themselves declare
    absent: frozenset[str] = frozenset()  # no index has them
    limits: tuple[str, ...] = ()
    preferences: Mapping[str, str] = field(default_factory=dict)
    pins: dict[str, Pin] = field(default_factory=dict)

    @property
    def packages(self) -> dict[str, str]:
        return {name: pin.version for name, pin in self.pins.items()}

    def lender(self, name: str, version: str | None = None) -> tuple[Distribution, Installation] | None:
        """The existing environment whose copy of a package can be used in place."""
        for home in self.recipe.lenders:
            found = home.distributions.get(name)
            if found is None or not is_version(found.version):
                continue
            runs = minor(home.python) == minor(self.python) or (
                found.is_pure and supports(found.requires_python, self.python)
            )
            if runs and (version is None or allows([f"{name}=={version}"], found.version)):
                return found, home
        return None

    def is_pinned(self, name: str) -> bool:
        lines = self.held.get(name) or self.asked.get(name)
        return lines is not None and pinned_version(Requirement(lines[0])) is not None

    def movable(self, names: Iterable[str]) -> set[str]:
        """Those of `names` that the base holds and that may be looked for on an index instead."""
        held = set() if self.recipe.request.exact else set(names) & set(self.held) - self.untouched
        return {name for name in held if "@" not in self.held[name][0] and not self._is_own(name)}

    def holding_base(self) -> "Lock":
        """Holds every package of the base that nothing overrides."""
        based = self.recipe.based
        held = {name: lines for name, lines in based.items() if _still_fits(lines, self.asked.get(name, ()))}
        libraries = set(filter(is_torch_library, held)) if "torch" in based and "torch" not in held else set()
        lost = {name for name in held if self._is_own(name) and not self.lender(name)}
        return replace(self, held=held, absent=frozenset(lost)).without(libraries | lost)

    def loosening(self, names: Set[str]) -> "Lock":
        return replace(self.without(names), loosened=self.loosened | names)

    def without(self, names: Set[str]) -> "Lock":
        held = {name: lines for name, lines in self.held.items() if name not in names}
        return replace(self, held=held, loosened=self.loosened - names, forced=self.forced - names)

    def question(self, solver: Solver) -> SolverQuery:
        recipe = self.recipe
        # uv decides in the order given, so what the user asked for comes first.
        named = {name: self._lines(name, solver) for name in [*self.asked, *self.held]}
        projects = [solver.project_copy(folder) + extras for folder, extras in recipe.projects.items()]
        free = [unpinned(line) for name in sorted(self.loosened) for line in recipe.based[name]]
        forced = (name for name in named if name in self.forced or (recipe.request.exact and self.is_pinned(name)))
        offers = filter(None, (self.lender(name) for home in recipe.lenders for name in home.distributions))
        # A conda name with no version is only presumed to mean the same on an index, which is too little to run a
        # setup.py on. And a search for the version that fits mustn't compile its way through a package's history.
        presumed = (
            {name for name in recipe.description.conda if not self.is_pinned(name)} if recipe.description else set()
        )
        unbuilt = presumed | (
            self.loosened if not recipe.description or recipe.description.kind == "collect-env" else set()
        )
        return SolverQuery(
            requirements=[*(line for lines in named.values() for line in lines), *projects, *recipe.unnamed, *free],
            constraints=[*recipe.constraints, *self.limits],
            overrides=[named[name][0] for name in forced],
            preferences={**recipe.base_versions, **self.preferences},
            metadata_folders={solver.metadata_wheel(*offer, self.python).parent for offer in offers},
            wheels_only=sorted(unbuilt & {*self.held, *self.loosened}),
        )

    def _lines(self, name: str, solver: Solver) -> tuple[str, ...]:
        """A pin that an existing environment can serve becomes its metadata wheel, and no index is asked."""
        lines = (*self.held.get(name, ()), *self.asked.get(name, ()))
        version = pinned_version(Requirement(lines[0]))
        lender = self.lender(name, version) if version and is_version(version) else None
        if lender is None:
            return lines
        bare, _, marker = unpinned(lines[0]).partition(" ;")
        address = solver.metadata_wheel(*lender, self.python, bare=name in self.untouched).as_uri()
        return (f"{bare} @ {address}" + (f" ;{marker}" if marker else ""), *lines[1:])

    def _is_own(self, name: str) -> bool:
        found = self.recipe.installation.distributions.get(name) if self.recipe.installation else None
        return found is not None and found.is_direct


def allows(lines: Iterable[str], version: str | None) -> bool:
    if version is None or not is_version(version):
        return True
    return all(Requirement(line).specifier.contains(version, prereleases=True) for line in lines)


def _still_fits(based: tuple[str, ...], asked: tuple[str, ...]) -> bool:
    if not asked:
        return True
    version = pinned_version(Requirement(based[0]))
    return bool(version) and not any("@" in line for line in asked) and allows(asked, version)
