"""Where the recorder's runs write, and what is left of a recorder that was killed."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.execution.cells import eventually
from tests.recorder.machines import record, recorder, variables

SCRIPT = """
import glob, os
print("found", sorted(glob.glob("**/*.pt", recursive=True)), open("best.pt").read())
os.makedirs("out")
open("out/last.pt", "w").write("trained")
open("best.pt", "w").write("trained")
"""
UNTOUCHED = "found ['best.pt'] mine\n"


def recorded(folder, *flags):
    (folder / "t.py").write_text(SCRIPT)
    (folder / "best.pt").write_text("mine")
    return record(folder, "--out", "a.orch", *flags, "--", sys.executable, "t.py")


def checkpoints(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.pt")}


def test_shortened_runs_leave_nothing_and_see_nothing_of_each_other(tmp_path):
    assert recorded(tmp_path, "--seeds", 2, "--steps", 5).stdout == UNTOUCHED * 2
    assert sorted(os.listdir(tmp_path)) == ["a.orch", "best.pt", "t.py"]
    assert checkpoints(tmp_path) == {"best.pt": "mine"}


def test_one_whole_run_writes_in_place_and_sees_nothing_of_the_hidden_one(tmp_path):
    assert recorded(tmp_path, "--seed", 3).stdout == UNTOUCHED
    assert checkpoints(tmp_path) == {"best.pt": "trained", "out/last.pt": "trained"}


def test_the_files_of_several_whole_runs_stay_beside_the_recording(tmp_path):
    (tmp_path / "a-files").write_text("taken")
    done = recorded(tmp_path, "--seeds", 2)
    assert done.stdout == UNTOUCHED * 2
    assert "What the runs wrote is in a-files-2," in done.stderr
    kept = [f"a-files-2/seed-{seed}{tmp_path}/{name}" for seed in (0, 1) for name in ("best.pt", "out/last.pt")]
    assert checkpoints(tmp_path) == {"best.pt": "mine"} | dict.fromkeys(kept, "trained")


def test_ranks_with_a_recorder_each_see_each_others_files(tmp_path):
    script = (
        "import os, time\nopen(os.environ['RANK'], 'x')\n"
        "while not all(map(os.path.exists, '01')): time.sleep(0.01)\n"
        "open('done' + os.environ['RANK'], 'x')\n"
        "while os.environ['RANK'] == '0' and not os.path.exists('done1'): time.sleep(0.01)"
    )
    command = [sys.executable, recorder(), "--steps", "5", "--", sys.executable, "-c", script]
    ranks = [subprocess.Popen(command, cwd=tmp_path, env=variables({"RANK": n, "WORLD_SIZE": "2"})) for n in "01"]
    try:
        assert [rank.wait(60) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.terminate()
    assert {path.suffix for path in tmp_path.iterdir()} == {".orch"}


def test_the_next_recorder_removes_a_killed_ones_folders_and_not_a_running_ones(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    (temporary / "orch-notes").mkdir()
    env = {"TMPDIR": str(temporary)}
    command = [sys.executable, recorder(), "--", "sh", "-c", "touch up; exec sleep 600"]
    job = subprocess.Popen(command, cwd=tmp_path, env=variables(env), start_new_session=True)
    try:
        eventually(Path(tmp_path, "up").exists)
        before = set(os.listdir(temporary))
        record(tmp_path, "--", "true", env=env)
        assert set(os.listdir(temporary)) == before and len(before) == 3
    finally:
        os.killpg(job.pid, signal.SIGKILL)
        job.wait()
    eventually(lambda: record(tmp_path, "--", "true", env=env) and os.listdir(temporary) == ["orch-notes"])
