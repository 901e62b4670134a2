"""What git knows of a matrix's code."""

from orchestrator.execution.workdir.git import run_git
from orchestrator.files import home_folder
from orchestrator.records.matrix import Matrix


def commit_of(matrix: Matrix) -> tuple[str, bool]:
    """The workdir's commit, empty if none holds it, and whether tracked files differ from that commit."""
    commit = run_git(matrix.workdir, "rev-parse", "--verify", "--quiet", "HEAD")
    if not commit or not run_git(matrix.workdir, "ls-tree", "HEAD", "."):
        return "", False
    edited = run_git(matrix.workdir, "diff", "--name-only", "--relative", "-z", "HEAD", GIT_OPTIONAL_LOCKS="0") or ""
    paths = ((matrix.workdir / name).resolve() for name in edited.split("\0") if name)
    return commit.strip(), any(path != matrix.source and not path.is_relative_to(home_folder()) for path in paths)
