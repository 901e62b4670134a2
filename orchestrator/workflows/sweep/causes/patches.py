"""Writes the patch that undoes some changes, and keeps secrets out of what is shown of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.causes.file_edits import Contents
from orchestrator.execution.workdir.git import run_git
from orchestrator.files import write_atomically
from orchestrator.owned_folders import OwnedFolder
from orchestrator.records.explanations import Change
from orchestrator.redaction import MASK, is_secret_name, redact
from orchestrator.store.code import may_hold_secret

_AS_THEY_ARE = ("--no-index", "--binary", "--no-prefix", "--no-color", "--no-ext-diff", "--no-textconv", "--no-renames")


def patch_for(workdir: Path, bad: Mapping[str, bytes], fixed: Contents, secrets: Sequence[str]) -> bytes | None:
    """Its paths start at the repository's top, as git's own do. None without git, or if it would hold a secret."""
    prefix = (run_git(workdir, "rev-parse", "--show-prefix") or "").removesuffix("\n")
    with OwnedFolder("orch-patch-") as folder:
        for side, files in (("a", bad), ("b", fixed)):
            (folder / side).mkdir()
            for name in fixed:
                if (content := files.get(name)) is not None:
                    write_atomically(folder / side / f"{prefix}{name}", content)
        for context in (3, 1):
            run_git(
                folder, "-c", "core.autocrlf=false", "diff", *_AS_THEY_ARE, f"-U{context}", "--output=patch", "a", "b"
            )
            patch = (folder / "patch").read_bytes() if (folder / "patch").exists() else b""
            if patch and not any(may_hold_secret(name, patch, secrets) for name in fixed):
                return patch
    return None


def masked(text: str, file: str, secrets: Sequence[str]) -> str:
    lines = text.encode(errors="replace").splitlines(keepends=True)
    return "".join(f"{MASK}\n" if may_hold_secret(file, line, secrets) else line.decode() for line in lines)


def without_secrets(change: Change, secrets: Sequence[str]) -> Change:
    if change.kind == "library":
        return change
    diff = change.diff and masked(change.diff, change.file or "", secrets)
    is_secret = MASK in (diff or "") or is_secret_name(change.key or "")
    good, bad = (value and (MASK if is_secret else redact(value, list(secrets))) for value in (change.good, change.bad))
    return replace(change, good=good, bad=bad, diff=None if is_secret and change.key else diff)
