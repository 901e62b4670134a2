"""What a request asks for, once its files have been read and its environments looked into."""

import os
import re
from dataclasses import asdict, astuple, dataclass, field
from functools import cache, cached_property
from pathlib import Path

from packaging.requirements import Requirement

from orchestrator.environments.conda.locks import CondaLock
from orchestrator.environments.formats.descriptions import describe_packages, read_description
from orchestrator.environments.formats.requirements import parse_requirement, with_marker
from orchestrator.environments.index.pip_settings import local_path
from orchestrator.environments.installed import (
    Installation,
    canonical,
    inspect,
    inspect_folder,
    interpreter_of,
    is_existing,
)
from orchestrator.environments.markers import may_hold
from orchestrator.environments.platforms import is_local
from orchestrator.environments.resolve.editables import (
    PROJECT_FILES,
    editable_folders,
    import_folder,
    inside,
    own_project,
)
from orchestrator.environments.torch_builds import is_torch_library, public_version
from orchestrator.environments.versions import is_version
from orchestrator.files import digest
from orchestrator.records.environments import Description, EnvironmentRequest, GpuTarget
from orchestrator.records.notes import Note
from orchestrator.redaction import MASK

Lines = dict[str, tuple[str, ...]]  # canonical name -> its requirements


@dataclass(kw_only=True, eq=False)
class Recipe:
    request: EnvironmentRequest
    asked: Lines = field(default_factory=dict)  # from `packages` and the axes: these never move
    latest: tuple[str, ...] = ()
    based: Lines = field(default_factory=dict)  # from the base: these move where they must
    description: Description | None = None  # the base, if it is a file
    installation: Installation | None = None  # the base, if it exists
    donors: tuple[Installation, ...] = ()
    constraints: list[str] = field(default_factory=list)
    projects: dict[Path, str] = field(default_factory=dict)  # workdir folder -> extras; only its needs are installed
    unnamed: list[str] = field(default_factory=list)  # other folders and addresses
    editable: list[str] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)
    origins: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    gpus: tuple[GpuTarget, ...] = ()  # those that its torch build must suit
    sweep_gpus: tuple[GpuTarget, ...] = ()  # those that it should suit too, so that all cells share one build
    conda: CondaLock | None = None
    provided: frozenset[str] = frozenset()  # those of `asked` that only stand for conda's packages
    fallback: Note | None = None  # why a conda file is installed from the index
    error: str | None = None  # why conda's packages can't be had

    @property
    def is_of_conda_file(self) -> bool:
        return bool(self.description and self.description.kind.startswith("conda") and self.description.conda_specs)

    @property
    def can_link(self) -> bool:
        return is_local(self.request.platform) and not self.request.portable

    @property
    def lenders(self) -> list[Installation]:
        return [home for home in (self.installation, *self.donors) if home] if self.can_link else []

    @property
    def base_versions(self) -> dict[str, str]:
        if self.installation:
            return self.installation.versions
        return self.description.packages if self.description else {}

    @property
    def stated_python(self) -> str | None:
        base = self.installation or self.description
        return base.python if base else None

    @property
    def base_name(self) -> str:
        return str(self.installation.prefix if self.installation else self.description and self.description.source)

    @cached_property
    def key(self) -> str:
        """Equal for recipes that resolve alike. The backend is no part of it, since a node's backends share a build."""
        request = self.request
        existing = [(found.executable, found.contents) for found in (self.installation, *self.donors) if found]
        files = [folder / name for folder in self.projects for name in (*PROJECT_FILES, "requirements.txt")]
        projects = [(file, file.read_bytes()) for file in files if file.is_file()]
        wishes = [self.asked, self.latest, self.based, self.constraints, self.unnamed, list(self.projects.values())]
        manner = [request.python, self.stated_python, request.environment, request.exact, request.portable]
        places = [asdict(request.platform), self.editable, self.aliases, self.variables, self.sources, self.origins]
        key = digest([wishes, manner, places, existing, projects, self.notes], 24)
        return digest([key, [*map(astuple, self.gpus)], [*map(astuple, self.sweep_gpus)]], 24) if self.gpus else key


class RecipeReader:
    """Reads each file and environment once, however many requests name it."""

    def __init__(self) -> None:
        self.description = cache(read_description)
        self.existing = cache(inspect_folder)
        self.active = cache(_active)
        self.editables = cache(editable_folders)

    def recipe(self, request: EnvironmentRequest) -> Recipe:
        recipe = Recipe(request=request, donors=tuple(map(self.existing, filter(is_existing, request.donors))))
        recipe.origins += request.origins
        if base := request.environment or request.base:
            if is_existing(base):
                recipe.installation = self.existing(base)
            else:
                recipe.description = self.description(base)
                recipe.based = _take_in(recipe.description, recipe)
        if not (request.environment or request.base or request.packages):
            recipe.installation = self.active(request.program, request.workdir)
        if recipe.installation:
            recipe.based = _installed_pins(recipe.installation, here=is_local(request.platform))
        recipe.asked = _take_in(describe_packages(request.packages, request.workdir), recipe)
        _apply_axes(recipe)
        folders, recipe.aliases = self.editables(recipe.installation, request.workdir)
        recipe.editable = list(dict.fromkeys([*recipe.editable, *folders]))
        return recipe


def unpinned(line: str) -> str:
    """The same requirement, with its extras and its marker, for any version."""
    requirement = Requirement(line)
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return requirement.name + extras + (f" ; {requirement.marker}" if requirement.marker else "")


def _active(program: str, workdir: Path) -> Installation | None:
    python = interpreter_of(program, workdir)
    return inspect(python, os.environ, workdir) if python else None


def _installed_pins(installation: Installation, *, here: bool) -> Lines:
    versions = installation.versions.items()
    sound = {name: version for name, version in versions if is_version(version) and re.fullmatch(r"\w[\w-]*", name)}
    if not here:  # another node needs the torch build that suits it
        sound = {name: public_version(version) for name, version in sound.items() if not is_torch_library(name)}
    return {name: (f"{name}=={version}",) for name, version in sound.items()}


def _take_in(description: Description, recipe: Recipe) -> Lines:
    """Adds all but the named packages to the recipe, and returns those."""
    recipe.constraints += description.constraints
    recipe.sources += description.sources
    recipe.origins += map(str, description.files)
    recipe.notes += description.notes
    recipe.variables |= {name: value for name, value in description.variables.items() if MASK not in value}
    source = str(description.source)
    if description.native:
        recipe.notes.append(Note("native-packages-left-out", source=source, packages=tuple(description.native)))
    for line in description.projects:
        project, _, marker = line.partition(" ; ")
        if not may_hold(marker, recipe.request.platform):
            continue
        address, bracket, extras = project.partition("[") if project.endswith("]") else (project, "", "")
        path = local_path(address.partition("#")[0])
        if path and not path.exists() and description.files:
            recipe.notes.append(Note("project-folder-missing", source=source, path=str(path)))
        elif not (path and _load_from_workdir(path, with_marker(bracket + extras, marker), recipe)):
            recipe.unnamed.append(line)
    named = {name: _usable(name, lines, description, recipe) for name, lines in description.requirements.items()}
    if versionless := [name for name, lines in named.items() if lines == (name,) != description.requirements[name]]:
        recipe.notes.append(Note("package-versions-unstated", source=source, packages=tuple(versionless)))
    return {name: lines for name, lines in named.items() if lines}


def _usable(name: str, lines: tuple[str, ...], description: Description, recipe: Recipe) -> tuple[str, ...]:
    """A listing from another machine names folders of that machine."""
    address = Requirement(lines[0]).url if "@" in lines[0] else None
    if address is None or not description.files:
        return lines
    if len(lines) == 1 and not may_hold(str(Requirement(lines[0]).marker or ""), recipe.request.platform):
        return ()
    path = local_path(address.partition("#")[0])
    project = path if path and path.exists() else own_project(name, recipe.request.workdir)
    if project and _load_from_workdir(project, "", recipe):
        return ()
    if path is None or path.exists():
        return lines
    if path.suffix == ".whl" and name in description.packages:
        return (f"{name}=={description.packages[name]}",)
    if "/work" in address.rpartition("_")[2]:  # how `pip freeze` shows a package that conda installed
        return (name,)
    recipe.notes.append(Note("package-folder-missing", source=str(description.source), package=name, path=str(path)))
    return ()


def _load_from_workdir(project: Path, extras: str, recipe: Recipe) -> bool:
    folder = inside(import_folder(project), recipe.request.workdir) if project.is_dir() else None
    if folder:
        recipe.editable.append(folder)
        recipe.projects[project] = extras
    return bool(folder)


def _apply_axes(recipe: Recipe) -> None:
    for written, version in recipe.request.versions:
        name = canonical(written)
        earlier = recipe.asked.get(name) or recipe.based.get(name) or (name,)
        bare = unpinned(earlier[0]).partition(" ;")[0]
        if version.lower() == "latest":
            recipe.latest += (name,)
            recipe.asked.setdefault(name, (bare,))  # a limit in `packages` still holds
        else:
            recipe.asked[name] = (str(parse_requirement(f"{bare}=={version}", f"The version of {name}")),)
    for name in recipe.request.without:
        recipe.based.pop(canonical(name), None)
