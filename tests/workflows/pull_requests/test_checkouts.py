"""What orch makes of a CI job's checkout: its base, its missing history, and code that both sides would share."""

import os
import re
import subprocess

import pytest

from orchestrator.errors import InputError
from orchestrator.execution.workdir.git import export_revision, is_shallow
from orchestrator.matrix.loading import load_matrix
from orchestrator.records.explanations import Change
from orchestrator.workflows.bisect.history import CommitHistory
from orchestrator.workflows.pull_requests.base import base_of
from orchestrator.workflows.pull_requests.job import Job
from orchestrator.workflows.sweep.causes.commits import with_commit
from tests.workflows.pull_requests.runner import Origin, git, lend_packages

NEW_BRANCH = {"before": "0" * 40, "repository": {"default_branch": "main"}}


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    start = {"src/nets/layers.py": "WIDTH = 1\n", "examples/train.py": "import nets\n"}
    change, moved = {"src/nets/layers.py": "WIDTH = 2\n"}, {"README.md": "Nets.\n"}
    return Origin(tmp_path_factory.mktemp("origin") / "nets", start, change, moved)


def event_of(origin, name):
    return {
        "pull_request": origin.pull_request(),
        "pull_request on a newer base": origin.pull_request("moved"),
        "merge_group": {"merge_group": {"base_sha": origin.commits["moved"]}},
        "push": {"before": origin.commits["start"]},
        "new branch": NEW_BRANCH,
        "schedule": {},
    }[name]


@pytest.mark.parametrize(
    ("event", "head", "asked", "base"),
    [
        ("pull_request", "merge", "", "moved"),
        ("pull_request on a newer base", "tip", "", "start"),
        ("merge_group", "merge", "", "moved"),
        ("push", "tip", "", "start"),
        ("new branch", "tip", "", "start"),
        ("new branch", "moved", "", "start"),
        ("schedule", "tip", "main", "moved"),
        ("pull_request", "merge", "origin/topic", "tip"),
        ("schedule", "tip", "HEAD~1", "change"),
    ],
)
def test_the_base_is_chosen_and_fetched(origin, tmp_path, event, head, asked, base):
    clone = origin.check_out(tmp_path / "clone", head)
    assert base_of(clone, asked, event_of(origin, event)) == origin.commits[base]
    assert git(clone, "cat-file", "-t", origin.commits[base]) == "commit"


@pytest.mark.parametrize(
    ("event", "head", "asked", "why"),
    [
        ("pull_request", "moved", "", "neither the pull request's last commit nor"),  # as on pull_request_target
        ("pull_request", "moved", "main", "nothing to compare"),
        ("schedule", "tip", "", "Set the input `base`"),
        ("push", "tip", "mian", "has no revision 'mian'"),
        ("push", "tip", "--all", "has no revision '--all'"),
        ("push", "tip", "main:other", "has no revision 'main:other'"),
    ],
)
def test_a_base_that_would_mislead_is_refused(origin, tmp_path, event, head, asked, why):
    with pytest.raises(InputError, match=why):
        base_of(origin.check_out(tmp_path / "clone", head), asked, event_of(origin, event))


def test_a_base_that_cannot_be_fetched_says_that_the_clone_is_shallow(origin, tmp_path):
    clone = origin.check_out(tmp_path / "clone")
    git(clone, "remote", "remove", "origin")
    with pytest.raises(InputError, match=r"The clone is shallow.*fetch-depth: 0"):
        base_of(clone, "", origin.pull_request())


@pytest.mark.parametrize("revision", ["HEAD~1", "origin/main"])
def test_a_shallow_clone_is_named_with_a_command_that_fetches_the_revision(origin, tmp_path, revision):
    git(tmp_path, "clone", "-q", "--depth=1", "--branch=topic", origin.folder.as_uri(), clone := tmp_path / "clone")
    with pytest.raises(InputError, match="The clone is shallow"):
        CommitHistory(clone).commit(revision)
    with pytest.raises(InputError, match=f"has no revision '{revision}'. The clone is shallow") as refusal:
        export_revision(clone, revision, tmp_path / "files")
    subprocess.run(re.findall("`(git .*?)`", str(refusal.value))[0], shell=True, cwd=clone, check=True)
    export_revision(clone, revision, tmp_path / "files")
    assert (tmp_path / "files/examples/train.py").exists() and not is_shallow(clone)
    with pytest.raises(InputError, match="Check its spelling"):
        CommitHistory(clone).commit("mian")


def test_no_commit_is_blamed_for_what_a_shallow_clone_hides(origin, tmp_path):
    clone, good, bad = origin.check_out(tmp_path / "clone", "tip"), origin.commits["start"], origin.commits["tip"]
    git(clone, "fetch", "-q", "--depth=1", "origin", good)
    change = Change(kind="code", file="src/nets/layers.py", diff="-WIDTH = 1\n+WIDTH = 2\n")
    assert with_commit(change, clone, (good, bad)).commit is None
    with pytest.raises(InputError, match=r"are missing\. The clone is shallow"):
        CommitHistory(clone).between(good, bad)
    git(clone, "fetch", "-q", "--unshallow", "origin", bad)
    assert with_commit(change, clone, (good, bad)).commit == origin.commits["change"]


def admit(origin, tmp_path, monkeypatch, folder):
    monkeypatch.setenv("PATH", f"{tmp_path / 'job/bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(folder)
    job = Job(folder, "", origin.pull_request())
    job.admit(load_matrix(None, axes=[job.axis], command=["python", "train.py"]))


def test_an_installed_copy_of_the_changed_code_is_refused(origin, tmp_path, monkeypatch):
    (metadata := lend_packages(tmp_path / "job") / "nets-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: nets\nVersion: 1\n")
    (metadata / "RECORD").write_text("nets/layers.py,,\n")
    (metadata / "direct_url.json").write_text('{"dir_info": {}}')
    with pytest.raises(InputError, match=r"src/nets/layers\.py changed, .* installed copy of nets"):
        admit(origin, tmp_path, monkeypatch, origin.check_out(tmp_path / "clone"))


def test_an_editable_package_must_lie_in_the_workdir(origin, tmp_path, monkeypatch):
    clone = origin.check_out(tmp_path / "clone")
    lend_packages(tmp_path / "job", clone / "src")
    admit(origin, tmp_path, monkeypatch, clone)
    with pytest.raises(InputError, match=r"src/nets/layers\.py changed, but it lies outside examples"):
        admit(origin, tmp_path, monkeypatch, clone / "examples")
