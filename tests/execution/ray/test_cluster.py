"""A real cluster of three nodes. Their labels and GPUs are simulated, and the work runs on the CPU."""

import os
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import closing

import psutil
import pytest

from orchestrator.errors import InputError, OrchError
from orchestrator.execution.ray import dispatch
from orchestrator.execution.ray.cluster import Cluster
from orchestrator.matrix.loading import load_matrix
from orchestrator.records.cells import CellSettings
from tests.execution.cells import (
    Collector,
    eventually,
    is_alive,
    listening_addresses,
    placements,
    plan,
    run,
    write_project,
)
from tests.execution.disturbed import Disturbed
from tests.execution.ray.simulated_cluster import simulated_cluster
from tests.support import ORCH, orch, orch_json
from tests.wheels import write_wheel

MIXED = {"accelerator": ["A100", "V100", "apple"], "backend": ["cpu"]}


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    with simulated_cluster(tmp_path_factory.mktemp("cluster")) as simulated, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", simulated.token)
        simulated.add("a100-1", "A100", gpus=1)
        simulated.add("v100-1", "V100", gpus=1)
        yield simulated


@pytest.fixture(scope="module")
def cluster(simulated):
    with closing(Cluster(simulated.address)) as cluster:
        yield cluster


def test_each_cell_runs_on_a_matching_node_with_no_shared_disk_and_no_orch_there(
    simulated, cluster, tmp_path, monkeypatch
):
    monkeypatch.setenv("OF_THE_DRIVER", "1")
    script = """
        import os, demo
        print(os.environ["SIMULATED_NODE"], os.getcwd(), demo.__file__, open("notes.txt").read())
        assert not {"OF_THE_DRIVER", "RAY_AUTH_TOKEN"} & os.environ.keys()
    """
    write_wheel(tmp_path / "wheels", "demo", "1.0")
    (tmp_path / "requirements.txt").write_text(f"--no-index\n--find-links {tmp_path}/wheels\ndemo==1.0\n")
    path = write_project(tmp_path / "job", script, axes=MIXED, seeds=2, base="../requirements.txt")
    (tmp_path / "job/notes.txt").write_text("sent")
    tasks, sink = plan(cluster, path), Collector()
    shutil.rmtree(tmp_path / "job")
    cluster.run(tasks, sink)
    assert len(sink.cells) == 6
    for cell in sink.cells.values():
        assert cell.result.status == "done", cell.log
        node, folder, package, notes = cell.log.split()
        assert node == cell.result.node == f"{cell.task.cell.axes['accelerator'].lower()}-1"
        assert folder.startswith(f"{simulated.folder}/{node}/tmp/")
        assert package.startswith(f"{simulated.folder}/{node}/cache/")
        assert (simulated.folder / node / "cache/code").is_dir()
        assert notes == "sent"


@pytest.mark.skipif(shutil.which("nvidia-smi"), reason="needs a machine with no GPU")
def test_a_cuda_cell_on_a_node_with_no_working_gpu_fails_as_such(cluster, tmp_path):
    (cell,) = run(cluster, write_project(tmp_path, "print('ran')", axes={"accelerator": ["A100"], "backend": ["cuda"]}))
    assert (cell.result.status, cell.result.failure) == ("failed", "environment")
    assert cell.result.reason.startswith("node a100-1 has no working CUDA GPU")
    assert "ran" not in cell.log


def test_placement_says_where_a_cell_runs_or_why_it_cannot(cluster, tmp_path):
    axes = {"accelerator": ["A100", "V100", "H100"], "precision": ["bf16"]}
    placed = placements(load_matrix(write_project(tmp_path, axes=axes)), cluster.nodes())
    assert [placement.skipped or placement.nodes[0].name for _, _, placement in placed] == [
        "a100-1",
        "bf16 needs compute capability 8.0, and the V100 has 7.0",
        "no node has the accelerator H100 (there is A100, V100, apple)",
    ]


def test_orch_nodes_lists_the_cluster(simulated):
    nodes = orch_json("nodes", "--address", simulated.address)["nodes"]
    listed = {(node["name"], node["labels"]["accelerator"], node["gpus"]) for node in nodes}
    assert listed >= {("a100-1", "A100", 1), ("apple-1", "apple", 0), ("v100-1", "V100", 1)}


@pytest.mark.parametrize("fault", ["missing", "different"])
def test_an_input_that_is_wrong_on_a_node_is_an_error_that_names_the_node(cluster, tmp_path, fault):
    (data := tmp_path / "data.bin").write_text("here")
    axes = {"accelerator": ["V100"], "backend": ["cpu"]}
    tasks, sink = plan(cluster, write_project(tmp_path / "job", inputs={"data": str(data)}, axes=axes)), Collector()
    data.unlink() if fault == "missing" else data.write_text("else")
    with pytest.raises(InputError, match=f"Input 'data' is {fault} on node v100-1"):
        cluster.run(tasks, sink)
    assert not sink.starts


def test_waiting_ends_at_its_time_or_when_the_node_comes(simulated, cluster):
    def has_t4(nodes):
        return any(node.labels["accelerator"] == "T4" for node in nodes)

    wanted = [CellSettings(accelerator="T4", backend="cuda")]
    assert not has_t4(cluster.wait_for(has_t4, 1, wanted=wanted))
    threading.Timer(1, simulated.add, ["t4-1", "T4"]).start()
    assert has_t4(cluster.wait_for(has_t4, 120, wanted=wanted))


def test_a_cell_with_no_node_left_ends_the_run_and_never_hangs(simulated, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "_REPLACEMENT_SECONDS", 1)
    simulated.add("l4-1", "L4")
    cluster.wait_for(lambda nodes: any(node.name == "l4-1" for node in nodes), 120)
    path = write_project(tmp_path, "import time; print('up'); time.sleep(600)", axes={"accelerator": ["L4"]})
    doomed = [simulated.raylets["l4-1"]]
    sink = Collector(lambda cell: cell.log and doomed and os.kill(doomed.pop(), signal.SIGKILL))
    with pytest.raises(OrchError, match=r"No node is left .* l4-1"):
        run(cluster, path, sink)
    assert [cell.result for cell in sink.cells.values()] == [None]


def test_a_killed_driver_leaves_no_cell_and_a_lost_nodes_cells_run_again_elsewhere(simulated, tmp_path):
    simulated.add("a100-2", "A100", gpus=1)
    axes = {"accelerator": ["A100"], "backend": ["cpu"]}
    sweep = Disturbed(tmp_path, axes, words=["--address", simulated.address])
    undisturbed = sweep.finish(sweep.start("undisturbed"))

    driver, held, _, _ = sweep.start_and_hold("disturbed", seed=0)
    driver.kill()
    driver.communicate()
    assert eventually(lambda: not any(map(is_alive, held)))

    driver, held, node, _ = sweep.start_and_hold("disturbed", seed=0)
    os.kill(simulated.raylets[node], signal.SIGKILL)
    assert sweep.finish(driver)[:2] == undisturbed[:2]
    assert undisturbed[0]["done"] == 8
    assert not any(map(is_alive, held))


def test_a_wrong_address_or_token_is_refused_with_the_fix(simulated, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(OrchError, match="No Ray cluster answers"):
            Cluster(f"127.0.0.1:{closed.getsockname()[1]}").nodes()
    with pytest.raises(InputError, match="HOST:PORT"):
        Cluster(f"ray://{simulated.address}").nodes()
    monkeypatch.setenv("RAY_AUTH_TOKEN", "another-token")
    with closing(Cluster(simulated.address)) as cluster, pytest.raises(OrchError, match="auth_token"):
        cluster.nodes()


def test_node_start_runs_a_labelled_head_with_a_token_until_it_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ORCH_ENGINE", "none")
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    address = f"127.0.0.1:{port}"
    assert "auth_token is missing" in orch("node", "start", "--address", address, status=2).stderr
    options = ["--head", "--host=127.0.0.1", f"--port={port}", "--name=first", "--cpus=1", "--label=accelerator=V100"]
    head = subprocess.Popen([*ORCH, "node", "start", *options], stderr=subprocess.PIPE, text=True)
    try:
        assert any("This node is up" in line for line in head.stderr)
        with closing(Cluster(address)) as cluster:
            script = "import os; print(os.environ['HOME'])"
            (cell,) = run(cluster, write_project(tmp_path / "job", script, axes={"accelerator": ["V100"]}))
        everything = psutil.Process(head.pid).children(recursive=True)
        assert listening_addresses(everything) == {"127.0.0.1"}
    finally:
        head.terminate()
        head.communicate()
    assert (cell.result.node, cell.log) == ("first", f"{tmp_path}\n")
    assert (tmp_path / ".ray/auth_token").stat().st_mode & 0o777 == 0o600
    assert not any(map(is_alive, everything))
