"""uv.lock, poetry.lock and pylock.toml. A lock serves every platform, so a package keeps the marker that brings it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from orchestrator.environments.formats.builder import DescriptionBuilder
from orchestrator.environments.formats.requirements import read_requirements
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
    own = [at for at, package in enumerate(packages) if {"editable", "virtual"} & package["source"].keys()]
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
    registries = Counter(packages[at]["source"].get("registry") for at in markers)
    lines = [f"--extra-index-url {url}" for url, _ in registries.most_common()[1:] if url and "://" in url]
    for at, marker in markers.items():
        source = packages[at]["source"]
        if git := source.get("git"):
            lines.append(_line(packages[at], marker, f"git+{re.split('[?#]', git)[0]}@{git.rpartition('#')[2]}"))
        elif folder := source.get("editable") or source.get("directory") or source.get("path"):
            lines.append(f"{'-e ' * ('editable' in source)}{builder.source.absolute().parent / folder}")
        elif "virtual" not in source:
            lines.append(_line(packages[at], marker, source.get("url")))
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
        stated = (package.get("markers", "") for package in packages)
        markers = dict(enumerate(_any(list(each.values()) if isinstance(each, dict) else [each]) for each in stated))
    else:
        needed = {other for at in range(len(packages)) for other, _, _ in edges(at, "")}
        markers = _markers([at for at in range(len(packages)) if at not in needed], edges)
    markers = {at: marker for at, marker in markers.items() if not packages[at].get("optional")}
    lines = []
    for at, marker in markers.items():
        source = packages[at].get("source", {})
        kind, address = source.get("type"), source.get("url")
        if kind in ("directory", "file"):
            lines.append(str(builder.source.absolute().parent / address))
        else:
            address = f"git+{address}@{source['resolved_reference']}" if kind == "git" else address
            lines += [f"--extra-index-url {address}"] * (kind == "legacy")
            lines.append(_line(packages[at], marker, address if kind in ("git", "url") else None))
    _finish(lines, [package for at, package in enumerate(packages) if at not in markers], builder)
    builder.python = stated_python(lock["metadata"].get("python-versions", ""))


def read_pylock(lock: Table, builder: DescriptionBuilder) -> None:
    lines = []
    for package in lock["packages"]:
        marker = _selected(package.get("marker", ""), groups=lock.get("default-groups", ()))
        local = package.get("directory") or package.get("archive") or {}
        if "path" in local:
            lines.append(f"{'-e ' * bool(local.get('editable'))}{builder.source.absolute().parent / local['path']}")
        elif vcs := package.get("vcs"):
            lines.append(_line(package, marker, f"{vcs['type']}+{vcs['url']}@{vcs['commit-id']}"))
        else:
            lines.append(_line(package, marker, local.get("url")))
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


def _line(package: Table, marker: str, address: str | None) -> str:
    pin = f" @ {address}" if address else f"=={package['version']}"
    return package["name"] + pin + (f" ; {marker}" if marker else "")


def _finish(lines: list[str], left_out: list[Table], builder: DescriptionBuilder) -> None:
    read_requirements(((str(builder.source), line) for line in lines), builder.source.parent, builder)
    if names := sorted({canonical(package["name"]) for package in left_out} - builder.requirements.keys()):
        builder.notes.append(Note("optional-packages-left-out", source=str(builder.source), packages=tuple(names)))
