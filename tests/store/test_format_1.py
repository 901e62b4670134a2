"""A sweep as format 1 stored it, which every later release must open. Never regenerate it."""

import shutil
from pathlib import Path

import pytest

from orchestrator.store.sweeps import Store
from orchestrator.store.traces import read_trace
from orchestrator.workflows.sweep.identity import identify
from orchestrator.workflows.sweep.session import Session
from tests.support import orch, orch_json


@pytest.fixture(autouse=True)
def stored(orch_home):
    shutil.copytree(Path(__file__).with_name("format-1"), orch_home / "sweeps")


def test_every_cell_and_curve_is_there():
    assert orch_json("status", "scale")["counts"] == {"done": 6, "skipped": 6}
    for cell in (cell for cell in Store().find("scale").cells() if cell.result.status == "done"):
        curves = read_trace(cell.folder).curves
        assert [len(curves[name].values) for name in ("loss", "grad_norm", "last_loss")] == [20, 20, 1]
        assert curves["last_loss"].values[0] == curves["loss"].values[-1]
    assert orch("logs", "scale=255,precision=fp32").stdout.startswith("last_loss")


@pytest.mark.parametrize("words", [[], ["--metric", "last_loss"]], ids=["as stored", "judged again"])
def test_its_verdict_stands(words):
    result = orch_json("analyze", "scale", *words)
    assert (result["verdict"], result["culprits"]) == ("diverged", ["scale"])
    assert (result["first_difference"]["step"], result["first_difference"]["stage"]) == (0, "data")


def test_its_cells_can_be_compared_and_reported_without_their_code():
    assert "step 0, in the data" in orch("compare", "scale=1,precision=fp32", "scale=255,precision=fp32").stdout
    assert orch("report", "scale", "--format", "markdown").stdout.startswith("**diverged**")


def test_a_replay_that_needs_the_missing_code_says_so():
    done = orch("compare", "scale=1,precision=fp32,seed=1", "scale=255,precision=fp32,seed=1")
    assert "/project isn't there any more" in done.stdout


def test_a_stored_task_keeps_its_identity():
    tasks = [cell.task for cell in Store().find("scale").cells() if cell.task]
    assert len(tasks) == 6 and [identify(task).id for task in tasks] == [task.id for task in tasks]


def test_its_cells_are_never_passed_off_as_new(monkeypatch, capsys):
    with Session() as session:
        asked = []
        monkeypatch.setattr(session, "_run", lambda _, tasks, **__: asked.extend(tasks) or {})
        old = session.store.find("scale")
        new = session.store.open(old.matrix, key="new", kind="run", fresh=False)
        session.execute(new, [cell.task for cell in old.cells() if cell.task], track=False)
    assert len(asked) == 6 and "didn't record what they read" in capsys.readouterr().err
