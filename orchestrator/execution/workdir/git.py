"""Asks git about a workdir, and never changes the user's checkout."""

import os
import subprocess
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.owned_folders import OwnedFolder

# Set inside git's hooks, where they would point every call at the hook's repository.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
# A shallow clone also follows only one branch, so --unshallow alone would not bring origin/main.
SHALLOW_CLONE = (
    "The clone is shallow. Fetch the rest with `git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'`, "
    "or give actions/checkout `fetch-depth: 0`."
)


def run_git(folder: Path, *words: str, **variables: str) -> str | None:
    """The command's output, or None if it failed or there is no git."""
    inherited = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *words], env=inherited | variables, capture_output=True, stdin=subprocess.DEVNULL
        )
    except OSError:
        return None
    return os.fsdecode(done.stdout) if done.returncode == 0 else None


def ignored_paths(folder: Path) -> set[Path] | None:
    """What git ignores under a folder. None where git has no say: outside a repository, or in an ignored folder."""
    listing = run_git(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    if listing is None or "./" in (names := listing.split("\0")):
        return None
    return {folder / name for name in names if name}


def has_uncommitted_changes(folder: Path) -> bool:
    """To the files that git tracks there."""
    return bool(run_git(folder, "diff", "--name-only", "HEAD", "--", ".", GIT_OPTIONAL_LOCKS="0"))


def commit_subject(folder: Path, commit: str) -> str:
    return (run_git(folder, "log", "-1", "--no-show-signature", "--format=%s", commit, "--") or "").strip()


def repository_of(folder: Path) -> Path | None:
    top = run_git(folder, "rev-parse", "--show-toplevel")
    return Path(top.removesuffix("\n")) if top else None


def is_shallow(folder: Path) -> bool:
    return run_git(folder, "rev-parse", "--is-shallow-repository") == "true\n"


def find_commit(folder: Path, revision: str) -> str | None:
    found = run_git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    return found and found.strip()


def resolve_commit(folder: Path, revision: str) -> str:
    """The full hash of a revision that the user named."""
    if commit := find_commit(folder, revision):
        return commit
    missing = f"The repository of {folder} has no revision '{revision}'."
    if is_shallow(folder):
        raise InputError(f"{missing} {SHALLOW_CLONE}")
    raise InputError(f"{missing} Check its spelling, or fetch it.")


def export_revision(workdir: Path, revision: str, target: Path) -> None:
    """Writes the workdir's files, as they were at a revision, into the empty folder `target`."""
    root = repository_of(workdir)
    if root is None:
        raise InputError(f"The `revision` axis needs a git repository, and {workdir} is in none. Set `workdir` to one.")
    commit = resolve_commit(workdir, revision)
    prefix = (run_git(workdir, "rev-parse", "--show-prefix") or "").removesuffix("\n")
    tree = f"{commit}:{prefix}"
    # A workdir that didn't exist yet is empty, so its cells fail like any that lack their script.
    if run_git(root, "cat-file", "-e", tree) is not None:
        _check_out(root, tree, target)
        _export_submodules(root, tree, workdir, target)


def _check_out(root: Path, tree: str, target: Path) -> None:
    # Unlike `git archive`, an index of our own ignores export-ignore and export-subst, as a checkout does.
    with OwnedFolder("orch-index-") as scratch:
        whole = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
        for words in (("read-tree", tree), ("checkout-index", "--all", f"--prefix={target}/")):
            if run_git(root, *whole, *words, GIT_INDEX_FILE=f"{scratch}/index") is None:
                raise InputError(f"git can't read {tree} in {root}. If the clone is partial, fetch that revision.")


def _export_submodules(root: Path, tree: str, workdir: Path, target: Path) -> None:
    for entry in (run_git(root, "ls-tree", "-r", "-z", tree) or "").split("\0"):
        description, _, name = entry.partition("\t")
        if description.startswith("160000") and (workdir / name / ".git").exists():
            (target / name).mkdir(parents=True, exist_ok=True)
            export_revision(workdir / name, description.split()[2], target / name)
