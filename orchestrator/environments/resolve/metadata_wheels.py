"""Wheels that hold only an installed package's metadata. They let uv resolve around a package that no index has."""

import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from orchestrator.environments.installed import Distribution, canonical


def write_metadata_wheel(found: Distribution, beside: Mapping[str, str] | None, folder: Path) -> Path:
    """`beside` is what is installed with it; None gives a wheel that needs nothing."""
    stem = f"{found.name.replace('-', '_')}-{Version(found.version)}"
    lines = ["Metadata-Version: 2.1", f"Name: {found.name}", f"Version: {found.version}"]
    with suppress(ValueError):
        lines += [f"Requires-Python: {SpecifierSet(found.requires_python)}"] if found.requires_python else []
    needs = [] if beside is None else [line for line in found.requires if _holds(line, beside)]
    extras = {extra for line in needs for extra in re.findall(r"extra *== *['\"]([\w.-]+)", line)}
    lines += [*(f"Provides-Extra: {extra}" for extra in sorted(extras)), *(f"Requires-Dist: {line}" for line in needs)]
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
        archive.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    return wheel


def _holds(line: str, installed: Mapping[str, str]) -> bool:
    """A need that the user's environment already goes without is no reason to change that environment."""
    try:
        need = Requirement(line)
        version = installed.get(canonical(need.name))
        if need.url or version is None:
            return not need.url and need.marker is not None
        return need.specifier.contains(version, prereleases=True)
    except ValueError:
        return False
