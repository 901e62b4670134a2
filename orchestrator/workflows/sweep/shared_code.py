"""Finds changed code that two revisions would import from one place, and so agree whatever it does."""

import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from orchestrator.analysis.differences.mismatches import Caveat
from orchestrator.environments.installed import inspect, interpreter_of
from orchestrator.execution.workdir.git import repository_of, run_git
from orchestrator.matrix.axes import WORKTREE
from orchestrator.records.matrix import Matrix
from orchestrator.records.notes import Note


def changed_files(root: Path, revisions: Sequence[str]) -> list[Path]:
    names: list[str] = []
    for pair in pairwise(dict.fromkeys(revisions)):
        commits = [revision for revision in pair if revision != WORKTREE]
        names += (run_git(root, "diff", "--name-only", "--no-renames", "-z", *commits, "--") or "").split("\0")
    return [root / name for name in dict.fromkeys(names) if name]


def shared_code(matrix: Matrix, revisions: Sequence[str] | None = None) -> Iterator[Caveat]:
    """A cell gets its own copy of the workdir alone. All else comes from the environment that is active."""
    revisions = matrix.axes.get("revision", ()) if revisions is None else revisions
    top = repository_of(matrix.workdir) if revisions[1:] else None
    python = top and interpreter_of(matrix.command[0], matrix.workdir)
    if not (top and python) or matrix.packages or matrix.base:
        return
    root, workdir = top.resolve(), matrix.workdir.resolve()
    changed, installation = changed_files(root, revisions), inspect(python, os.environ, matrix.workdir)
    for package in installation.distributions.values():
        copies = set(package.files()) if (package.metadata / "direct_url.json").exists() else set()
        for path in changed if copies else ():
            if copies & {"/".join(path.parts[start:]) for start in range(len(root.parts), len(path.parts))}:
                what = Note("installed-copy", file=os.path.relpath(path, root), package=package.name)
                yield Caveat(what, Note("install-editable"))
    importable = {place.resolve() for place in (*installation.path, *installation.redirected_modules().values())}
    for path in (path for path in changed if path.suffix == ".py" and not path.is_relative_to(workdir)):
        if importable & {path.with_suffix(""), *path.parents}:
            what = Note("outside-the-workdir", file=os.path.relpath(path, root), workdir=os.path.relpath(workdir, root))
            yield Caveat(what, Note("widen-the-workdir"))
