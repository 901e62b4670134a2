"""A script as people write them, with a fixed seed and a checkpoint to resume from, through the whole of orch."""

import os
import subprocess
import sys

from orchestrator.store.sweeps import Store
from orchestrator.store.traces import read_trace
from tests.support import orch_json

SCRIPT = """
import os, torch

torch.manual_seed(42)
x = torch.randn(512, 8)
y = (x[:, 0] * x[:, 1] > 0).long()
model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
if os.path.exists("last.pt"):
    model.load_state_dict(torch.load("last.pt"))
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
for step in range(120):
    loss = torch.nn.functional.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item().hex())
torch.save(model.state_dict(), "last.pt")
"""


def test_runs_are_independent_unchanged_by_watching_and_leave_the_folder_alone(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    words = ["--axis", "precision=fp32,bf16", "--seeds", "3", "--", "python", "train.py"]
    result = orch_json("run", *words, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]
    assert result["verdict"] != "diverged" and result["cells"]["done"] == 6

    cells = Store().find().cells()
    losses = {cell.cell.label: read_trace(cell.folder).curves["loss"].values.tolist() for cell in cells}
    assert len({losses[f"precision=fp32 seed={seed}"][0] for seed in range(3)}) == 3
    assert all(curve[0] > 0.6 and curve[-1] < 0.1 for curve in losses.values())  # none resumed, and all learned
    assert losses["precision=bf16 seed=0"] != losses["precision=fp32 seed=0"]

    variables = os.environ | {"OMP_NUM_THREADS": str(cells[0].task.placement.threads), "CUDA_VISIBLE_DEVICES": ""}
    bare = subprocess.check_output([sys.executable, "train.py"], cwd=tmp_path, env=variables, text=True)
    assert losses["precision=fp32 seed=0"] == [float.fromhex(line) for line in bare.split()]
