"""Finds the packages that load from the workdir, and so must load from a cell's copy of it."""

import os
import shutil
from pathlib import Path

from orchestrator.environments.installed import Installation

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")

_LARGEST_COPIED = 2**18  # bytes


def inside(path: Path, workdir: Path) -> str | None:
    """The path relative to the workdir, if it lies there."""
    path, workdir = path.resolve(), workdir.resolve()
    return path.relative_to(workdir).as_posix() if path.is_relative_to(workdir) else None


def editable_folders(installation: Installation | None, workdir: Path) -> tuple[list[str], dict[str, str]]:
    """The workdir's folders that are on Python's path, and the modules whose folder there has another name."""
    entries = [Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if os.path.isabs(entry)]
    aliases = {}
    if installation:
        entries += installation.path
        for module, place in installation.redirected_modules().items():
            parts = module.split(".")
            if list(place.parts[-len(parts) :]) == parts and inside(place.parents[len(parts) - 1], workdir):
                entries.append(place.parents[len(parts) - 1])
            elif (folder := inside(place, workdir)) and "." not in module:
                aliases[module] = folder
    folders = (inside(entry, workdir) for entry in entries if not _is_in_an_environment(entry, workdir))
    return list(dict.fromkeys(filter(None, folders))), aliases


def import_folder(project: Path) -> Path:
    """Where a project that isn't installed anywhere keeps its modules."""
    return project / "src" if (project / "src").is_dir() and not (project / "src/__init__.py").exists() else project


def own_project(name: str, workdir: Path) -> Path | None:
    """The workdir, if it is the project that a listing names."""
    is_project = any((workdir / file).exists() for file in PROJECT_FILES)
    return workdir if is_project and (import_folder(workdir) / name.replace("-", "_")).is_dir() else None


def copy_for_metadata(project: Path, copy: Path) -> None:
    """Asking setuptools what a project needs writes into its folder, so the question goes to a copy of its sources."""

    def left_out(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if not _may_bear_on_metadata(Path(folder, name), project)]

    shutil.copytree(project, copy, ignore=left_out)
    if (project / ".git").exists():  # for a version that comes from a tag
        (copy / ".git").symlink_to(project / ".git")


def _may_bear_on_metadata(path: Path, project: Path) -> bool:
    if path.is_symlink() or path.name.startswith("."):
        return False
    if path.is_dir():
        return not (path / "pyvenv.cfg").exists() and not (path / "conda-meta").exists()
    is_text = path.parent == project or path.suffix in (".py", ".txt", ".in", ".md", ".rst", ".toml", ".cfg", "")
    return is_text and path.is_file() and path.stat().st_size <= _LARGEST_COPIED


def _is_in_an_environment(path: Path, workdir: Path) -> bool:
    """A virtual environment often lies inside the workdir, and cells get no copy of it."""
    folders = (folder for folder in (path, *path.parents) if inside(folder, workdir))
    return any((folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists() for folder in folders)
