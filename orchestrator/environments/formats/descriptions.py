"""Reads any file or folder that describes an environment. Its kind is told from its content, not its name."""

import re
from collections.abc import Iterable
from pathlib import Path

from orchestrator.environments.formats.collect_env import is_collect_env, read_collect_env
from orchestrator.environments.formats.conda import add_conda_package
from orchestrator.environments.formats.conda_file import is_conda_file, read_conda_file
from orchestrator.environments.formats.draft import LINE_LIMIT, Draft, quoted
from orchestrator.environments.formats.listings import listing_kind, read_json_listing, read_listing
from orchestrator.environments.formats.requirements import numbered, read_requirements
from orchestrator.environments.index.pip_settings import FILE_LIMIT
from orchestrator.environments.installed import inspect_folder, is_existing
from orchestrator.errors import InputError
from orchestrator.records.environments import Description
from orchestrator.text import read_text, unfence

_KINDS = "requirements, environment.yml, or the output of pip freeze, pip list, conda list or collect_env"
# What gets copied along from a terminal: the prompt with its command, and the tools' own remarks.
_CHATTER = re.compile(
    r"(.{0,200}[$%>] ?|!)(python[\d.]* -m |uv )?(pip3?|conda|mamba|micromamba) (env )?(freeze|list|export)\b.*"
    r"|\[notice\].*|(WARNING|DEPRECATION|Note): .*|Using Python \d.*|You should consider upgrading .*"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TITLE = re.compile(r"\s*([^\W\d_][^\n=<>@;/\\\[#]*? [^\W\d_][^\n=<>@;/\\\[#]*)\n(?=\s*[\w.-]+==)")
_TYPOGRAPHY = str.maketrans({"\xa0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None})


def read_description(path: Path) -> Description:
    if is_existing(path):
        return _describe_existing(path)
    return parse_description(read_text(path, limit=FILE_LIMIT, what="an environment file"), path)


def parse_description(text: str, source: Path) -> Description:
    draft = Draft(source, files=[source.absolute()])
    kind = _read(_tidy(text, source), draft)
    if not (draft.requirements or draft.projects or draft.native or draft.python or draft.facts):
        raise InputError(f"{source} names no package. Give {_KINDS}.")
    return draft.finish(kind)


def describe_packages(lines: Iterable[str], folder: Path) -> Description:
    """A matrix's `packages`, which are lines of a requirements file."""
    draft = Draft(folder)
    read_requirements((("packages", line) for line in lines), folder, draft)
    return draft.finish("requirements")


def _tidy(text: str, source: Path) -> str:
    lines = unfence(_COLOUR.sub("", text).translate(_TYPOGRAPHY)).split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > LINE_LIMIT and not line.startswith("[{"):
            raise InputError(f"{source}, line {number} is over the limit of {LINE_LIMIT:,} characters. Check the path.")
    return "\n".join("" if not line or _CHATTER.fullmatch(line.strip()) else line for line in lines)


def _read(text: str, draft: Draft) -> str:
    if re.match(r"\s*\[\s*\{", text):
        return read_json_listing(text, draft)
    if is_collect_env(text):
        read_collect_env(text, draft)
        return "collect-env"
    if is_conda_file(text):
        read_conda_file(text, draft)
        return "conda-file"
    if kind := listing_kind(text):
        read_listing(text, kind, draft)
        return kind
    if title := _TITLE.match(text[:500]):
        draft.notes.append(f"{draft.source}: {quoted(title[1])} is taken for a title.")
        text = text.replace(title[1], "", 1)
    read_requirements(numbered(text, draft.source), draft.source.parent, draft)
    return "requirements"


def _describe_existing(location: Path) -> Description:
    installation = inspect_folder(location)
    draft = Draft(location)
    for record in sorted(installation.prefix.glob("conda-meta/*-*-*.json")):
        name, version, build = record.stem.rsplit("-", 2)
        add_conda_package(name, version, build, str(record), draft)
    draft.python, draft.packages, draft.conda = installation.python, installation.versions, set()
    draft.requirements = {name: (f"{name}=={version}",) for name, version in draft.packages.items()}
    return draft.finish("existing")
