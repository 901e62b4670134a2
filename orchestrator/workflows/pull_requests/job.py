"""One run of the action: what it may compare, and its answer as the repository's files have it."""

import os
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from orchestrator.analysis.tracebacks import crash_line
from orchestrator.errors import InputError
from orchestrator.execution.workdir.git import repository_of, run_git
from orchestrator.records.matrix import Matrix
from orchestrator.records.verification import Equivalence, Verification
from orchestrator.redaction import command_secrets, private_values, secret_values
from orchestrator.report.exports.annotations import Place, annotate_pair
from orchestrator.report.exports.verification_markdown import Checkout, render_summary
from orchestrator.report.text.notes import words
from orchestrator.workflows.pull_requests.base import base_of
from orchestrator.workflows.sweep.shared_code import changed_files, shared_code


class Job:
    def __init__(self, folder: Path, asked_base: str, event: dict[str, Any]) -> None:
        root = repository_of(folder)
        if root is None:
            raise InputError(
                f"git finds no repository in {folder}. Run actions/checkout first. In a container, install git before "
                "that, and add the folder to git's `safe.directory`."
            )
        self._root, self._folder, self._workdir = root, folder, folder
        self._base = base_of(root, asked_base, event)
        self._tip = event.get("pull_request", {}).get("head", {}).get("sha", "HEAD")
        self._changed = changed_files(root, [self._base, "HEAD"])
        self.axis = f"revision={self._base[:10]},HEAD"
        self.secrets: list[str] = []
        self.verification: Verification | None = None

    def admit(self, matrix: Matrix) -> None:
        """Refuses a setup in which both sides would import the changed code, and so agree whatever it does."""
        self._workdir = matrix.workdir.resolve()
        self.secrets = secret_values(matrix.env) + command_secrets(matrix.command_words)
        self.secrets += private_values(matrix.env, words=False)
        if caveat := next(shared_code(matrix), None):
            raise InputError(f"{words(caveat.what)}. {words(caveat.remedy)}")

    def summary(self, result: Verification) -> str:
        patch = result.explanation and result.explanation.patch
        checkout = Checkout(
            folder=self._name(self._folder),
            changed_outside=[*map(self._name, self._changed_outside())],
            patch=_read(patch) if patch else "",
            log=_read(result.logs[0]) if result.logs else "",
        )
        return render_summary(result, checkout, self.secrets)

    def annotations(self, result: Verification) -> Iterator[str]:
        for pair in result.pairs:
            if pair.verdict != "same":
                # Along another axis of a matrix, the lines are those of the base.
                line = _line_of(pair) if "revision=HEAD" in pair.labels[1] else None
                yield annotate_pair(pair, line and self._in_the_request(line), self.secrets)

    def _in_the_request(self, found: Place) -> Place | None:
        """GitHub shows an annotation in the pull request's last commit, whose lines aren't the merge commit's."""
        name = self._name(self._workdir / found.file)
        merged, own = (run_git(self._root, "cat-file", "blob", f"{commit}:{name}") for commit in ("HEAD", self._tip))
        if merged is None:
            return None
        if own is None or not found.line:
            return Place(name)
        ours, theirs = merged.removesuffix("\n").split("\n"), own.removesuffix("\n").split("\n")
        line = min(found.line, len(ours))  # a deleted last line would stand after the end
        blocks = SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
        return Place(name, next((line - a + b for a, b, size in blocks if a < line <= a + size), None))

    def _changed_outside(self) -> list[Path]:
        return [path for path in self._changed if not path.is_relative_to(self._workdir)]

    def _name(self, path: Path) -> str:
        return os.path.relpath(path, self._root)


def _line_of(pair: Equivalence) -> Place | None:
    """In the workdir: that of the explanation, or else the innermost one of the second side's crash."""
    if found := pair.explanation:
        return Place(found.file, None if found.cell else found.line)  # a notebook's lines count within a cell
    log = _read(pair.logs[0]) if pair.verdict == "different" and pair.logs else ""
    return Place(*found_at) if (found_at := crash_line(log)) else None


def _read(path: str) -> str:
    return Path(path).read_bytes().decode(errors="replace")
