"""Lists a package's releases, from the indexes and find-links that pip would use."""

import json
import os
import ssl
import sys
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PathDistribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from orchestrator.environments.index.pip_settings import PipSettings, local_path, read_pip_settings
from orchestrator.environments.index.uv import run_uv
from orchestrator.environments.installed import canonical
from orchestrator.errors import OrchError
from orchestrator.owned_folders import OwnedFolder
from orchestrator.records.environments import Release, ReleaseFile
from orchestrator.redaction import redact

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
    with OwnedFolder() as folder:
        words = ["pip", "compile", "-", "--offline", "--no-header", "--emit-index-url", f"--python={sys.executable}"]
        return run_uv(words, PipSettings(), folder=folder).split()[1]


def _listed(name: str, settings: PipSettings) -> Iterator[Listed]:
    indexes = () if settings.no_index else (settings.index_url or default_index(), *settings.extra_index_urls)
    for index in indexes:
        yield from _read(f"{index.rstrip('/')}/{name}/", name, settings, optional=index in settings.extra_index_urls)
    for address in settings.find_links:
        yield from _read(address, name, settings, optional=False)


def _read(address: str, name: str, settings: PipSettings, *, optional: bool) -> list[Listed]:
    if path := local_path(address):
        return _read_folder(path, name)
    from pypi_simple import UnsupportedRepoVersionError

    problem: Exception | None = None
    for _ in range(_ATTEMPTS):
        try:
            # Indexes kept in a storage bucket, as PyTorch's is, answer 403 for a name that they lack.
            return _parse_page(_fetch(address, settings, lacking=(403, 404, 410) if optional else (404, 410)))
        except (OSError, ValueError, UnsupportedRepoVersionError) as error:
            problem = error
    raise UnreadableIndex(redact(f"Can't read {address} ({problem}). Check pip's index settings and the network."))


def _read_folder(path: Path, name: str) -> list[Listed]:
    page = path if path.is_file() else path / "index.html"
    listed = _parse_page(page.read_bytes()) if page.is_file() else []
    unlisted = set(os.listdir(path) if path.is_dir() else ()) - {file.filename for file, _ in listed}
    own = (file for file in sorted(unlisted) if canonical(file).startswith(f"{name}-"))
    return listed + [(ReleaseFile(filename=file, requires_python=_requires_python(path / file)), False) for file in own]


def _requires_python(wheel: Path) -> str | None:
    with suppress(OSError, ValueError, zipfile.BadZipFile, StopIteration), zipfile.ZipFile(wheel) as archive:
        folder = next(path for path in zipfile.Path(archive).iterdir() if path.name.endswith(".dist-info"))
        return next(iter(PathDistribution(folder).metadata.get_all("Requires-Python") or ()))
    return None


def _fetch(address: str, settings: PipSettings, *, lacking: tuple[int, ...]) -> bytes:
    import requests
    from pypi_simple import ACCEPT_JSON_PREFERRED

    parts = urlsplit(address)
    host = parts.netloc.rpartition("@")[2]
    trusted = {host, parts.hostname} & set(settings.trusted_hosts)
    system = ssl.get_default_verify_paths()
    warnings.filterwarnings("ignore", "Unverified HTTPS request")  # made only to hosts that the user trusts
    response = requests.get(
        parts._replace(netloc=host).geturl(),  # so that no error quotes the credentials
        auth=(unquote(parts.username).encode(), unquote(parts.password or "").encode()) if parts.username else None,
        headers={"Accept": ACCEPT_JSON_PREFERRED},
        proxies={"http": settings.proxy, "https": settings.proxy} if settings.proxy else None,
        verify=False if trusted else settings.cert or system.cafile or True,
        cert=settings.client_cert,
        timeout=settings.timeout or 30,
    )
    if response.status_code in lacking:
        return b""
    response.raise_for_status()
    return bytes(response.content)


def _parse_page(page: bytes) -> list[Listed]:
    from pypi_simple import ProjectPage, RepositoryPage  # slow to import, and most commands read no index

    if page.lstrip().startswith(b"{"):
        files = ProjectPage.from_json_data(json.loads(page)).packages
        return [_entry(file.filename, file.requires_python, file.upload_time, file.is_yanked) for file in files]
    # A page of find-links may shorten a link's text, so the name is taken from its address, as pip does.
    return [
        _entry(
            unquote(urlsplit(link.url).path.rpartition("/")[2]),
            link.get_str_attrib("data-requires-python"),
            link.get_str_attrib("data-upload-time"),
            "data-yanked" in link.attrs,
        )
        for link in (RepositoryPage.from_html(page).links if page else ())
    ]


def _entry(filename: str, requires_python: str | None, uploaded: object, yanked: bool) -> Listed:
    date = str(uploaded)[:10] if uploaded else None
    return ReleaseFile(filename=filename, requires_python=requires_python, uploaded=date), yanked
