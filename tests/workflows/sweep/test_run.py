"""One finished sweep, with awkward names and a secret, seen from every side."""

import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import orchestrator
from orchestrator.execution import hardware
from orchestrator.store.sweeps import Store
from orchestrator.store.traces import read_trace
from orchestrator.workflows.sweep.session import Session
from orchestrator.workflows.sweep.views import load_view
from tests.support import orch, orch_json
from tests.toy import conclusions, mlflow_contents, mlflow_runs, write_project

SECRET = "hf_never_to_be_stored"
NAME = "it's a [bold]tóy/1"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    home = folder / "störe 100%25"
    matrix = write_project(folder / "my project", extra=f"env: {{HUB_TOKEN: {SECRET}, STEPS: 2500}}\n", name=NAME)
    done = orch("run", matrix, "--json", env={"ORCH_HOME": str(home)})
    return SimpleNamespace(matrix=matrix, home=home, done=done, result=json.loads(done.stdout))


@pytest.fixture
def copy(first, orch_home, monkeypatch):
    """The finished store, in this test's own home, and a file in which cells note that they started."""
    shutil.copytree(first.home, orch_home, dirs_exist_ok=True)
    starts = orch_home.parent / f"{orch_home.name}-starts"
    starts.touch()
    monkeypatch.setenv("STARTS", str(starts))
    return starts


@pytest.mark.quick
def test_the_result_names_the_culprit_and_progress_goes_to_stderr(first):
    result = first.result
    assert (result["format"], result["verdict"], result["culprits"]) == (1, "diverged", ["mode"])
    assert result["cells"] == {"done": 6, "failed": 0, "skipped": 0, "reused": 0}
    assert Path(result["report"]).is_file()
    assert "[6/6]" in first.done.stderr and "left" in first.done.stderr and "\x1b" not in first.done.stderr


def test_mlflow_has_a_parent_with_the_report_and_a_child_for_each_cell(first):
    client, parent, children = mlflow_runs(first.result)
    assert first.result["experiment"] == NAME
    assert [artifact.path for artifact in client.list_artifacts(parent.info.run_id)] == ["report.html"]
    assert {run.info.status for run in [parent, *children]} == {"FINISHED"}
    assert sorted((run.data.params["mode"], run.data.params["seed"]) for run in children) == [
        (mode, seed) for mode in ("healthy", "stuck") for seed in "012"
    ]


def test_a_long_curve_is_thinned_in_mlflow_with_its_spike_and_whole_in_the_store(first):
    for _, _, curve in mlflow_contents(first.result)[1]:
        steps = [step for step, _ in curve]
        assert steps[:1000] == list(range(1000)) and len(steps) == len(set(steps)) < 1500
        assert dict(curve)[1777] > 50 and steps[-1] == 2499
    assert {len(read_trace(cell.folder).curves["loss"].steps) for cell in Store(first.home).find().cells()} == {2500}


def test_the_secret_is_nowhere(first):
    assert SECRET not in first.done.stdout + first.done.stderr
    assert [path for path in first.home.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []
    assert "signing in with ***" in (Store(first.home).find().cells()[0].folder / "log.txt").read_text()


def test_a_second_run_loads_neither_ray_nor_mlflow_and_changes_nothing(first, monkeypatch):
    monkeypatch.setenv("ORCH_HOME", str(first.home))
    before = mlflow_contents(first.result)
    command = [sys.executable, "-X", "importtime", "-m", "orchestrator", "run", first.matrix, "--json", "--check"]
    again = subprocess.run(command, capture_output=True, text=True)
    assert again.returncode == 1
    assert json.loads(again.stdout) == first.result | {"cells": first.result["cells"] | {"reused": 6}}
    assert not {line.rpartition("|")[2].strip() for line in again.stderr.splitlines()} & {"ray", "mlflow", "torch"}
    assert mlflow_contents(first.result) == before


def test_a_new_seed_and_value_run_only_what_is_new(first, copy):
    findings = orchestrator.run(first.matrix, settings=["seeds=4", "axes.mode=healthy,stuck,other"])
    assert sorted(copy.read_text().splitlines()) == ["0 other", "1 other", "2 other", "3 healthy", "3 other", "3 stuck"]
    result = findings.to_dict()
    assert (result["sweep"], result["cells"]["reused"]) == (first.result["sweep"], 6)
    assert len(mlflow_runs(result)[2]) == 12


def test_fewer_seeds_make_a_sweep_of_their_own_from_stored_cells(first, copy):
    result = orch_json("run", first.matrix, "--seeds", "2")
    assert result["sweep"] != first.result["sweep"] and result["cells"]["reused"] == 4
    assert copy.read_text() == ""
    assert conclusions(orch_json("analyze", first.result["sweep"])) == conclusions(first.result)
    assert orch_json("clean", "--keep", "1", "--dry-run")["removed"] == [first.result["sweep"]]
    assert len(Store().sweeps()) == 2
    orch("clean", "--keep", "1")
    assert [sweep.id for sweep in Store().sweeps()] == [result["sweep"]]
    assert conclusions(orch_json("analyze", result["sweep"])) == conclusions(result)


def test_stored_findings_are_drawn_again_once_better_changes(first, copy, request):
    original = first.matrix.read_text()
    request.addfinalizer(lambda: first.matrix.write_text(original))
    first.matrix.write_text(f"{original}better: {{{first.result['metric']}: higher}}\n")
    result = orch_json("run", first.matrix)
    assert (result["sweep"], result["cells"]["reused"]) == (first.result["sweep"], 6)
    assert [found["ranking"][0]["odd_level"] for found in (first.result, result)] == ["stuck", "healthy"]


def test_fresh_starts_over(first, copy):
    result = orch_json("run", first.matrix, "--fresh")
    assert len(copy.read_text().splitlines()) == 6 and result["sweep"] != first.result["sweep"]
    assert conclusions(result) == conclusions(first.result)
    assert orch_json("run", first.matrix)["sweep"] == result["sweep"]


def test_the_reports_command_reproduces_one_cell(first, copy):
    [cell] = [cell for cell in load_view(Store().find()).cells if cell.label == "mode=stuck seed=1"]
    orch(*shlex.split(cell.reproduce)[1:])
    assert copy.read_text() == "1 stuck\n"


def test_a_half_written_trace_is_an_error_to_read_and_is_replaced_by_a_run(first, copy):
    trace = Store().find_cell("mode=stuck,seed=2")[1].folder / "printed.jsonl"
    trace.write_bytes(trace.read_bytes()[:100])
    refusal = orch("analyze", first.result["sweep"], status=3).stderr
    assert "printed.jsonl was cut short" in refusal and "Traceback" not in refusal
    result = orch_json("run", first.matrix)
    assert copy.read_text() == "2 stuck\n"
    assert conclusions(result) == conclusions(first.result)
    assert mlflow_contents(result) == mlflow_contents(first.result)


def test_status_and_logs(first, copy):
    [listed] = orch_json("status")["sweeps"]
    assert (listed["state"], listed["verdict"], listed["counts"]) == ("finished", "diverged", {"done": 6})
    cell = orch_json("status", NAME)["cells"][0]
    assert cell["id"] in orch("status", listed["sweep"]).stdout
    assert orch("logs", cell["id"][:8]).stdout.count("\nstep ") == 2500
    assert orch("logs", "mode=stuck,seed=1", "-n", "1").stdout.startswith("step 2499 loss 0.7")
    assert orch("logs").stdout.count("==> ") == 6
    assert "fits 2 cells" in orch("logs", "seed=1", status=2).stderr


def test_a_sweep_of_a_newer_format_is_refused(first, copy):
    manifest = Store().find().folder / "sweep.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 3}))
    assert "Upgrade orch" in orch("report", first.result["sweep"], status=2).stderr


def test_a_cell_runs_again_from_its_stored_code_after_an_edit(first, copy, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", SECRET)
    script = first.matrix.with_name("train.py")
    original = script.read_text()
    script.write_text("raise SystemExit('edited')")
    try:
        with Session() as session:
            sweep = session.store.find()
            (again,) = session.execute(sweep, [replace(sweep.cells()[0].task, steps=9)], track=False)
    finally:
        script.write_text(original)
    assert (again.result.status, again.reused, copy.read_text()) == ("done", False, "0 healthy\n")


def test_another_machine_of_the_same_name_runs_its_own_cells_in_its_own_sweep(first, copy, monkeypatch):
    machine = Store().find().cells()[0].result.machine
    assert machine.id == hardware.machine_id() and machine.cpu and machine.memory
    monkeypatch.setattr(hardware, "machine_id", lambda: "another")
    findings = orchestrator.run(first.matrix)
    assert findings.sweep != first.result["sweep"] and len(copy.read_text().splitlines()) == 6
    assert {cell.result.machine for cell in Store().find(first.result["sweep"]).cells()} == {machine}
