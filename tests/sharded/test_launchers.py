"""Whichever launcher a command goes through gets the cell's number of ranks."""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

import psutil
import pytest

from orchestrator.execution.commands import needs_launcher
from orchestrator.execution.worker.outcomes import classify
from tests.execution.hosts import Host

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("command", "script", "starts_its_own"),
    [
        ("python train.py", "", False),
        ("python deepspeed.py --deepspeed config.json", "", False),
        ("accelerate launch train.py", "", True),
        ("/opt/bin/deepspeed train.py", "", True),
        ("python -m torch.distributed.run train.py", "", True),
        ("bash run.sh", "set -e\nOMP_NUM_THREADS=1 torchrun \\\n train.py", True),
        ("bash run.sh", "# torchrun train.py\npython train.py --deepspeed zero.json", False),
        ("bash run.sh", "pip install deepspeed \npython train.py --strategy deepspeed \\\n --fast", False),
    ],
)
def test_orch_starts_the_ranks_unless_the_command_does(bench, tmp_path, command, script, starts_its_own):
    (tmp_path / "run.sh").write_text(script)
    assert needs_launcher(bench.task(*command.split(), world_size=2), tmp_path) != starts_its_own


PEER = (
    "[rank0]: Traceback (most recent call last):\n[rank0]:   File x\n[rank0]: RuntimeError: Connection closed by peer\n"
)


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        ("[rank1]: Traceback (most recent call last):\n[rank1]:   File x\n[rank1]: KeyError: 'y'\n", "KeyError: 'y'"),
        ("failed (exitcode: -11) local_rank: 1 (pid: 5)\n", "ended by SIGSEGV"),
    ],
)
def test_the_rank_that_died_is_named_and_not_those_that_lost_it(log, reason):
    assert classify(1, log + PEER, short_of_memory=False) == ("crash", f"{reason}, on rank 1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        ("sh run.sh", 0, "agree over 4 steps"),
        ("deepspeed train.py zero3", 0, "agree over 4 steps"),
        ("python under_lightning.py", 0, "agree over 4 steps"),
        ("python train.py fsdp1 dies", 1, "ValueError: no such row, on rank 1"),
        ("torchrun train.py fsdp1 hangs", 3, "rank 1 is stuck at train.py"),
    ],
)
def test_verify_goes_through_each_launcher_and_leaves_no_process(tmp_path, command, status, said):
    if "deepspeed" in command and not importlib.util.find_spec("deepspeed"):
        pytest.skip("needs `pip install deepspeed`")
    project = shutil.copytree(HERE, tmp_path / "project", ignore=shutil.ignore_patterns("test_*", "__pycache__"))
    (project / "run.sh").write_text("accelerate launch --cpu under_accelerate.py\n")
    variables = ["ORCH_HANG_SECONDS=5", "DS_ACCELERATOR=cpu", f"STARTED_IN={tmp_path}"]
    verify = [sys.executable, "-m", "orchestrator", "verify", "--json", "--axis", "world_size=1,2", "--"]
    with Host("alone", tmp_path / "hosts") as host:  # a launcher listens on every interface
        done = host.run("env", "-C", project, *variables, *verify, *command.split(), status=status)
        left = [each.info for each in psutil.process_iter(["cmdline", "environ"]) if _is_a_rank(each.info, tmp_path)]
    assert said in json.loads(done.stdout)["summary"] and not left


def _is_a_rank(process, folder):
    variables = process["environ"] or {}
    return variables.get("STARTED_IN") == str(folder) and "RANK" in variables
