"""uv.lock, poetry.lock and pylock.toml. A lock serves every platform, so a package keeps the marker that brings it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

from orchestrator.environments.formats.builder import DescriptionBuilder
from orchestrator.environments.formats.requirements import read_requirements, with_marker
from orchestrator.environments.index.pip_settings import as_address
from orchestrator.environments.installed import canonical
from orchestrator.errors import InputError
from orchestrator.records.notes import Note

Table = dict[str, Any]
Edge = tuple[int, str, str]  # the package needed, its extra or "", and a marker or ""
_MOST_PATHS = 32  # of markers that lead to one package; past it, the package is taken everywhere
_SELECTION = re.compile(
    r"""["']([^"']+)["'] +(not +)?in +(?:extras|dependency_groups)|extra *([=!])= *["'][^"']*["']"""
)
_ALWAYS, _NEVER = "os_name != ''", "os_name == ''"


def read_uv_lock(lock: Table, builder: DescriptionBuilder) -> None:
    packages: list[Table] = lock["package"]
    places = _places(packages)
    members = lock.get("manifest", {}).get("members", ())  # another editable folder is a dependency like any other
    own = [
        at
        for at, package in enumerate(packages)
        if "." in map(package["source"].get, ("editable", "virtual")) or package["name"] in members
    ]
    if not own:
        raise InputError(f"{builder.source} locks no project. Give what `uv export` prints instead.")

    def edges(at: int, extra: str) -> Iterator[Edge]:
        package = packages[at]
        needs = package.get("optional-dependencies", {}).get(extra, []) if extra else package.get("dependencies", [])
        development = package.get("dev-dependencies", {}).get("dev", []) if at in own and not extra else []
        for need in [*needs, *development]:
            if not places[canonical(need["name"])]:
                raise InputError(
                    f"{builder.source}: {package['name']} needs {need['name']}, which has no entry. "
                    "The file was cut short or edited: run `uv lock`."
                )
            for other in places[canonical(need["name"])]:
                if all(need[key] == packages[other].get(key) for key in ("version", "source") if key in need):
                    yield from ((other, name, need.get("marker", "")) for name in ["", *need.get("extra", [])])

    markers = _markers(own, edges)
    lines = _indexes(packages[at]["source"].get("registry") for at in markers)
    for at, marker in markers.items():
        source = packages[at]["source"]
        if git := source.get("git"):
            address = f"git+{re.split('[?#]', git)[0]}@{git.rpartition('#')[2]}"
            part = parse_qs(urlsplit(git).query).get("subdirectory", [""])[0]
            lines.append(_line(packages[at], marker, address, part))
        elif folder := source.get("editable") or source.get("directory") or source.get("path"):
            lines.append(_local_line(builder, folder, marker))
        elif "virtual" not in source:
            lines.append(_line(packages[at], marker, source.get("url"), source.get("subdirectory")))
    _finish(lines, [package for at, package in enumerate(packages) if at not in markers], builder)
    builder.python = stated_python(lock.get("requires-python", ""))


def read_poetry_lock(lock: Table, builder: DescriptionBuilder) -> None:
    packages: list[Table] = lock["package"]
    places = _places(packages)

    def edges(at: int, _: str) -> Iterator[Edge]:
        for name, needs in packages[at].get("dependencies", {}).items():
            for need in needs if isinstance(needs, list) else [needs]:
                marker = need.get("markers", "") if isinstance(need, dict) else ""
                yield from ((other, "", _selected(marker, extras=True)) for other in places[canonical(name)])

    if any("groups" in package for package in packages):  # from Poetry 2, each package has its whole marker
        markers = dict(enumerate(_any(_markers_by_group(package)) for package in packages))
    else:
        needed = {other for at in range(len(packages)) for other, _, _ in edges(at, "")}
        markers = _markers([at for at in range(len(packages)) if at not in needed], edges)
    markers = {at: marker for at, marker in markers.items() if not packages[at].get("optional")}
    lines = []
    for at, marker in markers.items():
        source = packages[at].get("source", {})
        kind, address, part = source.get("type"), source.get("url"), source.get("subdirectory")
        if kind in ("directory", "file"):
            lines.append(_local_line(builder, address, marker, part))
        else:
            address = git_address(address, source["resolved_reference"]) if kind == "git" else address
            lines += _indexes([address] * (kind == "legacy"))
            lines.append(_line(packages[at], marker, address if kind in ("git", "url") else None, part))
    _finish(lines, [package for at, package in enumerate(packages) if at not in markers], builder)
    builder.python = stated_python(lock["metadata"].get("python-versions", ""))


def _markers_by_group(package: Table) -> list[str]:
    """A group that the table of markers leaves out needs the package everywhere."""
    stated = package.get("markers", "")
    return [stated.get(group, "") for group in package["groups"]] if isinstance(stated, dict) else [stated]


def read_pylock(lock: Table, builder: DescriptionBuilder) -> None:
    lines = _indexes(package.get("index") for package in lock["packages"])
    for package in lock["packages"]:
        marker = _selected(package.get("marker", ""), groups=lock.get("default-groups", ()))
        source = package.get("vcs") or package.get("directory") or package.get("archive") or {}
        part = source.get("subdirectory")
        if "vcs" in package:
            repository = source.get("url") or as_address(source["path"], builder.source.parent)
            lines.append(_line(package, marker, f"{source['type']}+{repository}@{source['commit-id']}", part))
        elif "path" in source:
            lines.append(_local_line(builder, source["path"], marker, part))
        else:
            lines.append(_line(package, marker, source.get("url"), part))
    _finish(lines, [], builder)
    builder.python = stated_python(lock.get("requires-python", ""))


def stated_python(rule: str) -> str | None:
    """Only a rule that allows one minor version says which Python it is."""
    one = re.fullmatch(r"(?:==|~)?(\d+\.\d+)(?:\.\*|\.\d+)?|~=(\d+\.\d+)\.\d+", rule := rule.replace(" ", ""))
    span = re.fullmatch(r">=(\d+\.)(\d+)(?:\.\d+)?,<\1(\d+)(?:\.0)?", rule)
    return (one[1] or one[2]) if one else span[1] + span[2] if span and int(span[3]) == int(span[2]) + 1 else None


def _places(packages: list[Table]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for at, package in enumerate(packages):
        places[canonical(package["name"])].append(at)
    return places


def _markers(roots: Iterable[int], edges: Callable[[int, str], Iterator[Edge]]) -> dict[int, str]:
    """A package is needed if all the markers hold on some path from a root to it."""
    paths: dict[tuple[int, str], set[frozenset[str]]] = defaultdict(set)
    waiting = [(root, "", frozenset[str]()) for root in roots]
    for at, extra, path in waiting:
        known = paths[at, extra]
        if not any(other <= path for other in known):
            path = path if len(known) < _MOST_PATHS else frozenset()
            paths[at, extra] = {path, *(other for other in known if not path <= other)}
            waiting += [(other, name, path | {_selected(marker)} - {""}) for other, name, marker in edges(at, extra)]
    return {
        at: _any(sorted(" and ".join(f"({marker})" for marker in sorted(path)) for path in found))
        for (at, extra), found in paths.items()
        if not extra
    }


def _any(markers: list[str]) -> str:
    return " or ".join(f"({_selected(marker)})" for marker in markers) if all(markers) else ""


def _selected(marker: str, *, groups: Iterable[str] = (), extras: bool = False) -> str:
    """Settles the parts of a marker that ask which extras and groups were chosen, which pip can't be told."""

    def settled(part: re.Match[str]) -> str:
        holds = (part[1] in groups) != bool(part[2]) if part[1] else extras == (part[3] == "=")
        return _ALWAYS if holds else _NEVER

    return _SELECTION.sub(settled, marker)


def git_address(repository: str, revision: str | None) -> str:
    """Poetry also takes git's `user@host:path`, which pip doesn't."""
    return "git+" + re.sub(r"^([^/:]+@[^/:]+):/?", r"ssh://\1/", repository) + (f"@{revision}" if revision else "")


def within(address: str, subdirectory: str | None) -> str:
    return f"{address}{'&' if '#' in address else '#'}subdirectory={quote(subdirectory)}" if subdirectory else address


def _indexes(addresses: Iterable[str | None]) -> list[str]:
    """PyPI stands for the index that pip is set to use."""
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # slow to import

    return [
        f"--extra-index-url {url}"
        for url in dict.fromkeys(addresses)
        if url and "://" in url and url.rstrip("/") != PYPI_SIMPLE_ENDPOINT.rstrip("/")
    ]


def _line(package: Table, marker: str, address: str | None, subdirectory: str | None) -> str:
    pin = f" @ {within(address, subdirectory)}" if address else f"=={package['version']}"
    return with_marker(package["name"] + pin, marker)


def _local_line(builder: DescriptionBuilder, path: str, marker: str, subdirectory: str | None = None) -> str:
    if subdirectory and (builder.source.parent / path).is_dir():
        path, subdirectory = f"{path}/{subdirectory}", None
    return with_marker(within(as_address(path, builder.source.parent), subdirectory), marker)


def _finish(lines: list[str], left_out: list[Table], builder: DescriptionBuilder) -> None:
    read_requirements(((str(builder.source), line) for line in lines), builder.source.parent, builder)
    if names := sorted({canonical(package["name"]) for package in left_out} - builder.requirements.keys()):
        builder.notes.append(Note("optional-packages-left-out", source=str(builder.source), packages=tuple(names)))
