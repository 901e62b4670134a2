"""The code that a sweep keeps."""

import os
import shutil

import pytest

from orchestrator.errors import InputError
from orchestrator.execution.workdir.archives import unpack
from orchestrator.execution.workdir.snapshots import take_snapshot
from orchestrator.files import DamagedFile
from orchestrator.records.matrix import Matrix
from orchestrator.store.code import keep_code, stored_code
from tests.execution.workdir.test_snapshots import write

SCRIPT = (
    'token = tokenizer.next_token\nlabel_key = "fine_label"\neos_token = "endoftext"\nkey = os.environ["API_KEY"]\n'
)


def kept(tmp_path, files, script="train.py"):
    write(tmp_path / "job", {"train.py": SCRIPT, **files})
    matrix = Matrix(name="m", workdir=tmp_path / "job", command=("python", script))
    snapshot, sweep = take_snapshot(matrix.snapshot_request), tmp_path / "sweeps/one"
    keep_code(sweep, snapshot, ["known-hush"])
    return sweep, snapshot


def test_it_outlives_the_workdir(tmp_path):
    sweep, snapshot = kept(tmp_path, {"lib/tökenizer.py": "x", "config.yaml": "max_tokens: 100000000\n"})
    shutil.rmtree(snapshot.workdir)
    unpack(stored_code(sweep, snapshot.bare()), copy := tmp_path / "copy")
    assert sorted(os.listdir(copy)) == ["config.yaml", "lib", "train.py"]
    assert (copy / "train.py").read_text() == SCRIPT and (copy / "lib/tökenizer.py").read_text() == "x"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, "hush") for name in (".env", "a/.env.local", "prod.env", ".netrc", ".aws/config", "hf_token.txt")),
        ("settings.py", "x = 'known-hush'"),
        ("settings.py", "os.environ['WANDB_API_KEY'] = 'hush-hush-hush'"),
        ("settings.py", f"login('hf_{'hush' * 9}')"),
        ("config.yaml", "db:\n  password: hush-hush\n"),
        ("pip.conf", "index-url = https://me:hush@index.invalid/simple"),
        ("deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\nhush"),
    ],
)
def test_a_secret_is_not_stored_and_a_replay_needs_it_unchanged(tmp_path, name, content):
    sweep, snapshot = kept(tmp_path, {name: content})
    assert b"hush" not in next(sweep.glob("code/*")).read_bytes()
    unpack(stored_code(sweep, snapshot), tmp_path / "copy")
    assert (tmp_path / "copy" / name).read_text() == content
    write(snapshot.workdir, {name: "other"})
    with pytest.raises(InputError, match=f"{name} may hold a secret"):
        stored_code(sweep, snapshot)


def test_an_edited_script_outside_the_workdir_stops_a_replay(tmp_path):
    write(tmp_path, {"far/main.py": "old"})
    sweep, snapshot = kept(tmp_path, {}, script=f"{tmp_path}/far/main.py")
    assert stored_code(sweep, snapshot.bare())
    write(tmp_path, {"far/main.py": "new"})
    with pytest.raises(InputError, match="lies outside the workdir"):
        stored_code(sweep, snapshot.bare())


def test_sweeps_share_one_copy_and_each_is_whole(tmp_path):
    sweep, snapshot = kept(tmp_path, {})
    (other := sweep.with_name("two")).mkdir()
    keep_code(other, snapshot, [])
    assert next(sweep.glob("code/*")).samefile(next(other.glob("code/*")))
    shutil.rmtree(sweep)
    assert stored_code(other, snapshot)


@pytest.mark.parametrize("size", [0, 600, 1024])
def test_code_that_was_cut_short_is_named(tmp_path, size):
    sweep, snapshot = kept(tmp_path, {})
    os.truncate(next(sweep.glob("code/*")), size)
    with pytest.raises(DamagedFile, match=snapshot.digest):
        stored_code(sweep, snapshot)
