"""Faults on the driver's side, each caused for real. After a resume, all equals an undisturbed run."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import psutil
import pytest

from orchestrator.store.mlflow.client import connect
from orchestrator.store.sweeps import Store
from tests.support import ORCH, orch, orch_json, require
from tests.toy import conclusions, free_port, listens, mlflow_contents, mlflow_runs, wait_until, write_project


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    matrix = write_project(folder / "project")
    result = orch_json("run", matrix, env={"ORCH_HOME": str(folder / "home")})
    return SimpleNamespace(matrix=matrix, conclusions=conclusions(result), mlflow=mlflow_contents(result))


@contextmanager
def background(*command, **options):
    with psutil.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            for member in [*process.children(recursive=True), process] if process.poll() is None else ():
                with suppress(psutil.NoSuchProcess):
                    member.kill()


def running_points(uri):
    client = connect(uri)
    experiment = client.get_experiment_by_name("toy")
    runs = client.search_runs([experiment.experiment_id], "attributes.status = 'RUNNING'") if experiment else []
    return any(run.data.metrics for run in runs)


def test_a_server_on_postgresql_that_goes_down_is_caught_up_later(undisturbed, postgres, tmp_path, monkeypatch):
    port, hold = free_port(), tmp_path / "hold"
    uri = f"http://someone:tracking-password@127.0.0.1:{port}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    variables = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PATH": os.path.dirname(sys.executable)}
    server = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", "1"]
    server += ["--backend-store-uri", postgres, "--artifacts-destination", tmp_path / "artifacts"]

    @contextmanager
    def serving():
        with background(*server, env=variables, cwd=tmp_path, stderr=subprocess.DEVNULL):
            wait_until(lambda: listens(port))
            yield

    hold.touch()
    with background(*ORCH, "run", undisturbed.matrix, "--json", env=os.environ | {"HOLD": str(hold)}) as driver:
        with serving():
            wait_until(lambda: running_points(uri))  # curves arrive while cells run
        hold.unlink()
        output = driver.communicate()[0]
    assert driver.returncode == 0 and "tracking-password" not in output
    assert json.loads(output)["verdict"] == "diverged" and "is behind" in json.loads(output)["warnings"][-1]
    with serving():
        resumed = orch_json("run", undisturbed.matrix)
        assert resumed["cells"]["reused"] == 6 and conclusions(resumed) == undisturbed.conclusions
        assert mlflow_contents(resumed, uri) == undisturbed.mlflow
        client, parent, _ = mlflow_runs(resumed, uri)
        assert [artifact.path for artifact in client.list_artifacts(parent.info.run_id)] == ["report.html"]
    assert not any(b"tracking-password" in path.read_bytes() for path in Store().folder.rglob("*") if path.is_file())


def test_two_drivers_on_one_store_run_each_cell_once(undisturbed, tmp_path, monkeypatch):
    monkeypatch.setenv("STARTS", str(tmp_path / "starts"))
    command = [*ORCH, "run", undisturbed.matrix, "--json"]
    with background(*command) as one, background(*command) as other:
        results = [json.loads(driver.communicate()[0]) for driver in (one, other)]
    assert len((tmp_path / "starts").read_text().splitlines()) == 6
    assert sorted(result["cells"]["reused"] for result in results) == [0, 6]
    for result in results:
        assert conclusions(result) == undisturbed.conclusions and mlflow_contents(result) == undisturbed.mlflow


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk]
    require(shutil.which("mount") and subprocess.run(mount, capture_output=True).returncode == 0, "to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_is_a_clear_error_and_spoils_nothing(undisturbed, small_disk, tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_HOME", str(small_disk / "home"))
    hold, starts = tmp_path / "hold", tmp_path / "starts"
    orch("run", undisturbed.matrix, "--seeds", "1")
    hold.touch()
    variables = os.environ | {"HOLD": str(hold), "STARTS": str(starts)}
    with background(*ORCH, "run", undisturbed.matrix, env=variables, stderr=subprocess.PIPE) as driver:
        wait_until(starts.exists)
        with pytest.raises(OSError, match="No space"), (small_disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        hold.unlink()
        errors = driver.communicate()[1]
    assert driver.returncode == 3 and "No space left on device" in errors and "Traceback" not in errors
    (small_disk / "filler").unlink()
    resumed = orch_json("run", undisturbed.matrix)
    assert resumed["cells"]["reused"] >= 2
    assert conclusions(resumed) == undisturbed.conclusions and mlflow_contents(resumed) == undisturbed.mlflow


def test_a_crash_is_an_outcome_and_runs_again_only_when_asked(tmp_path, monkeypatch):
    matrix = write_project(tmp_path / "project", modes="healthy, crash", seeds=5)
    shown = orch("run", matrix).stdout
    assert shown.startswith("diverged") and "ValueError: the loader is empty" in shown and "log.txt" in shown
    monkeypatch.setenv("MENDED", "1")
    assert orch_json("run", matrix)["cells"] == {"done": 5, "failed": 5, "skipped": 0, "reused": 10}
    retried = orch_json("run", matrix, "--retry-failed")
    assert retried["cells"] == {"done": 10, "failed": 0, "skipped": 0, "reused": 5}
    assert retried["verdict"] == "identical"
    assert [run.info.status for run in mlflow_runs(retried)[2]] == ["FINISHED"] * 10


def test_orch_stops_when_the_first_cells_all_fail_alike(tmp_path):
    matrix = write_project(tmp_path / "project", modes="crash", seeds=40)
    done = orch("run", matrix, "--json", status=3)
    assert "Stopped early" in done.stderr and "the loader is empty" in done.stderr
    result = json.loads(done.stdout)
    assert result["verdict"] == "inconclusive" and 2 <= result["cells"]["failed"] < 10
    assert "RUNNING" not in {run.info.status for run in mlflow_runs(result)[2]}
