"""Brings packages of an existing environment into a new one by symbolic links, which leaves the old one as it is."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.environments.installed import Distribution, distributions_in, read_distribution

_PYTHON_SCRIPT = re.compile(rb"#![^\n]*python[^\n]*\n|#!/bin/sh\n'''exec' [^\n]*python[^\n]*\n' '''\n")
_NEVER_LINKED = re.compile(r"__pycache__|_virtualenv\.(py|pth)")
_LONGEST_SCRIPT = 2**16


def link_packages(kept: Mapping[str, str], interpreter: Path | None, prefix: Path, site: Path) -> None:
    """Links `kept` (name -> metadata folder). `interpreter`'s environment also gives what no package accounts for."""
    base = interpreter.parent.parent if interpreter else None
    by_folder: dict[Path, list[Distribution]] = {}
    for found in filter(None, map(read_distribution, map(Path, kept.values()))):
        by_folder.setdefault(found.metadata.parent, []).append(found)
    base_sites = [] if base is None else sorted(base.glob("lib/python3*/site-packages"))
    for folder in dict.fromkeys([*by_folder, *base_sites]):
        wanted = by_folder.get(folder, [])
        if folder.name.endswith("-packages"):
            files = _link_site(folder, wanted, site, strays=folder in base_sites)
            _link_scripts(((folder / file) for file in files if file.startswith("../") and "/bin/" in file), prefix)
        else:  # an egg, or a project installed with `setup.py develop`
            with (site / "_kept.pth").open("a") as paths:
                paths.write(f"{folder}\n")
    if base and (base / "conda-meta").is_dir():
        _link_conda_prefix(base, prefix)


def _link_site(folder: Path, wanted: list[Distribution], site: Path, *, strays: bool) -> list[str]:
    """Returns the files of the wanted packages."""
    files = [file for found in wanted for file in found.files()]
    unwanted = {file for found in distributions_in(folder) if found not in wanted for file in found.files()}
    unwanted_tops, tops = _tops(unwanted), _tops(files)
    for name in filter(lambda name: not _NEVER_LINKED.fullmatch(name), os.listdir(folder)):
        if name in tops and (name in unwanted_tops or os.path.lexists(site / name)):
            # A namespace, such as `google`, that is shared with a replaced package.
            for file in (file for file in files if file.partition("/")[0] == name and "__pycache__" not in file):
                _link(folder / file, site / file)
        elif name in tops or (strays and name not in unwanted_tops and not _is_path_list(name)):
            _link(folder / name, site / name)
    return files


def _is_path_list(name: str) -> bool:
    return name.endswith((".egg", ".egg-link")) or name == "easy-install.pth"


def _tops(files: Iterable[str]) -> set[str]:
    return {file.partition("/")[0] for file in files}


def _link(source: Path, link: Path) -> None:
    # Beneath a link, a new file would land in the user's own environment.
    if source.exists() and not os.path.lexists(link) and not _beneath_a_link(link):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(source)


def _beneath_a_link(path: Path) -> bool:
    return path.parent.resolve() != path.parent


def _link_scripts(scripts: Iterable[Path], prefix: Path) -> None:
    """A script's first line names the old environment's Python, so it is written anew."""
    launcher = f"#!/bin/sh\n'''exec' {shlex.quote(str(prefix / 'bin/python'))} \"$0\" \"$@\"\n' '''\n".encode()
    for script in scripts:
        copy = prefix / "bin" / script.name
        if os.path.lexists(copy) or not script.is_file():
            continue
        with suppress(PermissionError), script.open("rb") as file:
            if first := _PYTHON_SCRIPT.match(start := file.read(_LONGEST_SCRIPT)):
                copy.write_bytes(launcher + start[first.end() :] + file.read())
                copy.chmod(0o755)
            else:
                copy.symlink_to(os.path.normpath(script))


def _link_conda_prefix(base: Path, prefix: Path) -> None:
    """conda's packages find their libraries and programs relative to the environment's top."""
    for library in (base / "lib").iterdir():
        if not library.name.startswith("python"):
            _link(library, prefix / "lib" / library.name)
    _link_scripts((path for path in (base / "bin").iterdir() if not path.name.startswith("python")), prefix)
