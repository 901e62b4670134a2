"""`--slurm` on a real Slurm. The work runs on the CPU."""

import json
import shlex
import sys
from contextlib import suppress
from signal import SIGKILL, SIGSTOP

import psutil
import pytest

from tests.execution.cells import eventually, write_project
from tests.execution.gated import Gated, whole_cells
from tests.execution.hosts import PATIENCE
from tests.execution.slurm.real_slurm import real_slurm
from tests.recorder.machines import manifest, recorder, trace


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with real_slurm(tmp_path_factory.mktemp("slurm")) as started:
        yield started


@pytest.fixture
def slurm(started):
    yield started
    for driver in started.login.running("-m orchestrator "):  # of a test that failed
        with suppress(psutil.Error):
            driver.kill()
    started("scancel", "--user=root")
    assert eventually(lambda: not started.jobs(), PATIENCE)


def assert_nothing_is_left(slurm):
    assert eventually(lambda: not slurm.jobs(), PATIENCE)
    assert eventually(lambda: not slurm.login.running("/ray/") + slurm.compute.running("/ray/"), PATIENCE)


def assert_the_token_is_hidden(slurm, *folders):
    (raylet,) = slurm.compute.running("raylet/raylet")
    token = raylet.environ()["RAY_AUTH_TOKEN"]
    assert len(token) == 64 and not slurm.login.running(token) + slurm.compute.running(token)
    holders = []
    for folder in (slurm.login.folder, slurm.compute.folder, *folders):
        for path in folder.rglob("*"):
            with suppress(OSError):
                holders += [path] if path.is_file() and token.encode() in path.read_bytes() else []
    # Slurm's controller keeps a job's environment, for its own user alone.
    assert {(path.name, path.stat().st_mode & 0o077) for path in holders} == {("environment", 0)}


def test_a_sweep_waits_for_its_accelerators_and_outlasts_a_pre_emption_and_a_time_limit(slurm, tmp_path, orch_home):
    axes = {"accelerator": ["A100", "V100"], "backend": ["cpu"]}
    settings = {"options": "--comment=mine", "accelerators": {"A100": "--constraint=a100"}, "jobs": 2}
    sweep = Gated(tmp_path, axes=axes, seeds=2, slurm=settings)
    sweep.shut(slurm.compute)
    in_the_way = slurm.occupy("compute")
    driver = slurm.login.start_orch("run", sweep.matrix, "--slurm", "--json")
    driver.until_said("for A100 is pending: Resources (no node that suits it is free)")
    assert "--comment=mine --gres=gpu:tesla_v100:1" in driver.said
    slurm("scancel", in_the_way)

    driver.until(lambda: sweep.held() == 1)
    assert len(slurm.jobs()) == 2
    assert_the_token_is_hidden(slurm, orch_home, tmp_path)
    urgent = slurm.occupy("compute", "--partition=urgent")
    driver.until_said("for A100 was pre-empted")
    slurm("scancel", urgent)

    driver.until(lambda: sweep.held() == 2)
    (job,) = slurm.jobs("--nodelist=compute", "--states=running")
    slurm("scontrol", "update", f"JobId={job}", "EndTime=now+1")
    driver.until_said(f"Slurm job {job} for A100 reached its time limit")
    sweep.open(slurm.compute)

    cells = whole_cells(driver.finish(), 4)
    for cell in cells:
        host = {"A100": "compute", "V100": "login"}[cell.cell.axes["accelerator"]]
        first_line = (cell.folder / "log.txt").read_text().partition("\n")[0]
        assert cell.result.node == host and first_line.startswith(f"on {host} ") and first_line.endswith("with []")
    assert_nothing_is_left(slurm)
    assert not list(orch_home.glob("slurm/*"))


@pytest.mark.slow
def test_a_cell_that_is_longer_than_the_time_limit_stops_the_sweep_with_the_fix(slurm, tmp_path):
    sweep = Gated(tmp_path, slurm={"options": "--nodelist=compute"})
    sweep.shut(slurm.compute)
    driver = slurm.login.start_orch("run", sweep.matrix, "--slurm")
    for attempt in range(3):
        driver.until(lambda: sweep.held() > attempt)  # noqa: B023
        slurm("scontrol", "update", f"JobId={slurm.jobs('--states=running')[0]}", "EndTime=now+1")
    driver.finish(status=3)
    assert "Give a longer --time" in driver.said
    assert_nothing_is_left(slurm)


def test_with_no_settings_a_search_runs_in_the_default_partition(slurm, tmp_path):
    script = """
        import os, random, sys
        print("loss", (os.environ["MODE"] == "broken") + random.Random(sys.argv[1]).gauss(1, 0.01))
    """
    path = write_project(tmp_path, script, command="python3 train.py {seed}", metrics=["loss"], seeds=3)
    ends = ["--good", "env.MODE=sound", "--bad", "env.MODE=broken"]
    driver = slurm.login.start_orch("bisect", path, *ends, "--slurm", "--jobs=1", "--json")
    assert driver.until(slurm.jobs) == slurm.jobs("--partition=usual")
    assert [found["name"] for found in json.loads(driver.finish())["culprits"]] == ["env.MODE"]
    assert driver.said.count("Submitted") == 1
    assert_nothing_is_left(slurm)


def test_a_night_uses_a_job_that_starts_late(slurm, tmp_path):
    sweep = Gated(tmp_path, seeds=3, slurm={"jobs": 2})
    for host in (slurm.login, slurm.compute):
        sweep.shut(host)
    in_the_way = slurm.occupy("compute")
    driver = slurm.login.start_orch("nightly", sweep.matrix, "--slurm")
    driver.until(lambda: sweep.held() == 1)
    slurm("scancel", in_the_way)
    driver.until(lambda: sweep.held() == 2)
    for host in (slurm.login, slurm.compute):
        sweep.open(host)
    assert "baseline" in driver.finish()
    assert_nothing_is_left(slurm)


def test_cells_whose_job_does_not_start_in_time_are_skipped(slurm, tmp_path):
    path = write_project(tmp_path, slurm={"options": "--hold"})
    driver = slurm.login.start_orch("run", path, "--slurm", "--wait=1", "--json")
    assert json.loads(driver.finish(status=3))["cells"]["skipped"] == 1
    assert "No job for cpu joined within --wait" in driver.said
    assert_nothing_is_left(slurm)


def test_a_job_goes_to_the_partition_with_its_card_and_gets_that_cards_share_of_a_node(slurm, tmp_path):
    driver = slurm.login.start_orch("run", write_project(tmp_path, axes={"accelerator": ["H100"]}), "--slurm")
    driver.until(slurm.jobs)
    assert slurm("squeue", "--noheader", "--format=%P %c %m %b") == "large 4 45000M gres:gpu:h100_pcie:1"
    driver.command.kill()
    assert_nothing_is_left(slurm)


def test_orch_in_a_job_sees_the_jobs_memory(slurm, tmp_path):
    code = "from orchestrator.execution.hardware import this_node; print(this_node().memory)"
    command = shlex.join([sys.executable, "-c", code])
    slurm("sbatch", "--wait", "--mem=1M", f"--output={tmp_path}/job.txt", f"--wrap={command}")
    assert (tmp_path / "job.txt").read_text() == f"{2**20}\n"


def test_a_refusal_of_sbatch_is_passed_on(slurm, tmp_path):
    path = write_project(tmp_path, axes={"accelerator": ["V100", "A100"]})
    driver = slurm.login.start_orch("run", path, "--slurm", "--set", "slurm.accelerators.A100=--partition=absent")
    driver.finish(status=2)
    assert "invalid partition specified: absent" in driver.said and "slurm.accelerators.A100" in driver.said
    assert "Traceback" not in driver.said
    assert_nothing_is_left(slurm)


def test_jobs_that_cannot_reach_the_driver_are_not_submitted_for_ever(slurm, tmp_path):
    path = write_project(tmp_path, slurm={"options": "--nodelist=compute", "host": "127.0.0.1"})
    driver = slurm.login.start_orch("run", path, "--slurm")
    driver.finish(status=3)
    assert "ended before they joined" in driver.said and "No Ray cluster answers at 127.0.0.1" in driver.said


@pytest.mark.parametrize("with_its_helpers", [False, True])
def test_jobs_end_when_the_driver_dies(slurm, tmp_path, with_its_helpers):
    sweep = Gated(tmp_path, seeds=2, slurm={"options": "--nodelist=compute", "jobs": 2})
    sweep.shut(slurm.compute)
    driver = slurm.login.start_orch("run", sweep.matrix, "--slurm")
    driver.until(sweep.held)
    (running,), (pending,) = slurm.jobs("--states=running"), slurm.jobs("--states=pending")
    helpers = driver.command.children(recursive=True) if with_its_helpers else []
    # As when the machine goes down: none can tidy up after another.
    for process, number in [
        *((helper, SIGSTOP) for helper in helpers),
        *((one, SIGKILL) for one in [driver.command, *helpers]),
    ]:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    assert_nothing_is_left(slurm)
    assert not slurm.compute.running("train.py")
    states = slurm("squeue", "--noheader", "--states=all", f"--jobs={running},{pending}", "--format=%T").split()
    assert states == ["FAILED" if with_its_helpers else "CANCELLED"] * 2


def test_a_recorded_job_that_is_cancelled_leaves_its_recording(slurm, tmp_path):
    (tmp_path / "t.py").write_text("import time\nprint('accuracy 0.5', flush=True)\ntime.sleep(3000)")
    command = shlex.join([sys.executable, str(recorder()), "--metric", "accuracy", "--", sys.executable, "t.py"])
    job = slurm("sbatch", "--parsable", f"--chdir={tmp_path}", "--output=job.txt", f"--wrap={command}")
    output = tmp_path / "job.txt"
    assert eventually(lambda: output.exists() and "accuracy 0.5" in output.read_text(), PATIENCE)
    assert eventually(lambda: (path := tmp_path / "recording.orch").exists() and trace(path).curves, PATIENCE)
    slurm("scancel", job)
    assert eventually(lambda: not slurm.jobs(), PATIENCE)
    assert trace(tmp_path / "recording.orch").curves["accuracy"].values.tolist() == [0.5]
    assert manifest(tmp_path / "recording.orch")["runs"][0]["failure"] == "killed"
