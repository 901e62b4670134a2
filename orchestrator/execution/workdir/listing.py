"""Which files of a workdir a cell gets."""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.execution.workdir.git import ignored_paths
from orchestrator.text import decode

IsIgnored = Callable[[Path, bool], bool]

# Tools write these by themselves, and no script reads them.
_LITTER = re.compile(
    r"\.(git|hg|svn|orch|tox|nox|idea|vscode|hypothesis|DS_Store|ipynb_checkpoints|(mypy|pytest|ruff)_cache)"
    r"|__pycache__|node_modules|nohup\.out|slurm-[\d_]+\.(out|err)|\..*\.sw[op]|\.nfs[0-9a-f]{8,}"
)
_TRACKING = re.compile(r"mlflow\.db(-\w+)?|mlruns|mlartifacts")  # it changes with every sweep
_ENVIRONMENT_OR_CACHE = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


@dataclass
class Listing:
    """Paths are relative to the root, in a fixed order."""

    folders: list[str] = field(default_factory=list)
    files: dict[str, os.stat_result] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)  # those that stay inside the root, with relative targets
    left_out: list[str] = field(default_factory=list)
    size: int = 0


def list_files(root: Path, *, without: Collection[Path], limit: int, use_ignores: bool = True) -> Listing:
    """Stops early once the files' size is past `limit`."""
    walk = _Walk(root, set(without), limit, use_ignores)
    walk.visit(root, _rules(root, None) if use_ignores else _nothing, (root,))
    return walk.listing


class _Walk:
    def __init__(self, root: Path, without: set[Path], limit: int, use_ignores: bool) -> None:
        self.root, self.without, self.limit, self.use_ignores = root, without, limit, use_ignores
        self.listing = Listing()

    def visit(self, folder: Path, is_ignored: IsIgnored, above: tuple[Path, ...]) -> None:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if self.listing.size > self.limit:
                return
            path = folder / entry.name
            if path in self.without or _LITTER.fullmatch(entry.name):
                continue
            name = path.relative_to(self.root).as_posix()
            try:
                self._add(path, name, is_ignored, above)
            except OSError:
                self.listing.left_out.append(name)

    def _add(self, path: Path, name: str, is_ignored: IsIgnored, above: tuple[Path, ...]) -> None:
        is_folder = path.is_dir()
        real = Path(os.path.realpath(path)) if is_folder or path.is_symlink() else path
        if is_ignored(path, is_folder) or _TRACKING.fullmatch(path.name) or not os.access(path, os.R_OK):
            self.listing.left_out.append(name)
        elif path.is_symlink() and real.is_relative_to(self.root):
            self.listing.links[name] = os.path.relpath(real, path.parent)
        elif real in self.without:
            return
        elif is_folder:
            self._enter(path, real, name, is_ignored, above)
        elif path.is_file():
            self.listing.files[name] = status = path.stat()
            self.listing.size += status.st_size

    def _enter(self, path: Path, real: Path, name: str, is_ignored: IsIgnored, above: tuple[Path, ...]) -> None:
        is_loop = any(ancestor.is_relative_to(real) for ancestor in above)
        if is_loop or any((path / mark).exists() for mark in _ENVIRONMENT_OR_CACHE):
            self.listing.left_out.append(name)
            return
        self.listing.folders.append(name)
        self.visit(path, _rules(path, is_ignored) if self.use_ignores else _nothing, (*above, real))


class _GitRules:
    def __init__(self, ignored: set[Path]) -> None:
        self.ignored = ignored

    def __call__(self, path: Path, is_folder: bool) -> bool:
        return path in self.ignored


def _nothing(path: Path, is_folder: bool) -> bool:
    return False


def _rules(folder: Path, outer: IsIgnored | None) -> IsIgnored:
    """git's own answer in a repository, which knows the tracked files too; elsewhere the .gitignore files'."""
    if outer is None or folder.is_symlink() or (folder / ".git").exists():
        if (ignored := ignored_paths(folder)) is not None:
            return _GitRules(ignored)
    elif isinstance(outer, _GitRules):
        return outer
    return _with_ignore_file(folder, outer or _nothing)


def _with_ignore_file(folder: Path, outer: IsIgnored) -> IsIgnored:
    try:
        lines = decode((folder / ".gitignore").read_bytes(), ".gitignore").split("\n")
    except (OSError, InputError):
        return outer
    from pathspec import GitIgnoreSpec

    def is_valid(line: str) -> bool:
        try:
            GitIgnoreSpec.from_lines([line])
        except (ValueError, re.error):
            return False
        return True

    patterns = GitIgnoreSpec.from_lines(filter(is_valid, lines))

    def is_ignored(path: Path, is_folder: bool) -> bool:
        verdict = patterns.check_file(path.relative_to(folder).as_posix() + "/" * is_folder).include
        return outer(path, is_folder) if verdict is None else verdict

    return is_ignored
