"""The versions and builds of a conda package that a search may try."""

from collections.abc import Sequence

from rattler import RepoDataRecord, Version

from orchestrator.environments.bisect.conda_values import CondaValues
from orchestrator.environments.conda.channels import Channels, CondaFailure
from orchestrator.environments.conda.packages import CondaPackage, distance, python_of, variant_of
from orchestrator.environments.conda.solving import is_prerelease
from orchestrator.environments.index.releases import UnreadableIndex
from orchestrator.environments.interpreters import minor
from orchestrator.records.environments import CondaSpec, Environment, Platform


class CondaReleases:
    def __init__(self, ends: Sequence[Environment], platform: Platform) -> None:
        self._values = CondaValues(*ends)
        names = list(dict.fromkeys(channel for end in ends for channel in end.channels))
        self._channels = Channels(names, [origin for end in ends for origin in end.origins], platform)

    def between(self, name: str, good: CondaSpec, bad: str) -> list[str]:
        """The good side's variant, up to the bad side's version: a change of variant is then the last step."""
        records = self._records(good.name)
        if self._values.is_by_build(name):
            return self._rebuilds(name, records, good, bad.partition("=")[2])
        first, last = Version(good.version), Version(bad.partition("=")[0].partition("+")[0])
        inner = [one for one in records if min(first, last) <= one.version <= max(first, last) and one.version != first]
        values = [value for value in self._nearest(name, inner, good.build) if value != bad]
        return values if first < last else values[::-1]

    def newest(self, name: str, good: str | None, bad: CondaSpec, python: str) -> list[str]:
        """In the bad side's variant, from the newest back to the later end."""
        ends = [Version(version) for version in (bad.version, (good or "").partition("=")[0]) if version]
        records = [one for one in self._records(bad.name) if python_of(str(one.build)) in (None, minor(python))]
        return self._nearest(name, [one for one in records if one.version >= max(ends)], bad.build)[::-1]

    def _records(self, name: str) -> list[RepoDataRecord]:
        try:
            if self._channels.obstacles:
                raise CondaFailure(f"The channel {next(iter(self._channels.obstacles))} can't be used now.")
            return [one for one in self._channels.records(CondaSpec(name)) if not is_prerelease(str(one.version))]
        except CondaFailure as failure:
            raise UnreadableIndex(str(failure)) from failure

    def _nearest(self, name: str, records: Sequence[RepoDataRecord], build: str) -> list[str]:
        """A value for each version, oldest first, in the variant that is nearest to `build`."""
        chosen: dict[str, str] = {}
        for record in sorted(
            records, key=lambda one: (one.version, distance(build, str(one.build)), -one.build_number)
        ):
            chosen.setdefault(str(record.version), self._values.value(name, CondaPackage.at(record.url)))
        return list(chosen.values())

    def _rebuilds(self, name: str, records: Sequence[RepoDataRecord], good: CondaSpec, bad_build: str) -> list[str]:
        def kind(build: str) -> tuple[str, str | None]:
            return variant_of(build), python_of(build)

        alike = (
            one for one in records if str(one.version) == good.version and kind(str(one.build)) == kind(good.build)
        )
        builds = list(dict.fromkeys(str(one.build) for one in sorted(alike, key=lambda one: one.build_number)))
        if good.build not in builds or bad_build not in builds:
            return []
        first, last = builds.index(good.build), builds.index(bad_build)
        inner = builds[first + 1 : last] if first < last else builds[last + 1 : first][::-1]
        return [f"{good.version}={build}" for build in inner]
