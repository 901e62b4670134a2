"""Builds an environment on the node that needs it. It imports no other package, since a node may lack them."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from orchestrator.environments.build.activation import activate, python_path, workdir_path
from orchestrator.environments.build.bytecode import share_bytecode
from orchestrator.environments.build.linking import link_packages
from orchestrator.environments.index.pip_settings import PipSettings, local_path, mask, read_pip_settings, unmask
from orchestrator.environments.index.uv import UvFailure, exclusively, install_tool, run_uv
from orchestrator.environments.installed import canonical
from orchestrator.environments.interpreters import (
    FETCHED_MARKER,
    fetched_pythons,
    find_interpreters,
    install_command,
    matching,
    minor,
)
from orchestrator.errors import OrchError
from orchestrator.files import cache_folder, digest, write_json
from orchestrator.records.environments import Environment
from orchestrator.redaction import redact

MARKER = "orch.json"  # written last: a folder without it is a build that was cut short
_REASON_LENGTH = 600


class BuildError(OrchError):
    """This node can't provide the environment."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def provide(environment: Environment, *, workdir: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Builds or reuses the environment, and returns the variables of a cell that runs in the copy `workdir`."""
    prefix = prepare(environment, variables)
    if prefix is None:
        inside = dict(variables)
    elif environment.kind == "existing":
        inside = activate(prefix, variables, conda=prefix)
    else:
        inside = activate(prefix, variables, conda=prefix if environment.conda else _base_of(environment))
        if environment.conda:
            inside["PYTHONNOUSERSITE"] = "1"  # unlike a virtual environment, it would see the packages in ~/.local
        inside |= environment.variables
        inside.pop("PYTHONDONTWRITEBYTECODE", None)  # every cell would compile torch again
    if entries := [*workdir_path(environment, workdir), *python_path(inside)]:
        inside["PYTHONPATH"] = os.pathsep.join(entries)
    return inside


def prepare(environment: Environment, variables: Mapping[str, str] | None = None) -> Path | None:
    """Builds the environment unless it is there. Returns its folder, or None where the command's own Python runs."""
    variables = os.environ if variables is None else variables
    if environment.error:
        raise BuildError(environment.error)
    if environment.kind in ("inherited", "image"):
        return None
    if environment.kind == "existing":
        prefix = Path(environment.location or "")
        if not any(prefix.glob("bin/python*")):
            raise BuildError(
                f"The environment {prefix} isn't on this node. Create it there, or describe it with a file."
            )
        return prefix
    for name, metadata in environment.kept.items():
        if not os.path.exists(metadata):
            raise BuildError(f"{name} is taken from {metadata}, which isn't there now. Run the sweep again.")
    # The key says what is in an environment; one with links also depends on where they lead.
    links = (
        f"-{digest([environment.kept, environment.interpreter], 8)}"
        if environment.kept or environment.interpreter
        else ""
    )
    prefix = cache_folder(variables) / "environments" / f"{environment.key}{links}"
    if not _is_complete(prefix):
        _build_once(environment, prefix, variables)
    return prefix


def _base_of(environment: Environment) -> Path | None:
    return Path(environment.interpreter).parent.parent if environment.interpreter else None


def _is_complete(prefix: Path) -> bool:
    # The Python that it was made from may have been uninstalled, or the shared bytecode deleted.
    return (prefix / MARKER).exists() and (prefix / "bin/python").exists() and _bytecode_store(prefix).exists()


def _bytecode_store(prefix: Path) -> Path:
    return prefix.parent / "bytecode"


def _build_once(environment: Environment, prefix: Path, variables: Mapping[str, str]) -> None:
    try:
        with exclusively(prefix.parent / f"{prefix.name}.lock") as lock:
            if not _is_complete(prefix):
                (prefix / MARKER).unlink(missing_ok=True)
                shutil.rmtree(prefix, ignore_errors=True)
                _build(environment, prefix, variables, lock)
    except UvFailure as error:
        raise BuildError(str(error)) from error
    except OSError as error:
        raise BuildError(f"Can't build in {prefix.parent}: {error}. Free some space, or set ORCH_CACHE.") from error


def _build(environment: Environment, prefix: Path, variables: Mapping[str, str], lock: int) -> None:
    settings = read_pip_settings(variables).for_environment(environment)

    def uv(*words: str, stdin: str = "") -> None:
        # uv holds the lock too, so that a build whose parent was killed never overlaps the next one.
        run_uv(words, settings, folder=Path("/"), variables=variables, stdin=stdin, holding=[lock])

    if environment.conda:
        addresses = [unmask(address, environment.origins) for address in environment.conda.values()]
        _install_conda_packages(addresses, prefix, variables, lock)
    else:
        uv("venv", "--no-project", f"--python={_interpreter(environment, settings, variables)}", str(prefix))
    site = next(prefix.glob("lib/python*/site-packages")).resolve()  # conda links python3.1 to python3.10
    if environment.requirements:
        lines = "\n".join(unmask(line, environment.origins) for line in environment.requirements)
        with checks_of_local_wheels(environment, settings, variables) as checks:
            options = [*settings.uv_options(), *checks]
            uv("pip", "install", f"--python={prefix}", "--no-deps", *options, "-r", "-", stdin=lines)
    _bytecode_store(prefix).mkdir(exist_ok=True)
    share_bytecode(site, _bytecode_store(prefix))
    link_packages(environment.kept, Path(environment.interpreter) if environment.interpreter else None, prefix, site)
    write_json(prefix / MARKER, {"python": environment.python, "packages": environment.packages}, indent=2)


def _install_conda_packages(addresses: list[str], prefix: Path, variables: Mapping[str, str], lock: int) -> None:
    packages = cache_folder(variables) / "environments/conda/packages"
    task = {"prefix": str(prefix), "cache": str(packages), "addresses": addresses}
    found = find_spec("rattler")
    library = Path(found.origin).parent.parent if found and found.origin else install_tool("py-rattler", variables)
    done = subprocess.run(
        [sys.executable, "-S", "-c", Path(__file__).with_name("conda_install.py").read_text()],
        cwd="/",
        env={**variables, "PYTHONPATH": str(library)},
        input=json.dumps(task),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        pass_fds=[lock],
    )
    if done.returncode:
        reason = mask(redact(" ".join(done.stderr.split())))[-_REASON_LENGTH:]
        raise BuildError(f"conda's packages can't be installed: {reason or f'status {done.returncode}'}")


@contextmanager
def checks_of_local_wheels(
    environment: Environment, settings: PipSettings, variables: Mapping[str, str]
) -> Iterator[list[str]]:
    """Options for the install in this block, without which uv takes its cached copy of a wheel that was rebuilt.

    A wheel that is as the last install found it is left alone: unpacking it again would share no file with that one.
    """
    folders = filter(None, map(local_path, settings.find_links))
    changed = []
    for wheel in (wheel for folder in folders for wheel in folder.glob("*-*.whl")):
        name, version = wheel.name.split("-")[:2]
        if environment.packages.get(canonical(name)) == version:
            notes = cache_folder(variables) / "environments/wheels" / digest([wheel, variables.get("UV_CACHE_DIR")])
            status = wheel.stat()
            if not (note := notes / f"{status.st_size}-{status.st_ctime_ns}").exists():
                changed.append((canonical(name), note))
    yield sorted({f"--refresh-package={name}" for name, _ in changed})
    for _, note in changed:
        note.mkdir(parents=True, exist_ok=True)


def _interpreter(environment: Environment, settings: PipSettings, variables: Mapping[str, str]) -> Path:
    if environment.interpreter:
        return Path(environment.interpreter)
    found = find_interpreters(variables)
    wanted = environment.python
    if version := matching(wanted, found):
        return found[version]
    try:
        if not settings.no_index and (fetched := _fetch_python(wanted, variables)):
            return fetched
    except OrchError as error:
        raise BuildError(f"Fetching Python {wanted} failed. Run `{install_command(wanted)}`. ({error})") from error
    if version := matching(minor(wanted), found):
        return found[version]
    way_out = f"Run `{install_command(minor(wanted))}` there."
    raise BuildError(f"This node has no Python {minor(wanted)}, and can't get it from conda-forge. {way_out}")


def _fetch_python(version: str, variables: Mapping[str, str]) -> Path | None:
    """None where conda-forge isn't to be had, or lacks it."""
    if not find_spec("rattler"):  # a node with Ray alone
        return None
    from orchestrator.environments.conda.pythons import PythonSupply

    prefix = fetched_pythons(variables) / version
    with exclusively(prefix.parent / f"{version}.lock") as lock:
        if not (prefix / FETCHED_MARKER).exists():
            if version not in (supply := PythonSupply()).versions():
                return None
            shutil.rmtree(prefix, ignore_errors=True)
            _install_conda_packages(supply.addresses(version), prefix, variables, lock)
            (prefix / FETCHED_MARKER).touch()
    return prefix / "bin/python3"
