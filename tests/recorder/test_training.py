"""The recorder round real training."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest

from orchestrator.records.events import ProbeWarning
from tests.execution.hosts import Host
from tests.recorder.machines import manifest, members, record, recorder, trace, variables

BUSY = """
import random, traceback
import cloudpickle, numpy, torch
from torch import nn

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 64
    def __getitem__(self, row):
        return torch.randn(4) + random.random() + numpy.random.rand(), torch.tensor(row % 3)

def scale(x):
    return [2 * item for item in x]

def shipped(x):
    return x + 1

torch.manual_seed(3), random.seed(3), numpy.random.seed(3)
print("hooked", b"_orch" in cloudpickle.dumps(shipped) or b"_orch" in cloudpickle.dumps(lambda x: x + 1))
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
optimizer = torch.optim.Adam(model.parameters())
loader = torch.utils.data.DataLoader(Rows(), 8, shuffle=True, num_workers=1, persistent_workers=True)
for epoch in range(12):
    for x, y in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(scale([x])[0]), y) + model[0].bias.prod()
        loss.backward()
        optimizer.step()
        print("loss", loss.item().hex())
model[2].register_forward_hook(lambda *_: print("wrapped", "followed" in str(traceback.extract_stack())))
model(x)
print("hooked", "_orch_lines_" in scale.__code__.co_names, torch.rand(1).item(), random.random())
"""
PLAIN = """
import itertools, os, sys, torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    from torch.distributed.fsdp import fully_shard
    model = torch.nn.Sequential(fully_shard(torch.nn.Linear(4, 4)), fully_shard(model))
    fully_shard(model)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(int(sys.argv[1])):
    optimizer.zero_grad()
    model(torch.randn(8, 4) + int(os.environ.get("RANK", 0))).square().mean().backward()
    optimizer.step()
"""


def test_with_no_flags_it_runs_once_and_changes_nothing(tmp_path):
    (tmp_path / "t.py").write_text(BUSY)
    bare = subprocess.run([sys.executable, "t.py"], cwd=tmp_path, env=variables(), capture_output=True, text=True)
    done = record(tmp_path, "--", sys.executable, "t.py")
    assert done.stdout == bare.stdout
    assert "1 run of 96 steps on cpu" in done.stderr
    path = tmp_path / "recording.orch"
    losses = [float.fromhex(text) for text in re.findall(r"loss (\S+)", bare.stdout)]
    assert trace(path).curves["loss"].values.tolist() == losses
    assert not trace(path).all(ProbeWarning)
    found = members(path)
    lines = [content for name, content in found.items() if "/lines." in name]
    assert len(lines) == 2
    assert max(content.count(b'"kind":"fetch"') for content in lines) < 24, "the worker was followed for too long"
    assert not re.search(rb"cross_entropy\(|\"rows\"", b"".join(found.values()))
    assert manifest(path)["environments"][0]["packages"]["torch"] == trace(path).observed["torch"]


COMPILED = """
import torch

def double(x):
    for _ in range(2):
        x = x + x
    return x

torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
fast = torch.compile(lambda x: late(model(x)), backend="aot_eager", fullgraph=True)

def late(x):
    return double(x).square().mean()

optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(8):
    optimizer.zero_grad()
    loss = fast(torch.randn(8, 4))
    loss.backward()
    optimizer.step()
    print(loss.item(), torch._dynamo.utils.counters["stats"]["unique_graphs"])
"""


def test_a_compiled_script_keeps_its_one_graph_whether_or_not_it_is_watched(tmp_path):
    (tmp_path / "t.py").write_text(COMPILED)
    bare = subprocess.run([sys.executable, "t.py"], cwd=tmp_path, env=variables(), capture_output=True, text=True)
    assert bare.stdout.split()[-1] == "1"
    for flags in ([], ["--watch", "5-6", "--steps", "9"]):
        assert record(tmp_path, *flags, "--", sys.executable, "t.py").stdout == bare.stdout


def test_a_job_that_is_killed_outright_leaves_a_recording(tmp_path):
    (tmp_path / "t.py").write_text(PLAIN)
    command = [sys.executable, recorder(), "--", sys.executable, "t.py", str(10**9)]
    path, deadline = tmp_path / "recording.orch", time.monotonic() + 300
    with subprocess.Popen(
        command, cwd=tmp_path, env=variables({"TMPDIR": str(tmp_path)}), start_new_session=True
    ) as job:
        try:
            while not (path.exists() and trace(path).steps > 200) and time.monotonic() < deadline:
                time.sleep(0.2)
        finally:
            os.killpg(job.pid, signal.SIGKILL)
    assert trace(path).steps > 200
    assert trace(path).observed["device"] == "cpu"
    assert manifest(path)["runs"][0]["failure"] == "killed"


@pytest.mark.parametrize("inside", [False, True])
def test_every_rank_of_a_sharded_model_is_recorded_whichever_side_of_torchrun_it_stands_on(tmp_path, inside):
    (tmp_path / "t.py").write_text(PLAIN)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    recording = [recorder(), "--out", "x.orch", "--"]
    if inside:
        command = [*torchrun, *recording, sys.executable, "t.py", "5"]
    else:
        command = [sys.executable, *recording, *torchrun, "t.py", "5"]
    with Host("alone", tmp_path / "hosts") as host:  # torchrun listens on every interface
        host.run("env", "-C", tmp_path, *command, env=variables({"GLOO_SOCKET_IFNAME": "lo"}))
    assert [path.name for path in tmp_path.glob("*.orch")] == ["x.orch"]
    first, second = (trace(tmp_path / "x.orch", rank=rank).curves["loss"].values for rank in (0, 1))
    assert len(first) == len(second) == 5
    assert (first != second).all()
    assert not trace(tmp_path / "x.orch").all(ProbeWarning)
