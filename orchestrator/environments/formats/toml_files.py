"""Tells the TOML files apart, and reads pyproject.toml."""

import os
import re
import tomllib
from collections.abc import Iterator

from orchestrator.environments.formats.builder import DescriptionBuilder
from orchestrator.environments.formats.lock_files import (
    Table,
    git_address,
    read_poetry_lock,
    read_pylock,
    read_uv_lock,
    stated_python,
    within,
)
from orchestrator.environments.formats.requirements import read_requirements, with_marker
from orchestrator.errors import InputError
from orchestrator.records.notes import Note

_TABLE = re.compile(
    r"^[ \t]*\[\[?(packages?|project|tool\.[\w.-]+|build-system|source|workspace)\]\]?[ \t]*(#.*)?$", re.M
)
_WAY_OUT = "Give what `pip freeze` prints in that environment instead."


def is_toml(text: str) -> bool:
    return bool(_TABLE.search(text))


def read_toml(text: str, builder: DescriptionBuilder) -> str:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{builder.source} isn't valid TOML: {error}. Fix it, or lock the project again.") from error
    try:
        if "lock-version" in document:
            read_pylock(document, builder)
        elif "package" in document and "version" in document:
            read_uv_lock(document, builder)
        elif "package" in document and "metadata" in document:
            read_poetry_lock(document, builder)
        elif "project" in document or "poetry" in document.get("tool", {}):
            _read_pyproject(document, builder)
            return "requirements"
        else:
            kind = "a Pipfile" if "packages" in document else "a TOML file with no [project] table or locked packages"
            raise InputError(f"{builder.source} is {kind}, which orch can't use. {_WAY_OUT}")
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{builder.source} isn't laid out as its tool writes it (at {error}). {_WAY_OUT}") from error
    return "lock-file"


def _read_pyproject(document: Table, builder: DescriptionBuilder) -> None:
    project = document.get("project", {})
    poetry = dict(document.get("tool", {}).get("poetry", {}).get("dependencies", {}))
    builder.python = stated_python(project.get("requires-python") or poetry.get("python", ""))
    poetry.pop("python", None)
    lines = project.get("dependencies") or [line for name, need in poetry.items() for line in _poetry_lines(name, need)]
    if not lines:
        raise InputError(f"{builder.source} is a pyproject.toml that lists no dependencies itself. {_WAY_OUT}")
    read_requirements(((f"{builder.source}, dependencies", line) for line in lines), builder.source.parent, builder)
    if redirected := document.get("tool", {}).get("uv", {}).get("sources"):
        builder.notes.append(Note("uv-sources-ignored", source=str(builder.source), packages=tuple(redirected)))


def _poetry_lines(name: str, needs: str | Table | list[Table]) -> Iterator[str]:
    for need in needs if isinstance(needs, list) else [{"version": needs} if isinstance(needs, str) else needs]:
        extras = f"[{','.join(need['extras'])}]" if need.get("extras") else ""
        revision = need.get("rev") or need.get("tag") or need.get("branch")
        address = git_address(need["git"], revision) if "git" in need else need.get("url")
        versions = ",".join(filter(None, map(_rule, need.get("version", "").split(","))))
        rule = f" @ {within(address, need.get('subdirectory'))}" if address else versions
        markers = [f"({need['markers']})"] if "markers" in need else []
        markers += [f"sys_platform == '{need['platform']}'"] if "platform" in need else []
        pythons = ",".join(map(_rule, need.get("python", "").split(",")))
        markers += [f"python_version {sign} '{bound}'" for sign, bound in re.findall(r"([<>=!]+)([\d.*]+)", pythons)]
        if not need.get("optional"):
            line = os.path.join(".", need["path"]) + extras if "path" in need else name + extras + rule
            yield with_marker(line, " and ".join(markers))


def _rule(text: str) -> str:
    """Poetry's `^1.2` and `~1.2`, as pip says them."""
    text = text.replace(" ", "")
    if not (short := re.fullmatch(r"([~^])(\d+(?:\.\d+)*)(.*)", text)):
        return "" if text == "*" else f"=={text}" if text[:1].isdigit() else text
    parts = [int(part) for part in short[2].split(".")]
    last = len(parts) - 1
    fixed = min(1, last) if short[1] == "~" else next((at for at, part in enumerate(parts) if part), last)
    return f">={short[2]}{short[3]},<{'.'.join(map(str, [*parts[:fixed], parts[fixed] + 1]))}"
