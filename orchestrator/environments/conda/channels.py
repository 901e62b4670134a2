"""The questions that orch puts to a file's channels. No other channel is contacted."""

import asyncio
import os
import re
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import cached_property

import rattler
from rattler import MatchSpec, RepoDataRecord
from rattler.exceptions import InvalidMatchSpecError

from orchestrator.environments.conda.packages import distance
from orchestrator.environments.conda.settings import read_conda_settings, settings_files
from orchestrator.environments.index.pip_settings import mask, unmask
from orchestrator.environments.platforms import architecture
from orchestrator.environments.torch_builds import newest_cuda
from orchestrator.errors import OrchError
from orchestrator.files import cache_folder
from orchestrator.records.environments import CondaSpec, Platform
from orchestrator.records.notes import Note
from orchestrator.redaction import redact

_REASON_LENGTH = 600
_SOLVER_LIMIT = timedelta(minutes=5)
_STALL_SECONDS = 300
_OLDEST_MACOS = "14.0"
_PRIORITIES = {"strict": rattler.ChannelPriority.Strict, "disabled": rattler.ChannelPriority.VersionFirst}


class CondaFailure(OrchError):
    """rattler's reason, on one line and without credentials."""

    def __init__(self, output: str) -> None:
        self.blamed = set(re.findall(r"\w[\w.+-]*", output))
        reason = mask(redact(" ".join(re.sub(r"[│├└─]", " ", output).split())))
        super().__init__(reason if len(reason) <= _REASON_LENGTH else f"{reason[:_REASON_LENGTH]} [...]")


class Channels:
    """`origins` are the files that hold the credentials of masked addresses."""

    def __init__(
        self, names: Sequence[str], origins: Sequence[str], platform: Platform, stall_seconds: int = _STALL_SECONDS
    ) -> None:
        self._stall_seconds = stall_seconds
        self._names, self._platform, self._settings = names, platform, read_conda_settings()
        self._origins = [*origins, *map(str, settings_files(os.environ))]
        self._subdirs = [rattler.Subdir(_subdir(platform)), rattler.Subdir("noarch")]
        self._listings: dict[str, list[RepoDataRecord]] = {}

    @cached_property
    def obstacles(self) -> dict[str, Note]:
        """Why some of the channels can't be used."""
        return {name: obstacle for name in self._names if (obstacle := self._obstacle(name))}

    @property
    def usable(self) -> tuple[str, ...]:
        return tuple(name for name in self._names if name not in self.obstacles)

    def fetch(self, names: Iterable[str]) -> None:
        """In one query, ahead of `records`."""
        if wanted := {name: list[RepoDataRecord]() for name in names if name not in self._listings}:
            for record in self._query(self._addresses(*self.usable), list(wanted)):
                wanted[record.name.normalized].append(record)
            self._listings |= wanted

    def records(self, spec: CondaSpec) -> list[RepoDataRecord]:
        """Those that meet the spec, in the order of their channels."""
        self.fetch([spec.name])
        rule = _match_spec(spec.name, spec.version, spec.build)
        homes = tuple(f"{mask(address)}/" for address in self._addresses(spec.channel)) if spec.channel else ("",)
        return [one for one in self._listings[spec.name] if rule.matches(one) and mask(one.url).startswith(homes)]

    def like(self, name: str, version: str, build: str) -> CondaSpec:
        """A spec for the builds of `version` whose variant is nearest to that of `build`."""
        builds = {str(record.build) for record in self.records(CondaSpec(name, version))}
        nearest = min((distance(build, other) for other in builds), default=0)
        chosen = sorted(re.escape(other) for other in builds if distance(build, other) == nearest)
        return CondaSpec(name, version, f"^({'|'.join(chosen)})$" if chosen else "")

    def solve(self, specs: Iterable[CondaSpec], preferred: Iterable[RepoDataRecord] = ()) -> list[RepoDataRecord]:
        """Raises CondaFailure."""
        solving = rattler.solve(
            self._addresses(*self.usable),
            [_match_spec(spec.name, spec.version, spec.build, self._home_of(spec)) for spec in specs],
            gateway=self._gateway,
            platforms=self._subdirs,
            locked_packages=list(preferred),
            virtual_packages=_virtual_packages(self._platform),
            timeout=_SOLVER_LIMIT,
            channel_priority=_PRIORITIES.get(self._settings.channel_priority, rattler.ChannelPriority.Flexible),
            channel_relations="disabled",  # or a channel could send orch on to others
        )
        try:
            return asyncio.run(solving)
        except Exception as error:  # rattler's exceptions have no base class of their own
            raise CondaFailure(str(error)) from error

    @cached_property
    def _gateway(self) -> rattler.Gateway:
        client = rattler.Client.default_client(max_retries=2, timeout=self._stall_seconds)
        return rattler.Gateway(cache_folder(os.environ) / "environments/conda/channels", client=client)

    def _addresses(self, *names: str) -> list[str]:
        found = (self._settings.addresses(unmask(name, self._origins)) for name in names)
        return list(dict.fromkeys(address for addresses in found for address in addresses))

    def _home_of(self, spec: CondaSpec) -> str:
        return next((record.channel for record in self.records(spec)), "") if spec.channel else ""

    def _obstacle(self, name: str) -> Note | None:
        addresses = self._addresses(name)
        if not all(map(self._settings.allows, addresses)):
            return Note("channel-not-allowed", channel=name)
        try:
            self._query(addresses, ["python"])
        except CondaFailure as failure:
            return Note("channel-unreadable", channel=name, error=str(failure))
        return None

    def _query(self, addresses: list[str], names: list[str]) -> list[RepoDataRecord]:
        query = self._gateway.query(addresses, self._subdirs, names, recursive=False, channel_relations="disabled")
        try:
            return [record for listing in asyncio.run(query) for record in listing]
        except Exception as error:
            raise CondaFailure(str(error)) from error


def address_of(record: RepoDataRecord) -> str:
    """As a line of `conda list --explicit`, with any credentials masked."""
    checksum = record.sha256 or record.md5
    return mask(record.url) + (f"#{checksum.hex()}" if checksum else "")


def _match_spec(name: str, version: str, build: str, channel: str = "") -> MatchSpec:
    rule = f"=={version}" if re.fullmatch(r"[\w.+!]+", version) and version[0] != "!" else version
    fields = {"version": rule or "*", "build": build, "channel": channel}
    listed = ",".join(f'{key}="{value}"' for key, value in fields.items() if value)
    try:
        return MatchSpec(f"{name}[{listed}]")
    except InvalidMatchSpecError as error:
        raise CondaFailure(f"{name} {version} {build}: {error}") from error


def _subdir(platform: Platform) -> str:
    machine = architecture(platform)
    if platform.system == "darwin":
        return "osx-arm64" if machine == "aarch64" else "osx-64"
    return "linux-64" if machine == "x86_64" else f"linux-{machine}"


def _virtual_packages(platform: Platform) -> list[rattler.GenericVirtualPackage]:
    """What packages may ask of the node, which needn't be this machine."""
    if platform.system == "darwin":
        versions = {"osx": os.environ.get("MACOSX_DEPLOYMENT_TARGET", _OLDEST_MACOS)}
    else:
        versions = {"linux": "4.18", "glibc": platform.libc or "2.28", "cuda": newest_cuda(platform.driver) or ""}
    versions = {name: os.environ.get(f"CONDA_OVERRIDE_{name.upper()}", found) for name, found in versions.items()}
    facts = [("unix", "0", "0"), ("archspec", "1", architecture(platform))]
    facts += [(name, version, "0") for name, version in versions.items() if version]
    return [
        rattler.GenericVirtualPackage(
            rattler.PackageName(f"__{name}"), rattler.Version(version), rattler.BuildString(build)
        )
        for name, version, build in facts
    ]
