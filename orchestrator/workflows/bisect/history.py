"""The commits between two revisions, as a line that can be searched. None stands for the workdir as it is."""

from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.execution.workdir.git import SHALLOW_CLONE, commit_subject, is_shallow, resolve_commit, run_git


class CommitHistory:
    def __init__(self, workdir: Path) -> None:
        self._workdir = workdir

    def commit(self, revision: str) -> str:
        """The full hash, so that a branch that moves during a search, or before it resumes, changes nothing."""
        if self._ask("rev-parse", "--git-dir") is None:
            raise InputError(
                f"A revision needs a git repository, and {self._workdir} is in none. Set `workdir` to one."
            )
        return resolve_commit(self._workdir, revision)

    def subject(self, commit: str) -> str:
        return commit_subject(self._workdir, commit)

    def between(self, good: str | None, bad: str | None) -> list[str]:
        """Back from `good` to where the two fork, and on to `bad`. Unrelated revisions have nothing between."""
        start, end = good or self.commit("HEAD"), bad or self.commit("HEAD")
        fork = self._ask("merge-base", start, end)
        if not fork and is_shallow(self._workdir):
            raise InputError(f"The commits between {start[:10]} and {end[:10]} are missing. {SHALLOW_CLONE}")
        line = [*reversed(self._path(fork, start)), *self._path(fork, end)[1:]] if fork else [start, end]
        return [commit for commit in line if commit not in (good, bad)]

    def merged(self, good: str | None, bad: str | None) -> list[str]:
        """If one of two neighbours is a merge: the branch that it brought in, from the fork, ordered good to bad."""
        for older, newer in ((good, bad), (bad, good)):
            parents = (self._ask("rev-list", "--parents", "-1", newer, "--") or "").split()[1:] if newer else []
            tip = next((parent for parent in parents if parent != older), None)
            if older and older in parents and tip and (fork := self._ask("merge-base", older, tip)):
                line = self._path(fork, tip)
                return [] if len(line) < 2 else line if older == good else line[::-1]
        return []

    def _path(self, ancestor: str, commit: str) -> list[str]:
        """Both included, oldest first, by first parents wherever those lead to the ancestor."""
        listing = self._ask("rev-list", "--parents", "--ancestry-path", f"{ancestor}..{commit}", "--") or ""
        parents = {line.split()[0]: line.split()[1:] for line in listing.splitlines()}
        path = [commit]
        while path[-1] in parents:
            path.append(next(parent for parent in parents[path[-1]] if parent in parents or parent == ancestor))
        return path[::-1]

    def _ask(self, *words: str) -> str | None:
        output = run_git(self._workdir, *words)
        return None if output is None else output.strip()
