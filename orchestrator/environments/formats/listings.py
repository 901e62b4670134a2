"""What `pip list` and `conda list` print: tables, JSON, and conda's --export and --explicit forms."""

import json
import re
from typing import Literal

from orchestrator.environments.formats.builder import DescriptionBuilder, quoted
from orchestrator.environments.formats.conda import add_conda_package, add_conda_spec
from orchestrator.environments.formats.requirements import numbered
from orchestrator.environments.index.pip_settings import as_address
from orchestrator.environments.installed import canonical
from orchestrator.errors import InputError

Listing = Literal["pip-list", "conda-list"]

_FLAGS = re.IGNORECASE | re.MULTILINE
_HEADER = re.compile(r"^[ \t]*#?[ \t]*(package|name)[ \t]+version\b(.*)$", _FLAGS)
_EXPORTED = re.compile(r"^[ \t]*([\w.-]+=[\w.+!]+=\w[\w.]*|@explicit)[ \t]*$", _FLAGS)
_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_PIP_ROW = re.compile(rf"({_NAME})\s+(\d\S*)(?:\s+(.*))?")
_CONDA_ROW = re.compile(r"(\w[\w.+-]*)\s+(\w[\w.+!]*)(?:\s+([\w.<>+]+)(?:\s+(\S+))?)?")
_ARCHIVE = re.compile(r"(\S*)/(\w[\w.+-]*)-([\w.+!]+)-([\w.+]+?)\.(?:conda|tar\.bz2)(?:#\S*)?")
_RULE = re.compile(r"[-=─\s]+")


def listing_kind(text: str) -> Listing | None:
    if header := _HEADER.search(text):
        return "pip-list" if header[1].lower() == "package" else "conda-list"
    if _EXPORTED.search(text):
        return "conda-list"
    # Rows pasted without their header.
    rows = [line.split() for line in text.split("\n") if line.strip() and not line.lstrip().startswith("#")]
    if rows and all(len(row) > 1 and re.fullmatch(r"\w[\w.+-]*", row[0]) and row[1][0].isdigit() for row in rows):
        return "conda-list" if all(len(row) > 2 and "/" not in row[2] for row in rows) else "pip-list"
    return None


def read_listing(text: str, kind: Listing, builder: DescriptionBuilder) -> None:
    if header := _HEADER.search(text):
        if _HEADER.search(text, header.end()):
            raise InputError(f"{builder.source} holds two listings. Give each environment a file of its own.")
        text = "\n" * text.count("\n", 0, header.end()) + text[header.end() :]
    for place, line in numbered(text, builder.source):
        if not (line.startswith(("#", "@")) or _RULE.fullmatch(line)):
            (_read_pip_row if kind == "pip-list" else read_conda_row)(line, place, builder)


def read_conda_row(line: str, place: str, builder: DescriptionBuilder) -> None:
    if row := _CONDA_ROW.fullmatch(line):
        add_conda_package(row[1], row[2], row[3] or "", place, builder, row[4] or "")
    elif row := _ARCHIVE.fullmatch(line):
        add_conda_package(row[2], row[3], row[4], place, builder, row[1])
    elif "=" in line:
        add_conda_spec(line, place, builder)
    else:
        raise InputError(f"{place}: {quoted(line)} isn't a row of `conda list`. Remove it, or start it with #.")


def read_json_listing(text: str, builder: DescriptionBuilder) -> Listing:
    try:
        document = json.loads(text)
        entries = document["packages"] if isinstance(document, dict) else document  # micromamba wraps the list
        rows = [{key.lower(): value for key, value in row.items() if isinstance(value, str)} for row in entries]
        listed = [(row["name"], row["version"], row.get("build_string")) for row in rows]
    except (ValueError, RecursionError, AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"{builder.source} isn't what `pip list --format json` or `conda list --json` prints."
        ) from error
    for number, (name, version, build) in enumerate(listed, 1):
        place = f"{builder.source}, entry {number}"
        if build is None:
            _read_pip_row(
                f"{name} {version} {rows[number - 1].get('editable_project_location', '')}".strip(), place, builder
            )
        else:
            channel = rows[number - 1].get("base_url") or rows[number - 1].get("channel", "")
            read_conda_row(f"{name} {version} {build} {channel if build else ''}".strip(), place, builder)
    return "pip-list" if all(build is None for _, _, build in listed) else "conda-list"


def _read_pip_row(line: str, place: str, builder: DescriptionBuilder) -> None:
    row = _PIP_ROW.fullmatch(line)
    if not row:
        raise InputError(f"{place}: {quoted(line)} isn't a row of `pip list`. Remove it, or start it with #.")
    builder.add_listed(row[1], row[2], place)
    # An editable project is the user's own: a package of its name on an index may be a stranger's.
    if row[3] and re.match(r"/|[A-Za-z]:\\", row[3]) and "-packages" not in row[3]:
        name = canonical(row[1])
        builder.requirements[name] = (f"{name} @ {as_address(row[3], builder.source.parent)}",)
