"""The settings and data files that a run read, and its commit."""

import hashlib
import os
import subprocess
import sys

import numpy as np
import pytest

from orchestrator.analysis.recordings.likeness import other_files
from orchestrator.store.recordings import OpenRecording
from orchestrator.workflows.recordings.pairs import compare_recordings, explain_recordings
from tests.recorder.machines import members, record

TRAIN = """import torch, yaml
settings = yaml.safe_load(open("conf/base.yaml"))
torch.manual_seed(0)
model = torch.nn.Linear(16, 16)
optimizer = torch.optim.SGD(model.parameters(), **settings)
for step in range(4):
    model(torch.randn(16, 16)).square().mean().backward()
    optimizer.step()
"""
READ = "import sys\nfor name in open('list').read().split():\n    open(name, 'rb').read(1)\n"


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "work/conf").mkdir(parents=True)
    return tmp_path / "work"


def committed(folder):
    git = ["git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Change"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def recorded(work, name, *flags, reads=None):
    if reads is not None:
        (work / "t.py").write_text(READ)
        (work / "list").write_text(" ".join(reads))
    record(work, "--out", f"../{name}.orch", *flags, "--", sys.executable, "t.py")
    return OpenRecording.of(work.parent / f"{name}.orch").recording


def test_a_small_settings_file_that_changed_is_named_with_both_commits_and_no_call_is_blamed(work):
    (work / "t.py").write_text(TRAIN)
    commits = []
    for name, text in (("a", "lr: 0.1\n"), ("b", "lr: 0.3\n")):
        (work / "conf/base.yaml").write_text(text)
        commits.append(committed(work))
        recorded(work, name)
        assert hashlib.sha256(text.encode()).hexdigest()[:16] not in repr(members(f"{name}.orch"))
    answer, _, about = explain_recordings(["a.orch", "b.orch"])
    assert answer.explanation.summary.endswith("the runs read different content in conf/base.yaml.")
    assert (answer.explanation.line, answer.explanation.call) == (5, None)
    assert [(each.commit, each.dirty) for each in about.recordings] == [(commit, False) for commit in commits]
    files, where = compare_recordings(["a.orch", "b.orch"])[1].warnings
    assert "conf/base.yaml" in files and all(commit[:10] in where for commit in commits)


def test_an_edit_since_the_commit_counts_and_a_commit_to_another_file_does_not(work):
    (work / "conf/base.yaml").write_text("lr: 0.1")
    committed(work)
    first = recorded(work, "a", reads=["conf/base.yaml"])
    committed(work)
    assert not other_files([first, later := recorded(work, "b")]) and later.commit != first.commit
    (work / "conf/base.yaml").write_text("lr: 0.3")
    assert other_files([first, edited := recorded(work, "c")]) == ("conf/base.yaml",) and edited.dirty


def test_a_data_file_has_a_name_and_a_small_one_a_hash_only_with_values(work):
    names = ["smith.npy", "jones.csv", ".env", "../far.yaml"]
    sides = []
    for seed in (0, 1):
        np.save(work / "smith.npy", np.random.default_rng(seed).normal(size=999))
        for name in names[1:]:
            (work / name).write_text(f"salary: {seed}")
        sides.append([recorded(work, f"a{seed}", reads=names), recorded(work, f"b{seed}", "--with-values")])
    posted, with_values = zip(*sides, strict=True)
    assert other_files(posted) == ("the .npy file read at t.py:3",)
    assert (len(posted[0].reads), posted[0].commit) == (1, None)
    assert not [name for name in ("smith", "jones", "far.yaml") if name in repr(members("a0.orch"))]
    assert other_files(with_values) == ("far.yaml", "jones.csv", "smith.npy")
    assert not other_files(sides[0])


def test_a_data_set_is_known_by_its_first_files_and_other_samples_from_it_are_no_change(work):
    names = [f"{number}.jpg" for number in range(300)]
    for name in names:
        (work / name).write_bytes(os.urandom(300))
    first = recorded(work, "a", reads=names)
    assert [file.format for file in first.reads] == [".jpg"]
    assert not other_files([first, recorded(work, "b", reads=names[::-1])])
    (work / "3.jpg").write_bytes(os.urandom(300))
    assert other_files([first, recorded(work, "c", reads=names)]) == ("the .jpg files read at t.py:3",)


def test_a_huge_file_is_sampled(work):
    sides = []
    for name in ("a", "b"):
        with (work / "tokens.bin").open("wb") as file:  # sparse; reading all of it would take many minutes
            file.write(np.random.default_rng(0).bytes(9999))
            file.seek(10**11)
            file.write(name.encode())
        sides.append(recorded(work, name, "--curves-only", reads=["tokens.bin"]))
    (work / "tokens.bin").unlink()
    assert other_files(sides) == ("the .bin file read at t.py:3",)
