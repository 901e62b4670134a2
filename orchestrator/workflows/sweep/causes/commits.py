"""The commit that made a change."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.causes.statements import WORD
from orchestrator.errors import InputError
from orchestrator.execution.workdir.git import commit_subject, find_commit, is_shallow, run_git
from orchestrator.execution.workdir.notebook_scripts import script_of
from orchestrator.notebooks import notebook_name
from orchestrator.owned_folders import OwnedFolder
from orchestrator.records.explanations import Change

_MOST_COMMITS = 500


def with_commit(
    change: Change, folder: Path, revisions: tuple[str | None, str | None], renamed: Collection[str] = ()
) -> Change:
    """The last commit that adds a line which its diff adds, or else deletes one. None stands for the working tree.

    `renamed` names may have been otherwise at that time. The second side's text may not be committed at all.
    """
    good, bad = (revision or "HEAD" for revision in revisions)
    path, diff = f"./{notebook_name(change.file or '')}", change.diff or ""
    listing = run_git(
        folder, "rev-list", "--no-merges", "--topo-order", "--end-of-options", f"{good}..{bad}", "--", path
    )
    sign = "+" if re.search(r"^\+.*\S", diff, re.MULTILINE) else "-"
    lines = [line[1:].partition("  #")[0] for line in diff.splitlines() if line[:1] == sign and line[:4] != "--- "]
    texts = [
        r"\s*".join(r"\w+" if word in renamed else re.escape(word) for word in WORD.findall(line)) for line in lines
    ]
    patterns = [re.compile(rf"^[ \t]*{text}[ \t]*(#.*)?\r?$", re.MULTILINE) for text in texts if text]

    def makes_it(before: str | None, after: str | None) -> bool:
        counts = [[len(pattern.findall(text or "")) for text in (before, after)] for pattern in patterns]
        return any(new > old if sign == "+" else new < old for old, new in counts) if counts else before != after

    def code_in(text: str | None) -> str | None:
        with suppress(InputError):
            return script_of(text, path) if text and path != f"./{change.file}" else text
        return None

    def text_at(revision: str) -> str | None:
        return code_in(run_git(folder, "cat-file", "blob", f"{revision}:{path}"))

    if revisions[1] is None and run_git(folder, "diff", "--quiet", "HEAD", "--", path) is None:
        own = (folder / path).read_bytes().decode(errors="surrogateescape") if (folder / path).is_file() else None
        if makes_it(text_at("HEAD"), code_in(own)) or not patterns:
            return change
    commits = (listing or "").split()[:_MOST_COMMITS]
    found = next((each for each in commits if makes_it(text_at(f"{each}^"), text_at(each))), None)
    commit = found or (commits[0] if len(commits) == 1 else None)
    # The oldest commit of a shallow clone seems to add every line.
    if commit and (find_commit(folder, f"{commit}^") or not is_shallow(folder)):
        return replace(change, commit=commit, subject=commit_subject(folder, commit))
    return change


def with_library_commit(change: Change, origin: tuple[str, str, str]) -> Change:
    """`origin` is the repository that the user's requirement names, and both sides' commits."""
    address, good, bad = origin
    with OwnedFolder("orch-history-") as folder:
        words = ("clone", "--quiet", "--no-checkout", "--filter=blob:none", "--", address, ".")
        (clone := folder / "clone").mkdir()
        run_git(clone, *words, GIT_TERMINAL_PROMPT="0")
        paths = (run_git(clone, "ls-tree", "-rz", "--name-only", "--end-of-options", bad) or "").split("\0")
        path = min((each for each in paths if f"/{each}".endswith(f"/{change.file}")), key=len, default=None)
        if path is None:
            return change
        return replace(with_commit(replace(change, file=path), clone, (good, bad)), file=change.file)
