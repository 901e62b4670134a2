"""Turns a lock into the record that nodes build from, with what the user should know about it."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.environments.index.pip_settings import PipSettings, local_path, mask
from orchestrator.environments.index.releases import parse_filename
from orchestrator.environments.interpreters import minor
from orchestrator.environments.resolve.beside_conda import with_conda_packages
from orchestrator.environments.resolve.locks import Lock, allows
from orchestrator.environments.torch_builds import build_of, driver_warning, is_torch_library
from orchestrator.environments.versions import is_version, same_version
from orchestrator.files import digest
from orchestrator.records.environments import TORCH_COMPANIONS, Environment
from orchestrator.records.notes import Note

_WHEEL_TAIL = 2**16  # a zip ends with the checksum of each of its files


def export_lock(lock: Lock, settings: PipSettings) -> tuple[Environment, dict[str, str]]:
    """The environment, and a fingerprint of each local file that it is installed from."""
    recipe, platform = lock.recipe, lock.recipe.request.platform
    lock = replace(lock, pins={name: pin for name, pin in lock.pins.items() if name not in recipe.provided})
    lenders = {name: lock.lender(name, pin.version) for name, pin in lock.pins.items() if not pin.address}
    # A pin without a build, as in torch==2.0.1, is met by any build, but a resolved version means that very one.
    kept = {
        name: lender[0]
        for name, lender in lenders.items()
        if lender and same_version(lender[0].version, lock.packages[name])
    }
    requirements = tuple(_line(name, lock) for name in sorted(lock.pins) if name not in kept)
    files = fingerprints(_local_files(lock, settings, kept))
    indexes = [] if settings.no_index else [settings.index_url or "", *settings.extra_index_urls]
    # A version doesn't say everything: a local wheel can be rebuilt, and two indexes can differ.
    addresses = [mask(index).replace("***@", "") for index in indexes]
    provenance = [sorted(files.values()), addresses, settings.torch_backend]
    in_place = {name: (found.version, found.fingerprint()) for name, found in kept.items()}
    contents = [platform.system, platform.machine, lock.python, requirements, in_place]
    base = recipe.installation if recipe.can_link else None
    environment = Environment(
        kind="built",
        key=digest([*contents, provenance, recipe.editable, *recipe.variables.items()]),
        python=lock.python,
        packages=dict(sorted(lock.packages.items())),
        requirements=requirements,
        editable=tuple(recipe.editable),
        aliases=recipe.aliases,
        variables=recipe.variables,
        torch_backend=settings.torch_backend,
        notes=tuple(filter(None, [*recipe.notes, *_notes(lock), driver_warning(lock.packages, platform.driver)])),
        kept={name: str(found.metadata) for name, found in sorted(kept.items())},
        interpreter=str(base.executable) if base and base.python == lock.python else None,
        sources=tuple(recipe.sources),
        origins=tuple(recipe.origins),
    )
    return with_conda_packages(environment, recipe) if recipe.conda else environment, files


def fingerprints(paths: Iterable[str | Path]) -> dict[str, str]:
    """Of those files that are there."""
    found = {}
    for path in paths:
        with suppress(OSError), open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) - _WHEEL_TAIL))
            found[str(path)] = hashlib.sha256(file.read()).hexdigest()[:16]
    return found


def _line(name: str, lock: Lock) -> str:
    pin = lock.pins[name]
    if pin.address:
        return f"{name} @ {pin.address}"
    # `==2.13.0` would also take 2.13.0+cpu.
    plain_build = name in ("torch", *TORCH_COMPANIONS) and not build_of(pin.version)
    return f"{name}{'===' if plain_build else '=='}{pin.version}"


def _local_files(lock: Lock, settings: PipSettings, kept: Mapping[str, object]) -> list[Path]:
    files = [local_path(pin.address) for pin in lock.pins.values() if pin.address]
    versions = {name: version for name, version in lock.packages.items() if name not in kept}
    for folder in filter(None, map(local_path, settings.find_links)):
        for file in folder.iterdir() if folder.is_dir() else ():
            parsed = parse_filename(file.name)
            files += [file] if parsed and same_version(versions.get(parsed[0], ""), str(parsed[1])) else []
    return [file for file in files if file]


def _notes(lock: Lock) -> list[Note]:
    recipe, packages, had = lock.recipe, lock.packages, lock.recipe.base_versions
    own = [name for name in recipe.based if name not in recipe.asked and not is_torch_library(name)]
    lost = [name for name in own if name not in packages and name not in lock.held and name not in lock.absent]
    both = (name for name in own if name in had and name in packages)
    moves = tuple((name, had[name], packages[name]) for name in both if _moved(had[name], packages[name]))

    def about(code: str, names: Sequence[str]) -> list[Note]:
        return [Note(code, base=recipe.base_name, packages=tuple(names))] if names else []

    notes = about("packages-not-on-index", sorted(lock.absent - set(packages))) + about("packages-do-not-fit", lost)
    notes += [Note("packages-moved", base=recipe.base_name, moves=moves)] if moves else []
    notes += about("packages-kept-in-place", sorted(lock.untouched)) + about("packages-forced", sorted(lock.forced))
    if recipe.stated_python and not recipe.request.python and minor(recipe.stated_python) != minor(lock.python):
        code = "python-nearest-installed" if recipe.request.environment else "python-changed-for-packages"
        notes.append(Note(code, base=recipe.base_name, stated=recipe.stated_python, python=lock.python))
    return notes


def _moved(stated: str, resolved: str) -> bool:
    return not is_version(stated) or not allows([f"any=={stated}"], resolved)
