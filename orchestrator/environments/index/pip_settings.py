"""pip's settings, from its files and variables, in the form that uv takes. uv reads none of them by itself."""

import configparser
import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.records.environments import Environment
from orchestrator.redaction import MASK, redact
from orchestrator.text import read_text

FILE_LIMIT = 2**20  # bytes, for any environment file

_ADDRESS = re.compile(r"(?<![\w+.-])[a-z][a-z0-9+.-]{0,20}://[^\s'\"]+", re.IGNORECASE)
_SSH_USER = re.compile(r"[a-z+]*ssh://[\w.-]+@", re.IGNORECASE)
_CHANNEL_TOKEN = re.compile(r"(?<=/t/)[\w-]{16,}(?=/)")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_SYNONYMS = {"default-timeout": "timeout", "pypi-url": "index-url"}


@dataclass(frozen=True, kw_only=True, repr=False)  # no repr, since addresses may hold credentials
class PipSettings:
    index_url: str | None = None  # None for the default index
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    timeout: float | None = None
    constraints: tuple[str, ...] = ()  # files
    prereleases: bool = False
    torch_backend: str | None = None  # only from UV_TORCH_BACKEND, by which the user names PyTorch's own index

    def with_sources(self, sources: Iterable[str], origins: Iterable[str | Path] = ()) -> "PipSettings":
        """These settings and the options of a requirements file, each written as `--option=value`."""
        settings, origins = self, tuple(origins)
        for source in sources:
            option, _, value = unmask(source, origins).partition("=")
            changes: dict[str, dict] = {
                "--index-url": {"index_url": value},
                "--extra-index-url": {"extra_index_urls": (*settings.extra_index_urls, value)},
                "--find-links": {"find_links": (*settings.find_links, value)},
                "--trusted-host": {"trusted_hosts": (*settings.trusted_hosts, value)},
                "--no-index": {"no_index": True},
                "--pre": {"prereleases": True},
            }
            settings = replace(settings, **changes[option])
        return settings

    def for_environment(self, environment: Environment) -> "PipSettings":
        settings = self.with_sources(environment.sources, environment.origins)
        return replace(settings, torch_backend=environment.torch_backend)

    def uv_options(self) -> list[str]:
        """Options for uv's command line. They hold no address, so no credential shows in the process list."""
        # Like pip, take the best version over all indexes, not the first index that has the name.
        options = ["--index-strategy=unsafe-best-match", *(["--no-index"] if self.no_index else [])]
        return options + [f"--allow-insecure-host={host}" for host in self.trusted_hosts]

    def uv_variables(self) -> dict[str, str]:
        """Variables for uv. They may hold credentials."""
        indexes = () if self.no_index else self.extra_index_urls
        variables = {
            "UV_DEFAULT_INDEX": None if self.no_index else self.index_url,
            "UV_EXTRA_INDEX_URL": " ".join(filter(is_present, indexes)),
            "UV_FIND_LINKS": ",".join(link.replace(",", "%2C") for link in filter(is_present, self.find_links)),
            "SSL_CERT_DIR" if self.cert and os.path.isdir(self.cert) else "SSL_CERT_FILE": self.cert,
            "SSL_CLIENT_CERT": self.client_cert,
            "HTTP_PROXY": self.proxy,
            "HTTPS_PROXY": self.proxy,
            "UV_HTTP_TIMEOUT": self.timeout and str(max(1, round(self.timeout))),
            "UV_PRERELEASE": "allow" if self.prereleases else None,
            "UV_TORCH_BACKEND": None if self.no_index else self.torch_backend,
        }
        return {name: value for name, value in variables.items() if value}


def read_pip_settings(variables: Mapping[str, str] | None = None) -> PipSettings:
    """What `pip install` would use. uv's own index variables count where pip's say nothing."""
    variables = os.environ if variables is None else variables
    values = _configured(variables)
    index = values.get("index-url") or variables.get("UV_DEFAULT_INDEX") or variables.get("UV_INDEX_URL")
    extra = " ".join([values.get("extra-index-url", ""), variables.get("UV_EXTRA_INDEX_URL", "")]).split()
    links = [*values.get("find-links", "").split(), *filter(None, variables.get("UV_FIND_LINKS", "").split(","))]
    return PipSettings(
        index_url=as_address(index) if index else None,
        extra_index_urls=tuple(map(as_address, extra)),
        find_links=tuple(map(as_address, links)),
        no_index=_is_true(values.get("no-index")),
        cert=_absolute(values.get("cert") or variables.get("REQUESTS_CA_BUNDLE")),
        client_cert=_absolute(values.get("client-cert")),
        proxy=values.get("proxy"),
        trusted_hosts=tuple(values.get("trusted-host", "").split()),
        timeout=float(values["timeout"]) if re.fullmatch(r"\d+(\.\d*)?", values.get("timeout", "")) else None,
        constraints=tuple(map(as_address, values.get("constraint", "").split())),
        prereleases=_is_true(values.get("pre")),
        torch_backend=variables.get("UV_TORCH_BACKEND") or None,
    )


def as_address(location: str, folder: Path = Path()) -> str:
    """An address as it is, and a path, relative to `folder`, as a file address."""
    if "://" in location:
        return location
    return Path(os.path.abspath(folder / os.path.expanduser(location.removeprefix("file:")))).as_uri()


def local_path(address: str) -> Path | None:
    from urllib.parse import unquote

    if not address.startswith("file://"):
        return None
    return Path(unquote(address.removeprefix("file://").removeprefix("localhost")))


def is_present(address: str) -> bool:
    """pip passes over a folder that isn't there, where uv would stop."""
    path = local_path(address)
    return path is None or os.path.exists(path)


def expand_variables(text: str) -> str:
    """Fills `${NAME}` as pip does in a requirements file."""
    return _VARIABLE.sub(lambda match: os.environ.get(match[1], match[0]), text)


def mask(text: str) -> str:
    """The text with the credentials in its addresses masked."""

    def masked(address: re.Match[str]) -> str:
        return address[0] if _SSH_USER.match(address[0]) else _CHANNEL_TOKEN.sub(MASK, redact(address[0], []))

    return _ADDRESS.sub(masked, text)


def unmask(text: str, origins: Iterable[str | Path]) -> str:
    """Puts back what `mask` hid, from the files that held it. Failing that, the address is left to netrc."""
    if MASK not in text:
        return expand_variables(text)
    for origin in origins:
        with suppress(InputError):
            for address in _ADDRESS.findall(read_text(Path(origin), limit=FILE_LIMIT, what="an environment file")):
                for part in (address, "/".join(address.split("/")[:3])):
                    text = text.replace(mask(part), part)
    return expand_variables(text.replace(f"://{MASK}@", "://"))


def _configured(variables: Mapping[str, str]) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    parser.optionxform = _setting_name  # type: ignore[assignment]
    for path in filter(os.path.isfile, _config_files(variables)):
        try:
            parser.read_string(read_text(path, limit=FILE_LIMIT, what="pip's configuration"))
        except configparser.Error as error:  # its own text would quote the line, which may hold a token
            raise InputError(f"{path} isn't a valid pip configuration. `pip config list` shows where.") from error
    items = [item for section in ("global", "install") if parser.has_section(section) for item in parser.items(section)]
    items += [(_setting_name(name[4:]), value) for name, value in variables.items() if name.startswith("PIP_")]
    return {name: value for name, value in items if value}


def _config_files(variables: Mapping[str, str]) -> list[Path]:
    """In pip's order: later files win."""
    chosen = variables.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    home = Path(variables.get("HOME") or Path.home())
    machine = [Path(folder, "pip") for folder in (variables.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)]
    machine += [Path("/etc"), Path("/Library/Application Support/pip")]
    user = [home / ".pip", Path(variables.get("XDG_CONFIG_HOME") or home / ".config", "pip")]
    user += [home / "Library/Application Support/pip"]
    active = Path(variables.get("VIRTUAL_ENV") or variables.get("CONDA_PREFIX") or sys.prefix)
    folders = [*machine, *([] if chosen and os.path.exists(chosen) else user), active]
    return [folder / "pip.conf" for folder in folders] + ([Path(chosen)] if chosen else [])


def _setting_name(name: str) -> str:
    name = name.lower().replace("_", "-").removeprefix("--")
    return _SYNONYMS.get(name, name)


def _is_true(value: str | None) -> bool:
    return (value or "").lower() in ("1", "true", "yes", "on", "y", "t")


def _absolute(path: str | None) -> str | None:
    return os.path.abspath(os.path.expanduser(path)) if path else None
