"""conda's own settings, as far as they say where a channel is and whether it may be used."""

import glob
import os
import re
import shutil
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
_FINAL = re.compile(r"^(\w+) *:.*#!final\b", re.MULTILINE)  # no later file or variable may change that setting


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
    final: set[str] = set()
    for path in settings_files(variables):
        text = read_text(path, limit=FILE_LIMIT, what="conda's configuration")
        stated = _parse(text, path)
        values |= {name: _merged(values.get(name), stated[name]) for name in stated.keys() - final}
        final.update(_FINAL.findall(text))
    for name, kind in _KINDS.items():
        if kind is not dict and name not in final and (value := variables.get(f"CONDA_{name.upper()}")):
            values[name] = [part.strip() for part in value.split(",")] if kind is list else value
    if priority := values.get("channel_priority", "").lower():
        values["channel_priority"] = {"true": "flexible", "false": "disabled"}.get(priority, priority)
    return CondaSettings(**values)


def _merged(earlier: Any, later: Any) -> Any:
    if isinstance(earlier, list):
        return later + [item for item in earlier if item not in later]
    return earlier | later if isinstance(earlier, dict) else later


def settings_files(variables: Mapping[str, str]) -> list[Path]:
    """In conda's order: later files win."""
    home = Path(variables.get("HOME") or Path.home())
    shared = variables.get("XDG_CONFIG_HOME")
    folders = ["/etc/conda", "/var/lib/conda", _root(variables), variables.get("MAMBA_ROOT_PREFIX")]
    folders += [shared and f"{shared}/conda", f"{home}/.config/conda", f"{home}/.conda"]
    places = [path for folder in folders for path in _files_in(folder)]
    places += [home / ".condarc", home / ".mambarc", *_files_in(variables.get("CONDA_PREFIX"))]
    places += [Path(variables.get("CONDARC", ""))]
    # The root may be the active environment too, and conda then reads its files once, in their first place.
    return list(dict.fromkeys(filter(os.path.isfile, places)))


def _root(variables: Mapping[str, str]) -> str | None:
    program = variables.get("CONDA_EXE") or shutil.which("conda", path=variables.get("PATH", ""))
    return variables.get("CONDA_ROOT") or (program and str(Path(program).resolve().parent.parent))


def _files_in(folder: str | None) -> list[Path]:
    if not folder:
        return []
    parts = [part for ending in ("yml", "yaml") for part in glob.glob(f"{glob.escape(folder)}/condarc.d/*.{ending}")]
    return [Path(folder, ".condarc"), Path(folder, "condarc"), *map(Path, sorted(parts))]


def _parse(text: str, path: Path) -> dict[str, Any]:
    problem = f"{path} isn't a valid conda configuration. `conda config --validate` shows where."
    try:
        content = yaml.load(text, yaml.BaseLoader) or {}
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
