"""What `python -m torch.utils.collect_env` prints."""

import re

from orchestrator.environments.formats.builder import DescriptionBuilder
from orchestrator.environments.formats.listings import read_conda_row
from orchestrator.environments.formats.requirements import numbered
from orchestrator.environments.installed import canonical
from orchestrator.environments.versions import same_version
from orchestrator.errors import InputError
from orchestrator.records.notes import Note

_SIGN = re.compile(r"^[ \t>]*(pytorch version[ \t]*:|\[(pip3?|conda)\] )", re.IGNORECASE | re.MULTILINE)
_LIBRARY = re.compile(r"\[(pip3?|conda)\]\s+(.*)", re.IGNORECASE)
_PIP_ENTRY = re.compile(r"([A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?)\s*(?:==|\(|\s)\s*(\d[^\s)]*)\)?")
_GPU = re.compile(r"\bGPU \d+: *(.+)", re.IGNORECASE)
_NUMBER = re.compile(r"\d+(\.\d+)+")
_UNSTATED = ("", "n/a", "could not collect")
_ANSWERS = {"Yes": "True", "No": "False"}  # as older releases put it
_AS_WRITTEN = {"os": "os", "model name": "cpu", "is debug build": "debug build", "is cuda available": "cuda available"}
_AS_NUMBERS = {
    "cuda used to build pytorch": "cuda",
    "rocm used to build pytorch": "rocm",
    "cuda runtime version": "cuda toolkit",
    "nvidia driver version": "driver",
    "cudnn version": "system cudnn",
    "libc version": "libc",
    "gcc version": "gcc",
}


def is_collect_env(text: str) -> bool:
    return bool(_SIGN.search(text))


def read_collect_env(text: str, builder: DescriptionBuilder) -> None:
    stated: dict[str, str] = {}
    libraries: list[tuple[str, str, str]] = []
    gpus = []
    for place, written in numbered(text, builder.source):
        line = written.lstrip("> ")
        key, _, value = (part.strip() for part in line.partition(":"))
        if library := _LIBRARY.fullmatch(line):
            libraries.append((library[1].lower(), library[2], place))
        elif gpu := _GPU.search(line):
            gpus.append(gpu[1].strip())
        elif cudnn := re.search(r"libcudnn\.so\.(\d+\.[\d.]+)$", line):
            stated.setdefault("cudnn version", cudnn[1])
        elif key.lower() == "pytorch version" and "pytorch version" in stated:
            raise InputError(f"{place}: a second collect_env dump starts here. Give each one a file of its own.")
        elif value.lower() not in _UNSTATED and not value.lower().startswith("probably one of"):
            stated.setdefault(key.lower(), value)
    _read_facts(stated, gpus, builder)
    # The first line is the torch that Python imported, whatever else the lists below it hold.
    if version := re.match(r"\d\S*", stated.get("pytorch version", "")):
        builder.add_listed("torch", version[0], str(builder.source))
    for installer, entry, place in sorted(libraries, key=lambda library: library[0] == "conda"):
        (_read_conda_entry if installer == "conda" else _read_pip_entry)(entry, place, builder)


def _read_facts(stated: dict[str, str], gpus: list[str], builder: DescriptionBuilder) -> None:
    if python := _NUMBER.match(stated.get("python version", "")):
        builder.python = python[0]
    builder.facts = {name: _ANSWERS.get(stated[key], stated[key]) for key, name in _AS_WRITTEN.items() if key in stated}
    for key, name in _AS_NUMBERS.items():
        if number := _NUMBER.search(re.sub(r"\([^()]*\)", "", stated.get(key, "")[:200])):
            builder.facts[name] = number[0]
    if stated.get("cuda used to build pytorch", "").lower() == "none":
        builder.facts["cuda"] = "none"
    if gpus:
        builder.facts |= {"gpu": ", ".join(sorted(set(gpus))), "gpu count": str(len(gpus))}
    elif stated.get("gpu models and configuration", "").lower() == "no cuda":
        builder.facts["gpu"] = "none"


def _read_pip_entry(entry: str, place: str, builder: DescriptionBuilder) -> None:
    parts = _PIP_ENTRY.fullmatch(entry)
    if not parts:
        if entry.lower() not in (*_UNSTATED, "no relevant packages"):
            builder.notes.append(Note("line-names-no-package", place=place))
        return
    name, version = canonical(parts[1]), parts[2]
    if name not in builder.packages:
        builder.add_listed(name, version, place)
    elif not same_version(builder.packages[name].partition("+")[0], version.partition("+")[0]):
        builder.notes.append(
            Note("package-installed-twice", place=place, package=name, version=version, taken=builder.packages[name])
        )


def _read_conda_entry(entry: str, place: str, builder: DescriptionBuilder) -> None:
    name, *rest = entry.split()
    if "pypi_0" in rest:
        _read_pip_entry(f"{name} {rest[0]}", place, builder)
    elif entry.lower() not in (*_UNSTATED, "no relevant packages"):
        read_conda_row(entry, place, builder)
