"""Reads any file or folder that describes an environment. Its kind is told from its content, not its name."""

import re
from collections.abc import Iterable
from pathlib import Path

from orchestrator.environments.formats.builder import LINE_LIMIT, DescriptionBuilder
from orchestrator.environments.formats.collect_env import is_collect_env, read_collect_env
from orchestrator.environments.formats.conda import add_conda_package
from orchestrator.environments.formats.conda_file import is_conda_file, read_conda_file
from orchestrator.environments.formats.listings import listing_kind, read_json_listing, read_listing
from orchestrator.environments.formats.recordings import describe_recording
from orchestrator.environments.formats.requirements import numbered, read_requirements
from orchestrator.environments.formats.toml_files import is_toml, read_toml
from orchestrator.environments.index.pip_settings import FILE_LIMIT
from orchestrator.environments.installed import inspect_folder, is_existing
from orchestrator.errors import InputError
from orchestrator.recording_file import is_recording
from orchestrator.records.environments import Description
from orchestrator.records.notes import Note
from orchestrator.text import pasted_lines, read_text

_LOCK_LIMIT = 32 * 2**20  # bytes; a lock lists every wheel
_KINDS = "requirements, a lock file, environment.yml, or the output of pip freeze, pip list, conda list or collect_env"
_NEEDING_EXPORT = (
    ("conda-lock's file", r"^metadata:\n +content_hash:", "conda-lock render --kind env"),
    ("pixi's lock", r"^environments:\n +[\w-]+:\n +channels:", "pixi workspace export conda-environment"),
    (
        "pixi's manifest",
        r"\A(?=[\s\S]*^channels *=)[\s\S]*^\[dependencies\]$",
        "pixi workspace export conda-environment",
    ),
)
# What gets copied along from a terminal: the prompt with its command, and the tools' own remarks.
_CHATTER = re.compile(
    r"(.{0,200}[$%>] ?|!)(python[\d.]* -m |uv )?(pip3?|conda|mamba|micromamba) (env )?(freeze|list|export)\b.*"
    r"|\[notice\].*|(WARNING|DEPRECATION|Note): .*|Using Python \d.*|You should consider upgrading .*"
)
_TITLE = re.compile(r"\s*([^\W\d_][^\n=<>@;/\\\[#]*? [^\W\d_][^\n=<>@;/\\\[#]*)\n(?=\s*[\w.-]+==)")
_TYPOGRAPHY = str.maketrans({"\xa0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None})


def read_description(path: Path) -> Description:
    if is_existing(path):
        return _describe_existing(path)
    if is_recording(path):
        return describe_recording(path)
    limit = _LOCK_LIMIT if path.suffix in (".lock", ".toml") else FILE_LIMIT
    return parse_description(read_text(path, limit=limit, what="an environment file"), path)


def parse_description(text: str, source: Path) -> Description:
    builder = DescriptionBuilder(source, files=[source.absolute()])
    kind = _read(_without_chatter(text, source), builder)
    if not (builder.requirements or builder.projects or builder.native or builder.python or builder.facts):
        raise InputError(f"{source} names no package. Give {_KINDS}.")
    return builder.finish(kind)


def describe_packages(lines: Iterable[str], folder: Path) -> Description:
    """A matrix's `packages`, which are lines of a requirements file."""
    builder = DescriptionBuilder(folder)
    read_requirements((("packages", line) for line in lines), folder, builder)
    return builder.finish("requirements")


def _without_chatter(text: str, source: Path) -> str:
    lines = pasted_lines(text.translate(_TYPOGRAPHY))
    for number, line in enumerate(lines, 1):
        if len(line) > LINE_LIMIT and not line.startswith("[{"):
            raise InputError(f"{source}, line {number} is over the limit of {LINE_LIMIT:,} characters. Check the path.")
    return "\n".join("" if not line or _CHATTER.fullmatch(line.strip()) else line for line in lines)


def _read(text: str, builder: DescriptionBuilder) -> str:
    for what, sign, export in _NEEDING_EXPORT:
        if re.search(sign, text, re.MULTILINE):
            raise InputError(f"{builder.source} is {what}, which orch can't use. Give the file that `{export}` writes.")
    if re.match(r'\s*(\[\s*\{|\{\s*"(log_history|packages)")', text):
        return read_json_listing(text, builder)
    if is_toml(text):
        return read_toml(text, builder)
    if is_collect_env(text):
        read_collect_env(text, builder)
        return "collect-env"
    if is_conda_file(text):
        read_conda_file(text, builder)
        return "conda-file"
    if kind := listing_kind(text):
        read_listing(text, kind, builder)
        return kind
    if title := _TITLE.match(text[:500]):
        builder.notes.append(Note("line-taken-for-title", source=str(builder.source), title=title[1].strip()))
        text = text.replace(title[1], "", 1)
    read_requirements(numbered(text, builder.source), builder.source.parent, builder)
    return "requirements"


def _describe_existing(location: Path) -> Description:
    installation = inspect_folder(location)
    builder = DescriptionBuilder(location)
    for record in sorted(installation.prefix.glob("conda-meta/*-*-*.json")):
        name, version, build = record.stem.rsplit("-", 2)
        add_conda_package(name, version, build, str(record), builder)
    builder.python, builder.packages, builder.conda = installation.python, installation.versions, set()
    builder.requirements = {name: (f"{name}=={version}",) for name, version in builder.packages.items()}
    return builder.finish("existing")
