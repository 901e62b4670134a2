"""Cells that start from the user's checkpoint."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestrator.execution.worker.interruption import own_checkpoint
from orchestrator.records.cells import JobStart
from orchestrator.records.tasks import Input
from orchestrator.workflows.sweep.long_jobs import start_of
from tests.probe.bench import warnings_of

GOES_ON = """
    import sys, torch
    model = torch.nn.Linear(2, 1)
    optimizer = getattr(torch.optim, sys.argv[1])(model.parameters(), lr=0.1)
    optimizer.load_state_dict(torch.load(sys.argv[2])["optimizer"])
    model(torch.ones(2)).sum().backward()
    optimizer.step()
"""
SAVES = """
    import sys, torch
    model = torch.nn.Linear(2, 1)
    optimizer = getattr(torch.optim, sys.argv[1])(model.parameters(), lr=0.1)
    for _ in range(7):
        model(torch.ones(2)).sum().backward()
        optimizer.step()
    counters = dict(zip(sys.argv[3::2], map(int, sys.argv[4::2])))
    torch.save({"optimizer": optimizer.state_dict(), **counters}, sys.argv[2])
"""


@pytest.mark.parametrize(
    ("optimizer", "counter", "given", "start"),
    [
        ("Adam", "", None, 7),
        ("Adam", "step 6", None, 7),
        ("SGD", "global_step 40000", None, 40000),
        ("Adam", "", 500, 500),
        ("SGD", "epoch 2", None, 0),
    ],
)
def test_the_jobs_step_is_read_from_what_the_script_loads(lab, tmp_path, optimizer, counter, given, start):
    path = str(tmp_path / "last.pt")
    lab.bare(lab.script(SAVES), optimizer, path, *counter.split())
    stored = lab.run(lab.script(GOES_ON), optimizer, path, start=JobStart(step=given))
    assert start_of([stored]) == start
    assert any("checkpoint.step" in warning for warning in warnings_of(stored)) == (start == 0)


@pytest.mark.parametrize("inside", ["runs/last.pt", None])
@pytest.mark.parametrize("linked", ["runs/last.pt", "runs"])
def test_a_cell_never_writes_to_the_users_checkpoint(lab, tmp_path, inside, linked):
    original, copy = tmp_path / "user/runs/last.pt", tmp_path / "cell"
    original.parent.mkdir(parents=True)
    original.write_text("the user's")
    (copy / linked).parent.mkdir(parents=True)
    (copy / linked).symlink_to(tmp_path / "user" / linked)
    given = Input(name="checkpoint", location=str(original), digest="", inside=inside)
    task = replace(lab.task("train.py", start=JobStart()), inputs=(given,))
    own = Path(own_checkpoint(task, SimpleNamespace(copy=copy), {"checkpoint": str(original)})["checkpoint"])
    assert own.read_text() == "the user's"
    own.write_text("the cell's")
    assert original.read_text() == "the user's"
