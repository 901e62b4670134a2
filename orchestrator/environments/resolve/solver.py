"""The questions that one resolution puts to uv and to the indexes."""

import re
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import compress
from pathlib import Path
from threading import Lock
from urllib.parse import unquote

from orchestrator.environments.index.pip_settings import PipSettings, local_path, mask, read_pip_settings, unmask
from orchestrator.environments.index.releases import UnreadableIndex, list_releases, parse_filename
from orchestrator.environments.index.uv import UvFailure, run_uv
from orchestrator.environments.index.wheel_fit import has_wheel
from orchestrator.environments.installed import Distribution, Installation, canonical
from orchestrator.environments.interpreters import find_interpreters, matching, minor
from orchestrator.environments.platforms import is_local, uv_target
from orchestrator.environments.resolve.editables import copy_for_metadata
from orchestrator.environments.resolve.metadata_wheels import write_metadata_wheel
from orchestrator.environments.resolve.recipes import Recipe
from orchestrator.environments.torch_builds import public_version
from orchestrator.environments.versions import is_version, same_version
from orchestrator.files import digest
from orchestrator.records.environments import Release

_DECIDED = re.compile(r"([\w.-]+)(\[[^]]*\])? *(@|===?[^,;*]+$)")


@dataclass(frozen=True, kw_only=True)
class SolverQuery:
    requirements: Sequence[str]
    constraints: Sequence[str] = ()
    overrides: Sequence[str] = ()
    preferences: Mapping[str, str] = field(default_factory=dict)
    metadata_folders: Collection[Path] = ()  # of metadata wheels
    wheels_only: Collection[str] = ()
    alone: bool = False  # without dependencies


@dataclass(frozen=True)
class Pin:
    version: str
    address: str | None = None  # of a package that was asked for by its address


class Solver:
    """`scratch` is a folder that lasts as long as the resolution."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.interpreters = find_interpreters()
        self._settings = read_pip_settings()
        self._listings: dict[tuple[str, PipSettings], list[Release] | UnreadableIndex] = {}
        self._metadata_wheel = cache(self._write_metadata_wheel)
        self._writing = Lock()

    @cached_property
    def fetchable_pythons(self) -> list[str]:
        """Those that a build on this machine can download. Where pip may use no index, nothing else is asked either."""
        from orchestrator.environments.conda.pythons import PythonSupply  # rattler is slow to import

        return [] if self._settings.no_index else PythonSupply().versions()

    def settings(self, recipe: Recipe) -> PipSettings:
        return self._settings.with_sources(recipe.sources, recipe.origins)

    def releases(self, name: str, recipe: Recipe) -> list[Release]:
        return self._listing(name, self.settings(recipe))

    def _listing(self, name: str, settings: PipSettings) -> list[Release]:
        asked = name, settings
        if asked not in self._listings:
            try:
                self._listings[asked] = list_releases(name, settings=settings)
            except UnreadableIndex as error:
                self._listings[asked] = error
        if isinstance(listing := self._listings[asked], UnreadableIndex):
            raise listing
        return listing

    def fetch_listings(self, names: Mapping[str, Recipe]) -> None:
        """Side by side, ahead of `releases`."""

        def fetch(name: str) -> None:
            with suppress(UnreadableIndex):
                self.releases(name, names[name])

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(fetch, names))

    def metadata_wheel(self, found: Distribution, home: Installation, python: str, *, bare: bool = False) -> Path:
        """Each Python has a folder of its own, since not every package can be lent to every Python."""
        with self._writing:
            return self._metadata_wheel(found, home, python, bare)

    def project_copy(self, project: Path) -> str:
        copy = self.scratch / "projects" / digest(project)
        with self._writing:
            if not copy.exists():
                copy_for_metadata(project, copy)
        return copy.as_uri()

    def solve(self, recipe: Recipe, python: str, question: SolverQuery) -> dict[str, Pin]:
        """Raises UvFailure. The workdir's own projects aren't in the answer."""
        # uv looks for a preferred version only on the first index that lists it, and rejects the version if that
        # index has no file for this node. Such a preference becomes a constraint, for as long as it holds.
        decided = {canonical(match[1]) for line in question.requirements if (match := _DECIDED.match(line))}
        wishes = {name: version for name, version in question.preferences.items() if name not in decided}
        hidden = self._hidden_by_an_index(wishes, recipe, python)
        preferences = {name: version for name, version in wishes.items() if name not in hidden}
        while True:
            limits = [*question.constraints, *(f"{name}=={wishes[name]}" for name in sorted(hidden))]
            try:
                return self._ask(recipe, python, replace(question, preferences=preferences, constraints=limits))
            except UvFailure as failure:
                if not (failure.unsatisfiable and hidden & failure.blamed):
                    raise
                hidden -= failure.blamed

    def _hidden_by_an_index(self, versions: Mapping[str, str], recipe: Recipe, python: str) -> set[str]:
        settings = self.settings(recipe)
        extras = () if settings.no_index else settings.extra_index_urls  # uv asks these before the main index
        indexes = [replace(settings, index_url=url, extra_index_urls=(), find_links=()) for url in extras]

        def is_hidden(name: str) -> bool:
            with suppress(UnreadableIndex):
                releases = (release for index in indexes for release in self._listing(name, index))
                same = (
                    release for release in releases if same_version(release.version, public_version(versions[name]))
                )
                return any(not has_wheel(release.files, recipe.request.platform, python) for release in same)
            return False

        names = [name for name, version in versions.items() if is_version(version)] if indexes else []
        with ThreadPoolExecutor(8) as pool:
            return set(compress(names, pool.map(is_hidden, names)))

    def _ask(self, recipe: Recipe, python: str, question: SolverQuery) -> dict[str, Pin]:
        settings = self.settings(recipe)
        folders = (folder.as_uri() for folder in question.metadata_folders)
        settings = replace(settings, find_links=(*folders, *settings.find_links))
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        preferred = (f"{name}=={version}" for name, version in question.preferences.items() if is_version(version))
        limits = [*question.constraints, *(f"-c {local_path(file) or file}" for file in settings.constraints)]
        for name, lines in (("limits", limits), ("overrides", question.overrides), ("answer", preferred)):
            (folder / f"{name}.txt").write_text("\n".join(unmask(line, recipe.origins) for line in lines))
        words = ["pip", "compile", "-", "--no-header", "--no-annotate", "--no-sources", "--output-file=answer.txt"]
        words += ["--constraints=limits.txt", "--overrides=overrides.txt", *settings.uv_options()]
        words += [*self._target(recipe, python), *(["--no-deps"] if question.alone else [])]
        words += [f"--only-binary={name}" for name in question.wheels_only]
        asked = "\n".join(unmask(line, recipe.origins) for line in question.requirements)
        return self._parse(run_uv(words, settings, folder=folder, stdin=asked))

    def _write_metadata_wheel(self, found: Distribution, home: Installation, python: str, bare: bool) -> Path:
        folder = self.scratch / "metadata-wheels" / digest([home.executable, python, bare])
        return write_metadata_wheel(found, None if bare else home.versions, folder)

    def _target(self, recipe: Recipe, python: str) -> list[str]:
        nearest = matching(python, self.interpreters) or matching(minor(python), self.interpreters)
        words = [f"--python={self.interpreters[nearest] if nearest else sys.executable}"]
        words += [] if nearest == python else [f"--python-version={python}"]
        platform = recipe.request.platform
        return words if is_local(platform) else [*words, f"--python-platform={uv_target(platform)}"]

    def _parse(self, answer: str) -> dict[str, Pin]:
        pins = {}
        own = (self.scratch / "projects").as_uri()
        for name, separator, value in re.findall(r"^([\w.-]+)(==| @ )(\S+)", answer, re.MULTILINE):
            if separator == "==":
                pins[canonical(name)] = Pin(value)
            elif not value.startswith(own):
                last = unquote(value.partition("#")[0].rpartition("/")[2])
                parsed = parse_filename(last)
                address = None if value.startswith(self.scratch.as_uri()) else mask(value)
                pins[canonical(name)] = Pin(str(parsed[1]) if parsed else mask(last), address)
        return pins
