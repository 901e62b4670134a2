import subprocess

import pytest

from orchestrator.errors import InputError
from orchestrator.workflows.bisect.history import CommitHistory


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """main: a b c M d, where M merges x y from b; and `other`: p q from c."""
    folder = tmp_path_factory.mktemp("history")
    commits = {}

    def git(*words):
        identity = [
            "-c",
            "user.name=orch tests",
            "-c",
            "user.email=tests@example.invalid",
            "-c",
            "commit.gpgsign=false",
        ]
        done = subprocess.run(
            ["git", *identity, *words], cwd=folder, check=True, capture_output=True, text=True, input=""
        )
        return done.stdout.strip()

    git("init", "-b", "main")
    tree = git("mktree")
    parents = {"a": "", "b": "a", "c": "b", "x": "b", "y": "x", "M": "cy", "d": "M", "p": "c", "q": "p", "z": ""}
    for name, before in parents.items():
        commits[name] = git("commit-tree", tree, "-m", name, *(word for p in before for word in ("-p", commits[p])))
    git("update-ref", "refs/heads/main", commits["d"])
    return CommitHistory(folder), commits


def named(repository, method, good, bad):
    history, commits = repository
    return "".join(map(history.subject, getattr(history, method)(commits.get(good), commits.get(bad))))


@pytest.mark.parametrize(
    ("good", "bad", "line"),
    [
        ("a", "d", "bcM"),
        ("d", "a", "Mcb"),
        ("x", "d", "yM"),
        ("q", "d", "pcM"),
        ("c", "the workdir", "Md"),
        ("d", "the workdir", ""),
        ("z", "d", ""),
    ],
)
def test_the_line_between_two_revisions(repository, good, bad, line):
    assert named(repository, "between", good, bad) == line


@pytest.mark.parametrize(
    ("good", "bad", "line"), [("c", "M", "bxy"), ("M", "c", "yxb"), ("y", "M", "bc"), ("b", "c", ""), ("d", "", "")]
)
def test_the_branch_that_a_merge_brought_in(repository, good, bad, line):
    assert named(repository, "merged", good, bad) == line


@pytest.mark.parametrize("revision", ["nope", "--all"])
def test_an_unknown_revision_is_bad_input(repository, revision):
    with pytest.raises(InputError, match=f"has no revision '{revision}'"):
        repository[0].commit(revision)
