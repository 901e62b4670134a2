"""Requirements files, which include what `pip freeze` prints."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import parse_wheel_filename

from orchestrator.environments.formats.builder import LINE_LIMIT, DescriptionBuilder, quoted
from orchestrator.environments.index.pip_settings import FILE_LIMIT, as_address, local_path, mask
from orchestrator.errors import InputError, suggestion
from orchestrator.text import read_text

INCLUDE_LIMIT = 100  # files that one description may include

_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_ADDRESSES = ("--index-url", "--extra-index-url", "--find-links")
_OTHER_SOURCES = ("--no-index", "--pre", "--trusted-host")
# These say how pip gets a package, not which.
_IGNORED = ("--no-binary", "--only-binary", "--prefer-binary", "--require-hashes", "--use-feature", "--no-deps")
_OPTION = re.compile(r"(--[\w-]+|-\w)[= \t]*(.*)", re.DOTALL)
_COMMENT = re.compile(r"(^|\s)#.*")
_PER_LINE_OPTIONS = re.compile(r"\s--(hash|config-settings|global-option|install-option)\b.*")
_EGG = re.compile(r"[#&]egg=([A-Za-z0-9][\w.-]*)")


def read_requirements(
    lines: Iterable[tuple[str, str]], folder: Path, builder: DescriptionBuilder, *, limits: bool = False
) -> None:
    """`lines` are (place, text), and paths in them start at `folder`. With `limits`, they are constraints."""
    for place, written in lines:
        if len(written) > LINE_LIMIT:
            raise InputError(f"{place} is over the limit of {LINE_LIMIT:,} characters for a line. Check the path.")
        line = _PER_LINE_OPTIONS.sub("", _COMMENT.sub("", written)).strip()
        if option := _OPTION.fullmatch(line):
            _read_option(option[1].lower(), _unquoted(option[2]), place, folder, builder)
        elif line and limits:
            builder.count()
            builder.constraints.append(mask(str(parse_requirement(line, place))))
        elif line:
            _read_package(line, place, folder, builder)


def numbered(text: str, source: Path) -> Iterator[tuple[str, str]]:
    """The text's lines with their places. A line that ends in a backslash is joined to the next."""
    pending: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        continued = line.rstrip().endswith("\\") and not line.lstrip().startswith("#")
        pending.append(line.rstrip()[:-1] if continued else line)
        if not continued:
            if whole := "".join(pending).strip():
                yield f"{source}, line {number - len(pending) + 1}", whole
            pending = []


def parse_requirement(line: str, place: str) -> Requirement:
    try:
        return Requirement(line)
    except (InvalidRequirement, RecursionError, ValueError, SyntaxError) as error:
        raise InputError(
            f"{place}: {quoted(line)} isn't a requirement. Write it like numpy==1.26.4, or start the line with #."
        ) from error


def with_marker(line: str, marker: str) -> str:
    return f"{line} ; {marker}" if marker else line


def _read_option(option: str, value: str, place: str, folder: Path, builder: DescriptionBuilder) -> None:
    option = _SHORT.get(option, option)
    known = [*_SHORT.values(), *_ADDRESSES, *_OTHER_SOURCES, *_IGNORED]
    builder.count()
    if option not in known:
        raise InputError(
            f"{place}: {quoted(option)} isn't an option of a requirements file.{suggestion(option, known)}"
        )
    if not value and option in (*_SHORT.values(), *_ADDRESSES, "--trusted-host"):
        raise InputError(f"{place}: {option} needs a value after it.")
    if option in ("--requirement", "--constraint"):
        _include(value, place, folder, builder, limits=option == "--constraint")
    elif option == "--editable":
        _read_package(value, place, folder, builder, editable=True)
    elif option in _ADDRESSES:
        builder.sources.append(f"{option}={value if value.startswith('${') else mask(as_address(value, folder))}")
    elif option in _OTHER_SOURCES:
        builder.sources.append(f"{option}={value}")


def _include(location: str, place: str, folder: Path, builder: DescriptionBuilder, *, limits: bool) -> None:
    path = local_path(as_address(location, folder))
    if path is None:
        raise InputError(f"{place}: orch doesn't fetch {quoted(location)}. Download that file and give its path.")
    if not os.path.isfile(path):
        raise InputError(f"{place}: there is no file {quoted(location)}. Paths are relative to the file that has them.")
    if path in builder.files and not limits:
        return
    builder.files.append(path)
    if len(builder.files) > INCLUDE_LIMIT:
        raise InputError(
            f"{builder.source} is over the limit of {INCLUDE_LIMIT} included files. Do two include each other?"
        )
    text = read_text(path, limit=FILE_LIMIT, what="an environment file")
    read_requirements(numbered(text, path), path.parent, builder, limits=limits)


def _read_package(line: str, place: str, folder: Path, builder: DescriptionBuilder, *, editable: bool = False) -> None:
    is_address = re.match(r"[a-z][a-z0-9+]*:/|git\+", line)
    # As for pip, a semicolon in an address starts a marker only if a space follows it.
    written, (line, _, marker) = line, map(str.strip, line.partition("; " if is_address else ";"))
    is_path = line.startswith((".", "/", "~")) or line.endswith(".whl") or re.fullmatch(r"[\w.-]+/[\w./-]*", line)
    if re.match(r"[\w.-]+(\[[\w,. -]*\])? *@", line) or not (editable or is_address or is_path):
        _add_named(parse_requirement(written, place), place, builder)
        return
    marker = marker and str(parse_requirement(f"project ; {marker}", place).marker)
    location, bracket, extras = line.partition("[") if line.endswith("]") else (line, "", "")
    address = as_address(location, folder)
    with suppress(ValueError):
        name, version, *_ = parse_wheel_filename(address.partition("#")[0].rpartition("/")[2].replace("%2B", "+"))
        builder.add(Requirement(with_marker(f"{name}{bracket}{extras} @ {address}", marker)), place)
        builder.packages[name] = str(version)
        return
    if (egg := _EGG.search(address)) and local_path(address) is None:
        builder.add(parse_requirement(with_marker(f"{egg[1]} @ {address}", marker), place), place)
    else:
        builder.count()
        builder.projects.append(with_marker(mask(f"{address}{bracket}{extras}"), marker))


def _add_named(requirement: Requirement, place: str, builder: DescriptionBuilder) -> None:
    filename = (requirement.url or "").partition("#")[0].rpartition("/")[2].replace("%2B", "+")
    builder.add(requirement, place)
    with suppress(ValueError):
        builder.packages[requirement.name] = str(parse_wheel_filename(filename)[1])


def _unquoted(value: str) -> str:
    with suppress(ValueError, IndexError):
        if value.startswith(("'", '"')):
            return shlex.split(value)[0]
    return value
