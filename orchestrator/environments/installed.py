"""Looks into an existing environment, without importing any of its packages."""

import ast
import csv
import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.files import digest

_ASK = (
    "import sys; sys.path[:] = filter(None, sys.path); import json; print()\n"
    "print(json.dumps(['%d.%d.%d' % sys.version_info[:3], sys.executable, sys.prefix, sys.path]))"
)
_PYTHON = re.compile(r"python[\d.]*")
_EDITABLE_TABLE = re.compile(r"^MAPPING\b[^=\n]*= *(\{.*\})$", re.MULTILINE)  # setuptools
_EDITABLE_CALL = re.compile(r"map_module(\(.*\))$", re.MULTILINE)  # hatch and PDM


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    metadata: Path  # its .dist-info or .egg-info
    requires: tuple[str, ...]
    requires_python: str | None

    @cached_property
    def is_direct(self) -> bool:
        """Installed from a folder or a repository, so that a package of its name on an index may be a stranger's."""
        origin = _text(self.metadata / "direct_url.json")
        from_source = '"dir_info"' in origin or '"vcs_info"' in origin
        in_a_project = self.metadata.name.endswith(".egg-info") and "-packages" not in str(self.metadata.parent)
        return in_a_project or (from_source and _text(self.metadata / "INSTALLER").strip() != "conda")

    @cached_property
    def is_pure(self) -> bool:
        return "py3-none-any" in _text(self.metadata / "WHEEL")

    def fingerprint(self) -> str:
        """Changes when the package is rebuilt under the same version."""
        return hashlib.sha256(_text(self.metadata / "RECORD").encode()).hexdigest()[:16]

    def files(self) -> list[str]:
        """What it installed, relative to the folder of its metadata. Without a record, only the top level is known."""
        if record := _text(self.metadata / "RECORD"):
            return [row[0] for row in csv.reader(record.splitlines()) if row]
        modules = _text(self.metadata / "top_level.txt").split() or [self.name.replace("-", "_")]
        return [self.metadata.name, *modules, *(f"{module}.py" for module in modules)]


@dataclass(frozen=True, eq=False)
class Installation:
    python: str
    executable: Path
    prefix: Path
    path: tuple[Path, ...]  # sys.path
    distributions: dict[str, Distribution]

    @cached_property
    def versions(self) -> dict[str, str]:
        return {name: self.distributions[name].version for name in sorted(self.distributions)}

    @cached_property
    def contents(self) -> str:
        """A hash of what is installed."""
        packages = {name: (found.version, found.fingerprint()) for name, found in self.distributions.items()}
        return digest([self.python, packages])

    def redirected_modules(self) -> dict[str, Path]:
        """The modules that editable installs reach through an import hook instead of sys.path."""
        modules: dict[str, str] = {}
        for hook in (file for folder in self.path for file in folder.glob("_*editable*.py")):
            with suppress(ValueError, SyntaxError, TypeError):
                for table in _EDITABLE_TABLE.findall(_text(hook)):
                    modules.update(ast.literal_eval(table))
                modules.update(map(ast.literal_eval, _EDITABLE_CALL.findall(_text(hook))))
        return {name: Path(place.removesuffix("/__init__.py").removesuffix(".py")) for name, place in modules.items()}


def inspect(python: Path, variables: Mapping[str, str], folder: Path = Path("/")) -> Installation:
    """`folder` is where Python starts, which decides the version that a pyenv shim runs."""
    try:
        done = subprocess.run(
            [str(python), "-c", _ASK],
            env=dict(variables),
            cwd=folder if folder.is_dir() else "/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=120,
        )
        version, executable, prefix, entries = json.loads(done.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{python} doesn't start. Fix that environment, or describe it with a file.") from error
    path = tuple(Path(entry) for entry in dict.fromkeys(entries))
    distributions: dict[str, Distribution] = {}
    for distribution in (found for folder in path for found in distributions_in(folder)):
        distributions.setdefault(distribution.name, distribution)
    return Installation(version, Path(executable), Path(prefix), path, distributions)


def inspect_folder(location: Path) -> Installation:
    """The virtual or conda environment at `location`, which may also be its Python."""
    programs = [location / "bin/python", location / "bin/python3"] if location.is_dir() else [location]
    python = next(filter(os.path.lexists, programs), None)
    if python is None:
        raise InputError(
            f"{location} has no bin/python. Give a virtual or conda environment, or a file describing one."
        )
    return inspect(
        python, {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    )


def is_existing(location: Path) -> bool:
    return os.path.isdir(location) or (bool(_PYTHON.fullmatch(location.name)) and os.access(location, os.X_OK))


def interpreter_of(program: str, workdir: Path) -> Path | None:
    """The Python that a command's first word runs: itself, the one in its first line, or else PATH's."""
    found = shutil.which(str(workdir / program) if os.sep in program else program)
    if found and _PYTHON.fullmatch(os.path.basename(found)):
        return Path(found).absolute()
    with suppress(OSError, IndexError), open(found or "", "rb") as script:
        first = Path(os.fsdecode(script.readline(1024)).removeprefix("#!").split()[0])
        if _PYTHON.fullmatch(first.name) and first.exists():
            return first
    usual = shutil.which("python") or shutil.which("python3")
    return Path(usual).absolute() if usual else None


def distributions_in(folder: Path) -> Iterator[Distribution]:
    with suppress(OSError):
        for name in sorted(os.listdir(folder)):
            if name.endswith((".dist-info", ".egg-info", "EGG-INFO")) and (found := read_distribution(folder / name)):
                yield found


class _Headers(PathDistribution):
    """Leaves out the long description, which is slow to parse, and forgives an old package's encoding."""

    def read_text(self, filename: str | os.PathLike[str]) -> str:
        return _text(Path(str(self._path), filename)).partition("\n\n")[0]


def read_distribution(metadata: Path) -> Distribution | None:
    headers = _Headers(metadata).metadata.json
    name, version, python = (str(headers.get(key, "")).strip() for key in ("name", "version", "requires_python"))
    requires = tuple(map(str.strip, headers.get("requires_dist", ())))
    return Distribution(canonical(name), version, metadata, requires, python or None) if name and version else None
