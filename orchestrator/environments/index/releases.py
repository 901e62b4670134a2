"""Lists a package's releases, from the indexes and find-links that pip would use."""

import base64
import gzip
import json
import netrc
import os
import re
import ssl
import sys
import tempfile
import urllib.error
import urllib.request
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from email.parser import BytesHeaderParser
from functools import cache
from html.parser import HTMLParser
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from orchestrator.environments.index.pip_settings import PipSettings, local_path, read_pip_settings
from orchestrator.environments.index.uv import run_uv
from orchestrator.environments.installed import canonical
from orchestrator.errors import OrchError
from orchestrator.records.environments import Release, ReleaseFile
from orchestrator.redaction import redact

_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
_ATTEMPTS = 3

Listed = tuple[ReleaseFile, bool]  # a file, and whether it is yanked


class UnreadableIndex(OrchError):
    """An index is out of reach or refuses, which is not the same as lacking a package."""


def list_releases(name: str, *, sources: Iterable[str] = (), settings: PipSettings | None = None) -> list[Release]:
    """Oldest first, yanked ones and pre-releases too. Builds of one release, such as +cpu, are that release's files."""
    by_version: dict[Version, list[Listed]] = {}
    for file, yanked in _listed(canonical(name), (settings or read_pip_settings()).with_sources(sources)):
        if (parsed := parse_filename(file.filename)) and parsed[0] == canonical(name):
            by_version.setdefault(Version(parsed[1].public), []).append((file, yanked))
    return [
        Release(
            version=str(version),
            yanked=all(yanked for _, yanked in files),
            prerelease=version.is_prerelease,
            files=tuple(file for file, _ in files),
        )
        for version, files in sorted(by_version.items())
    ]


def parse_filename(filename: str) -> tuple[str, Version] | None:
    with suppress(ValueError):
        if filename.endswith(".whl"):
            return parse_wheel_filename(filename)[:2]
        return parse_sdist_filename(filename.replace(".tar.bz2", ".tar.gz"))
    return None


@cache
def default_index() -> str:
    with tempfile.TemporaryDirectory() as folder:
        words = ["pip", "compile", "-", "--offline", "--no-header", "--emit-index-url", f"--python={sys.executable}"]
        return run_uv(words, PipSettings(), folder=Path(folder)).split()[1]


def _listed(name: str, settings: PipSettings) -> Iterator[Listed]:
    indexes = () if settings.no_index else (settings.index_url or default_index(), *settings.extra_index_urls)
    for index in indexes:
        yield from _read(f"{index.rstrip('/')}/{name}/", name, settings, optional=index in settings.extra_index_urls)
    for address in settings.find_links:
        yield from _read(address, name, settings, optional=False)


def _read(address: str, name: str, settings: PipSettings, *, optional: bool) -> list[Listed]:
    if path := local_path(address):
        return _read_folder(path, name)
    problem: Exception | None = None
    for _ in range(_ATTEMPTS):
        try:
            return _parse_page(_fetch(address, settings))
        except urllib.error.HTTPError as error:
            # Indexes kept in a storage bucket, as PyTorch's is, answer 403 for a name that they lack.
            if error.code in (404, 410) or (error.code == 403 and optional):
                return []
            problem = error
        except (OSError, HTTPException, ValueError, KeyError, TypeError) as error:
            problem = error
    raise UnreadableIndex(redact(f"Can't read {address} ({problem}). Check pip's index settings and the network."))


def _read_folder(path: Path, name: str) -> list[Listed]:
    page = path if path.is_file() else path / "index.html"
    listed = _parse_page(page.read_bytes()) if page.is_file() else []
    unlisted = set(os.listdir(path) if path.is_dir() else ()) - {file.filename for file, _ in listed}
    own = (file for file in sorted(unlisted) if canonical(file).startswith(f"{name}-"))
    return listed + [(ReleaseFile(filename=file, requires_python=_requires_python(path / file)), False) for file in own]


def _requires_python(wheel: Path) -> str | None:
    with suppress(OSError, zipfile.BadZipFile, StopIteration), zipfile.ZipFile(wheel) as archive:
        metadata = next(name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        return BytesHeaderParser().parsebytes(archive.read(metadata))["Requires-Python"]
    return None


def _fetch(address: str, settings: PipSettings) -> bytes:
    parts = urlsplit(address)
    host = parts.netloc.rpartition("@")[2]
    request = urllib.request.Request(parts._replace(netloc=host).geturl())
    request.add_header("Accept", _ACCEPT)
    request.add_header("Accept-Encoding", "gzip")
    if login := _login(address):  # unredirected, so that it never follows a redirect to another host
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")
    proxies = {"http": settings.proxy, "https": settings.proxy} if settings.proxy else None
    trusted = bool({host, parts.hostname} & set(settings.trusted_hosts))
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler(proxies),
        urllib.request.HTTPSHandler(context=_tls(settings.cert, settings.client_cert, trusted)),
    )
    with opener.open(request, timeout=settings.timeout or 30) as response:
        body: bytes = response.read()
        return gzip.decompress(body) if response.headers.get("Content-Encoding") == "gzip" else body


def _login(address: str) -> str | None:
    parts = urlsplit(address)
    if parts.username:
        return f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    with suppress(OSError, netrc.NetrcParseError):
        if entry := netrc.netrc(os.environ.get("NETRC")).authenticators(parts.hostname or ""):
            return f"{entry[0]}:{entry[2]}"
    return None


@cache
def _tls(cert: str | None, client_cert: str | None, trusted: bool) -> ssl.SSLContext:
    folder = cert if cert and os.path.isdir(cert) else None
    context = ssl.create_default_context(cafile=None if folder else cert, capath=folder)
    if client_cert:
        context.load_cert_chain(client_cert)
    if trusted:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _listed_file(filename: str, details: Mapping[str, Any], prefix: str = "") -> ReleaseFile:
    requires_python, uploaded = (details.get(prefix + key) for key in ("requires-python", "upload-time"))
    return ReleaseFile(filename=filename, requires_python=requires_python, uploaded=uploaded)


def _parse_page(page: bytes) -> list[Listed]:
    if page.lstrip().startswith(b"{"):
        return [(_listed_file(file["filename"], file), bool(file.get("yanked"))) for file in json.loads(page)["files"]]
    links = _Links()
    links.feed(page.decode(errors="replace"))
    return links.listed


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.listed: list[Listed] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        link = dict(attrs)
        if tag == "a" and (target := link.get("href")):
            filename = unquote(urlsplit(target).path.rpartition("/")[2])
            self.listed.append((_listed_file(filename, link, "data-"), "data-yanked" in link))
