"""conda's own settings, as far as they say where a channel is and whether it may be used."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from orchestrator.environments.index.pip_settings import FILE_LIMIT, as_address, expand_variables
from orchestrator.errors import InputError
from orchestrator.text import read_text

_LISTS = ("default_channels", "allowlist_channels", "denylist_channels")
_KINDS = {**dict.fromkeys(_LISTS, list), "channel_alias": str, "channel_priority": str, "custom_channels": dict}


@dataclass(frozen=True, kw_only=True, repr=False)  # no repr, since addresses may hold credentials
class CondaSettings:
    channel_alias: str = ""
    channel_priority: str = "flexible"
    custom_channels: dict[str, str] = field(default_factory=dict)
    default_channels: list[str] = field(default_factory=lambda: ["pkgs/main", "pkgs/r"])
    allowlist_channels: list[str] = field(default_factory=list)
    denylist_channels: list[str] = field(default_factory=list)

    def addresses(self, channel: str) -> list[str]:
        return [self._address(name) for name in (self.default_channels if channel == "defaults" else [channel])]

    def allows(self, address: str) -> bool:
        def is_among(channels: list[str]) -> bool:
            return _bare(address) in {_bare(other) for channel in channels for other in self.addresses(channel)}

        return not is_among(self.denylist_channels) and (
            not self.allowlist_channels or is_among(self.allowlist_channels)
        )

    def _address(self, name: str) -> str:
        if "://" in name or name.startswith("/"):
            return as_address(expand_variables(name)).rstrip("/")
        first = name.partition("/")[0]
        server = self.custom_channels.get(first) or (self.channel_alias if first != "pkgs" else "")
        if not server:
            from rattler import Channel

            # The server that rattler knows has the channels of `defaults` too, under their own names.
            server, name = str(Channel("any").base_url).removesuffix("any/"), name.removeprefix("pkgs/")
        return f"{expand_variables(server).rstrip('/')}/{name.rstrip('/')}"


def read_conda_settings(variables: Mapping[str, str] | None = None) -> CondaSettings:
    variables = os.environ if variables is None else variables
    values: dict[str, Any] = {}
    for path in settings_files(variables):
        values |= _read(path)
    for name, kind in _KINDS.items():
        if kind is not dict and (value := variables.get(f"CONDA_{name.upper()}")):
            values[name] = [part.strip() for part in value.split(",")] if kind is list else value
    return CondaSettings(**values)


def settings_files(variables: Mapping[str, str]) -> list[Path]:
    """In conda's order: later files win."""
    home = Path(variables.get("HOME") or Path.home())
    places: list[str | Path] = ["/etc/conda/.condarc", "/etc/conda/condarc"]
    places += [home / ".config/conda/.condarc", home / ".conda/.condarc"]
    places += [home / ".condarc", home / ".mambarc", variables.get("CONDARC", "")]
    return [Path(place) for place in places if os.path.isfile(place)]


def _read(path: Path) -> dict[str, Any]:
    problem = f"{path} isn't a valid conda configuration. `conda config --validate` shows where."
    try:
        content = yaml.load(read_text(path, limit=FILE_LIMIT, what="conda's configuration"), yaml.BaseLoader) or {}
    except yaml.YAMLError as error:  # its own text would quote the line, which may hold a token
        raise InputError(problem) from error
    if not isinstance(content, dict):
        raise InputError(problem)
    values = {name: content[name] for name in _KINDS if content.get(name)}
    if not all(isinstance(value, _KINDS[name]) for name, value in values.items()):
        raise InputError(problem)
    return values


def _bare(address: str) -> str:
    return re.sub(r"(?<=://)[^/]*@|/t/[\w-]+(?=/)", "", address)
