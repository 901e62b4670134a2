"""The releases of a package, or of Python, that a search may try."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from packaging.version import InvalidVersion, Version

from orchestrator.environments.bisect.conda_values import CondaValues
from orchestrator.environments.index.pip_settings import read_pip_settings
from orchestrator.environments.index.releases import UnreadableIndex, list_releases
from orchestrator.environments.index.wheel_fit import has_wheel, supports
from orchestrator.environments.interpreters import matching
from orchestrator.environments.platforms import installed_pythons
from orchestrator.records.bisection import Change
from orchestrator.records.environments import Environment, Platform, Release
from orchestrator.records.package_axes import package_of

if TYPE_CHECKING:
    from orchestrator.environments.bisect.conda_releases import CondaReleases


class Releases:
    """Pre-releases are left out. Yanked releases stay, since a fault is often why they were yanked."""

    def __init__(self, environments: Sequence[Environment], platform: Platform) -> None:
        self._environments, self._platform, self._conda = environments, platform, CondaValues(*environments)
        self._sources = [source for environment in environments for source in environment.sources]
        self._origins = [origin for environment in environments for origin in environment.origins]
        self._listings: dict[str, list[Release]] = {}

    def between(self, change: Change) -> list[str]:
        name = package_of(change.name) or ""
        if change.good and change.bad and (wish := self._conda.wish(name, change.good)):
            return self._on_channels.between(name, wish, change.bad)
        if change.good and change.bad and (wish := self._conda.wish(name, change.bad)):
            # Through the index's releases to the same version, and only then over to conda's build of it.
            same = [] if _parsed(change.good) == _parsed(wish.version) else [wish.version]
            return [*self._on_index(replace(change, bad=wish.version)), *same]
        return self._on_index(change)

    @cached_property
    def _on_channels(self) -> "CondaReleases":
        from orchestrator.environments.bisect.conda_releases import CondaReleases  # rattler is slow to import

        return CondaReleases(self._environments, self._platform)

    def _on_index(self, change: Change) -> list[str]:
        good, bad = _parsed(change.good), _parsed(change.bad)
        if good is None or bad is None:
            return []
        if change.name == "python":
            return self._pythons_between(good, bad)
        inner = [r.version for r in self._of(change.name) if min(good, bad) < Version(r.version) < max(good, bad)]
        return inner if good < bad else inner[::-1]

    def newest(self, change: Change, python: str) -> list[str]:
        """Only those that can be installed as they are, and that one could upgrade to."""
        name = package_of(change.name) or ""
        if wish := self._conda.wish(name, change.bad or change.good or ""):
            return self._on_channels.newest(name, change.good, wish, python) if change.bad else []
        if change.good and self._conda.wish(name, change.good):
            change = replace(change, good=change.good.partition("=")[0])
        ends = {version: value for value in (change.good, change.bad) if value and (version := _parsed(value))}
        if not ends or not package_of(change.name):
            return []
        later = [r for r in self._of(change.name) if Version(r.version) > max(ends) and not r.yanked]
        return [*(release.version for release in reversed(later) if self._fits(release, python)), ends[max(ends)]]

    def has_wheel(self, axis: str, version: str, python: str) -> bool:
        with suppress(UnreadableIndex):
            releases = (release for release in self._of(axis) if Version(release.version) == _parsed(version))
            return any(has_wheel(release.files, self._platform, python) for release in releases)
        return False

    def is_yanked(self, axis: str, version: str | None) -> bool:
        listed = self._listings.get(axis, ())
        return any(release.yanked and Version(release.version) == _parsed(version) for release in listed)

    def _of(self, axis: str) -> list[Release]:
        if axis not in self._listings:
            settings = read_pip_settings().with_sources(self._sources, self._origins)
            listed = list_releases(package_of(axis) or axis, settings=settings)
            self._listings[axis] = [release for release in listed if not release.prerelease]
        return self._listings[axis]

    def _fits(self, release: Release, python: str) -> bool:
        if any(file.filename.endswith(".whl") for file in release.files):
            return has_wheel(release.files, self._platform, python)
        return any(supports(file.requires_python, python) for file in release.files)

    def _pythons_between(self, good: Version, bad: Version) -> list[str]:
        """One for each minor version. One that isn't installed is fetched for its trial, or else ends up untested."""
        installed = self._platform.pythons or installed_pythons()
        step = 1 if good < bad else -1
        minors = [f"{good.major}.{number}" for number in range(good.minor + step, bad.minor, step)]
        return [matching(version, installed) or version for version in minors]


def _parsed(version: str | None) -> Version | None:
    """Without its build, as in +cpu. None for an absent package, or one that comes from an address."""
    try:
        return Version(Version(version or "").public)
    except InvalidVersion:
        return None
