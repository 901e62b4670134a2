"""Cells in real containers of Docker and of Podman, on a base image that is built locally."""

import json
import os
import signal
import subprocess
import tempfile
import uuid
from contextlib import closing
from importlib.metadata import version

import psutil
import pytest

from orchestrator.execution.containers.engines import Engine
from orchestrator.execution.ray.cluster import Cluster
from orchestrator.execution.worker.container_launch import gpu_options
from orchestrator.files import cache_folder
from orchestrator.matrix.loading import load_matrix
from orchestrator.store.sweeps import Store
from tests.execution.cells import eventually, is_alive, placements, run, write_project
from tests.execution.containers.base_image import BASE
from tests.execution.containers.docker import client_variables, docker, docker_engine
from tests.execution.containers.podman import podman, podman_variables
from tests.execution.hosts import PATIENCE, Host
from tests.support import ORCH, orch_json
from tests.wheels import offline_variables, write_wheel

READY_MADE = {"command": "python3 train.py", "axes": {"image": [BASE]}}
TRAINING = """
    import sys, torch
    data = torch.utils.data.TensorDataset(torch.randn(640, 16), torch.randn(640, 1))
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Dropout(), torch.nn.Linear(32, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=float(sys.argv[1]))
    for inputs, targets in torch.utils.data.DataLoader(data, batch_size=16, shuffle=True, num_workers=1):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    print(torch.__file__)
"""


@pytest.fixture(scope="module")
def docker_host(tmp_path_factory):
    with Host("engine", tmp_path_factory.mktemp("docker")) as host, docker_engine(host) as variables:
        yield host, variables


class RealEngine:
    def __init__(self, name, call, variables):
        self.name, self._call, self._variables = name, call, variables

    def __call__(self, *words):
        return self._call(self._variables, *words)

    def containers(self):
        return self("ps", "--all", "--quiet", "--filter=label=orch").split()


@pytest.fixture(scope="module", params=["docker", "podman"])
def engine(request):
    is_docker = request.param == "docker"
    variables = request.getfixturevalue("docker_host")[1] if is_docker else podman_variables()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield RealEngine(request.param, docker if is_docker else podman, variables)


@pytest.fixture(scope="module")
def cluster(engine):
    with closing(Cluster()) as cluster:
        yield cluster


def curves(cell):
    records = cell.records("trace.jsonl")
    blocks = [record["values"] for record in records if record["type"] == "steps"]
    bits = [record["bits"] for record in records if record["type"] == "end"]
    return {name: [value for block in blocks for value in block[name]] for name in ("loss", "grad_norm")}, bits


@pytest.mark.parametrize("engine", [pytest.param("docker", marks=pytest.mark.slow), "podman"], indirect=True)
def test_a_torch_matrix_gives_the_same_bits_in_containers_as_in_processes(cluster, tmp_path):
    keys = {"command": "python train.py {rate}", "axes": {"python": ["3.11"], "rate": [0.01, 0.1]}, "image": BASE}
    keys["packages"] = [f"torch=={version('torch').partition('+')[0]}"]
    contained, bare = (
        run(cluster, write_project(tmp_path, TRAINING, runtime=runtime, **keys)) for runtime in ("container", "process")
    )
    for one, other in zip(contained, bare, strict=True):
        assert (one.result.status, one.result.runtime, other.result.runtime) == ("done", "container", "process"), (
            one.log
        )
        assert "/opt/orch/" in one.log and "/opt/orch/" not in other.log
        assert one.task.environment.packages == other.task.environment.packages
        assert curves(one) == curves(other)
        assert len(curves(one)[0]["loss"]) == 40
    assert curves(contained[0]) != curves(contained[1])


@pytest.mark.slow
def test_ranks_meet_in_a_container_and_all_reach_the_log(cluster, tmp_path):
    script = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(total := torch.ones(1))
        print("rank", dist.get_rank(), "loss", total.item())
    """
    keys = {"axes": {"python": ["3.11"], "world_size": [2]}, "image": BASE, "metrics": ["loss"]}
    keys["packages"] = [f"torch=={version('torch').partition('+')[0]}"]
    (cell,) = run(cluster, write_project(tmp_path, script, runtime="container", **keys))
    assert "rank 0 loss 2.0" in cell.log and "rank 1 loss 2.0" in cell.log
    assert cell.printed("loss") == [2.0]


def test_images_are_cached_by_content_and_hold_no_secret(cluster, engine, tmp_path, monkeypatch):
    name = f"demo{uuid.uuid4().hex[:8]}"
    for release in ("1.0", "2.0"):
        write_wheel(tmp_path / "wheels", name, release, f"VALUE = {release}")
    for variable, value in {**offline_variables(tmp_path / "wheels"), "HUB_TOKEN": "sesame-1234"}.items():
        monkeypatch.setenv(variable, value)
    keys = {"runtime": "auto", "image": BASE, "packages": [name], "axes": {f"pkg.{name}": ["1.0", "2.0"]}}
    path = write_project(tmp_path / "job", f"import {name}; print({name}.VALUE)", **keys)
    before = set(engine("images", "--quiet").split())
    cells = run(cluster, path)
    built = set(engine("images", "--quiet").split()) - before
    try:
        assert [(cell.result.runtime, cell.log) for cell in cells] == [("container", "1.0\n"), ("container", "2.0\n")]
        assert len(built) == 2 and "sesame" not in engine("image", "inspect", *built)
        run(cluster, write_project(tmp_path / "other job", "pass", **keys))
        assert set(engine("images", "--quiet").split()) == before | built
    finally:
        engine("rmi", *built)


def test_a_ready_made_image_runs_as_it_is_with_read_only_inputs(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("MINE", "two\nlines")
    script = """
        import json, os, shutil, sys
        try: open("my, data/new", "w"); writable = True
        except OSError: writable = False
        open(sys.argv[1] + "/result", "w").write(open("my, data/x").read())
        open("/var/tmp/best.pt", "w").write("kept")
        facts = [sys.executable, os.getuid(), writable, os.environ["MINE"], os.path.exists(sys.argv[2])]
        print(json.dumps([*facts, shutil.disk_usage("/dev/shm").total > 2**28]))
    """
    keys = READY_MADE | {"command": f"python3 train.py {{out}} {tmp_path}/matrix.yaml", "inputs": {"data": "my, data"}}
    (tmp_path / "my, data").mkdir()
    (tmp_path / "my, data/x").write_text("read")
    (cell,) = run(cluster, write_project(tmp_path, script, **keys))
    assert json.loads(cell.log) == ["/usr/bin/python3", os.getuid(), False, "two\nlines", False, True]
    assert (cell.files["out/result"], cell.files["written/var/tmp/best.pt"]) == (b"read", b"kept")
    assert cell.records("trace.jsonl")[0]["type"] == "header"


def test_with_no_packages_named_the_base_images_own_python_runs(cluster, tmp_path):
    (cell,) = run(
        cluster, write_project(tmp_path, "import sys; print(sys.executable)", runtime="container", image=BASE)
    )
    assert cell.log == "/usr/bin/python3\n"


def test_a_crash_out_of_memory_and_a_timeout_are_outcomes_that_leave_no_container(cluster, engine, tmp_path):
    script = """
        import os, sys, time
        if sys.argv[1] == "abort": os.abort()
        if sys.argv[1] == "grow": held = b"x" * 400 * 2**20
        time.sleep(600)
    """
    keys = {"command": "python3 train.py {fault}", "resources": {"memory": "100MiB"}}
    cells = run(cluster, write_project(tmp_path, script, axes={"image": [BASE], "fault": ["abort", "grow"]}, **keys))
    cells += run(cluster, write_project(tmp_path, script, axes={"image": [BASE], "fault": ["hang"]}, timeout=3, **keys))
    assert [cell.result.failure for cell in cells] == ["crash", "out-of-memory", "timeout"]
    assert not engine.containers()


def test_a_search_finds_the_release_in_containers(engine, tmp_path):
    for number in range(4):
        write_wheel(tmp_path / "wheels", "scaler", f"1.{number}", f"BIAS = {number >= 2}")
    script = "import random, scaler; print('loss', scaler.BIAS + random.gauss(1, 0.01), scaler.__file__)"
    keys = {"packages": ["scaler"], "axes": {"python": ["3.11"]}, "metrics": ["loss"], "seeds": 3}
    path = write_project(tmp_path / "job", script, runtime="container", image=BASE, **keys)
    ends = ["--good", "pkg.scaler=1.0", "--bad", "pkg.scaler=1.3"]
    result = orch_json("bisect", path, *ends, env=offline_variables(tmp_path / "wheels"))
    assert [(found["last_good"], found["first_bad"]) for found in result["culprits"]] == [("1.1", "1.2")]
    logs = [log.read_text() for log in Store().find().folder.glob("cells/*/log.txt")]
    assert logs and all("/opt/orch/" in log for log in logs)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_cancelled_or_killed_driver_leaves_no_container(engine, tmp_path, number, status):
    mark = uuid.uuid4().hex
    path = write_project(
        tmp_path, "import time; time.sleep(600)", **READY_MADE | {"command": f"python3 train.py {mark}"}
    )

    def scripts():
        listed = psutil.process_iter(["cmdline"])
        return [process for process in listed if process.info["cmdline"] == ["python3", "train.py", mark]]

    with subprocess.Popen([*ORCH, "run", path]) as driver:
        try:
            (inside,) = eventually(scripts, PATIENCE)
            assert len(engine.containers()) == 1
        finally:
            driver.send_signal(number)
    assert driver.returncode == status
    assert eventually(lambda: not is_alive(inside) and not engine.containers(), PATIENCE)


def decide(path, **options):
    matrix = load_matrix(path)
    return placements(matrix, Cluster().nodes(matrix.placement_request, **options))[0][2]


def test_auto_falls_back_with_the_reason_and_keeps_its_choice_until_asked_afresh(engine, tmp_path):
    path = write_project(tmp_path, runtime="auto", packages=["torch"])
    first = decide(path)
    assert first.runtime == "process" and f"`{engine.name} pull python:3.11-slim`" in first.note
    engine("tag", BASE, "localhost/python:3.11-slim")
    try:
        assert decide(path) == first
        assert decide(path, refresh=True).runtime == "container"
    finally:
        engine("rmi", "localhost/python:3.11-slim")
    absent = "localhost/absent:1"
    assert f"{engine.name} doesn't have it" in decide(write_project(tmp_path, runtime="auto", image=absent)).note
    assert f"{engine.name} doesn't have it" in decide(write_project(tmp_path, axes={"image": [absent]})).skipped


def use(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def test_an_older_docker_client_whose_engine_is_down_is_no_engine(tmp_path, monkeypatch):
    use(monkeypatch, client_variables(tempfile.gettempdir() + f"/absent-{uuid.uuid4().hex[:8]}"))
    assert subprocess.run(["docker", "info", "--format={{.ServerErrors}}"], capture_output=True).returncode == 0
    path = write_project(tmp_path, runtime="container", packages=["torch"])
    assert "no container engine answers (docker: Cannot connect" in decide(path).skipped


@pytest.fixture
def unshared(docker_host, tmp_path, monkeypatch):
    """A folder in which the engine sees other files than orch does, as one in a virtual machine would."""
    host, variables = docker_host
    use(monkeypatch, variables)
    (folder := tmp_path / "unshared").mkdir()
    host.run("mount", "-t", "tmpfs", "none", folder)
    return folder


def test_an_engine_that_cannot_mount_the_temporary_folder_runs_cells_from_the_cache(unshared, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(unshared))
    monkeypatch.setattr(tempfile, "tempdir", None)
    path = write_project(tmp_path / "job", "import os; print(os.getcwd())", **READY_MADE)
    (unshared / "data").touch()
    with closing(Cluster()) as cluster:
        (cell,) = run(cluster, path)
        (unfed,) = run(cluster, write_project(tmp_path / "job", inputs={"data": str(unshared / "data")}, **READY_MADE))
    assert cell.result.status == "done" and cell.log.startswith(f"{cache_folder()}/cells/")
    assert unfed.result.failure == "environment" and "Share that path with the engine" in unfed.result.reason


def test_an_engine_that_cannot_mount_the_cache_either_is_not_used_and_the_fix_is_named(unshared, tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_CACHE", str(unshared))
    skipped = decide(write_project(tmp_path / "job", **READY_MADE)).skipped
    assert f"can't mount {unshared}" in skipped and "set ORCH_CACHE" in skipped


@pytest.fixture
def simulated_docker(tmp_path, monkeypatch):
    """Stands in for Docker's client, and lists the commands that it was given."""
    client, calls = tmp_path / "bin/docker", tmp_path / "calls"
    client.parent.mkdir()
    monkeypatch.setenv("PATH", f"{client.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("ORCH_ENGINE", "docker")
    monkeypatch.setenv("DOCKER_CONTEXT", str(tmp_path))

    def simulate(cases):
        client.write_text(f'#!/bin/sh\necho "$1" >> {calls}\ncase "$1" in {cases} esac\n')
        client.chmod(0o755)
        return lambda: calls.read_text().split()

    return simulate


def test_a_client_with_no_engine_behind_it_means_processes_and_is_asked_once(simulated_docker, tmp_path):
    calls = simulated_docker("*) echo 'Cannot connect to the Docker daemon' >&2; exit 1;;")
    path = write_project(tmp_path / "job", runtime="auto", packages=["torch"])
    assert "no container engine answers (docker: Cannot connect" in decide(path).note
    assert decide(path).runtime == "process"
    assert calls() == ["info"]


def test_only_a_named_image_is_pulled_and_never_for_a_plan(simulated_docker, tmp_path):
    calls = simulated_docker("image|pull) echo 'manifest unknown' >&2; exit 1;;")
    decide(write_project(tmp_path / "job", runtime="auto", packages=["torch"]))
    path = write_project(tmp_path / "job", runtime="auto", image="mine:1")
    decide(path, pull=False)
    assert "pull" not in calls()
    assert "mine:1 can't be used: manifest unknown" in decide(path).note
    assert calls().count("pull") == 1


def test_a_container_is_given_only_its_own_simulated_gpus(simulate_gpus):
    simulate_gpus(*["Tesla T4,7.5"] * 3)
    assert gpu_options(Engine("docker"), "2,0") == ['--gpus="device=GPU-2a,GPU-0a"']
    assert gpu_options(Engine("podman"), "1") == ["--device=nvidia.com/gpu=GPU-1a"]
    assert gpu_options(Engine("docker"), "") == ["--env=NVIDIA_VISIBLE_DEVICES=void"]
