"""Real cells on a real private Ray."""

import functools
import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from orchestrator.errors import InputError
from orchestrator.execution.ray.cluster import Cluster
from orchestrator.execution.worker.output import LOG_END, LOG_START
from orchestrator.workflows.sweep.replays import watching
from tests.execution.cells import Collector, eventually, is_alive, listening_addresses, plan, run, write_project
from tests.support import require
from tests.wheels import offline_variables, write_wheel


@pytest.fixture(scope="module")
def cluster():
    with closing(Cluster(jobs=2)) as cluster:
        yield cluster


def test_each_cell_has_a_private_copy_and_its_outputs_come_back(cluster, tmp_path):
    script = """
        import pathlib, sys
        state = pathlib.Path("last.pt")
        print("found", state.read_text())
        state.write_text("written by a cell")
        pathlib.Path("linked.txt").write_text("written by a cell")
        (pathlib.Path(sys.argv[1]) / "deep").mkdir()
        (pathlib.Path(sys.argv[1]) / "deep/model.bin").write_bytes(b"x" * 3_000_000)
        (pathlib.Path(sys.argv[1]) / "empty").touch()
    """
    project = tmp_path / "my prôject"
    path = write_project(project, script, command=f"python '{project}/train.py' {{out}}", seeds=3)
    (project / "last.pt").write_text("the user's")
    (tmp_path / "outside.txt").write_text("the user's")
    (project / "linked.txt").symlink_to(tmp_path / "outside.txt")
    for cell in run(cluster, path):
        assert cell.result.status == "done"
        assert cell.result.command == ("python", "./train.py", "out")
        assert cell.log == "found the user's\n"
        assert cell.files["out/deep/model.bin"] == b"x" * 3_000_000
        assert "out/empty" in cell.files
    assert (project / "last.pt").read_text() == (tmp_path / "outside.txt").read_text() == "the user's"


def test_a_cell_inherits_the_users_variables_but_not_the_outer_jobs_or_rays(cluster, tmp_path, monkeypatch):
    for name, value in {
        "MINE": "kept",
        "SLURM_PROCID": "3",
        "RANK": "3",
        "LOCAL_RANK": "3",
        "WANDB_MODE": "online",
    }.items():
        monkeypatch.setenv(name, value)
    script = "import json, os; print(json.dumps({**os.environ, 'niceness': os.nice(0)}))"
    axes = {"threads": [1, 3], "backend": ["cpu"]}
    for cell in run(cluster, write_project(tmp_path, script, axes=axes, env={"EXTRA": "a b"})):
        seen = json.loads(cell.log)
        assert (seen["MINE"], seen["EXTRA"], seen["WANDB_MODE"]) == ("kept", "a b", "offline")
        assert seen["OMP_NUM_THREADS"] == seen["MKL_NUM_THREADS"] == cell.task.cell.axes["threads"]
        assert (seen["HOME"], seen["niceness"]) == (os.environ["HOME"], os.nice(0))
        assert seen["CUDA_VISIBLE_DEVICES"] == ""
        assert not {"SLURM_PROCID", "RANK", "LOCAL_RANK", "RAY_AUTH_TOKEN"} & seen.keys()


def test_no_shell_sees_the_command_and_no_secret_reaches_the_log(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "sesame-1234")
    script = "import os, sys; print(sys.argv[1]); sys.exit('refused ' + os.environ['HUB_TOKEN'])"
    path = write_project(tmp_path, script, command="python train.py {word}", axes={"word": ["$(id); a  b *"]})
    (cell,) = run(cluster, path)
    assert cell.log == "$(id); a  b *\nrefused ***\n"
    assert "sesame" not in repr(cell.result)


def test_crashes_kills_timeouts_and_out_of_memory_are_outcomes(cluster, tmp_path):
    script = """
        import os, signal, sys, time
        fault = sys.argv[1]
        print("loss 0.5")
        if fault == "raise": raise ValueError("bad shape")
        if fault == "exit": sys.exit(7)
        if fault == "segfault": os.kill(os.getpid(), signal.SIGSEGV)
        if fault == "kill": os.kill(os.getpid(), signal.SIGKILL)
        if fault == "allocate": bytearray(2**60)
        if fault == "grow": held = b"x" * 300 * 2**20
        time.sleep(600)
    """
    expected = {
        "raise": ("crash", "ValueError: bad shape"),
        "exit": ("crash", "exit status 7: loss 0.5"),
        "segfault": ("crash", "ended by SIGSEGV"),
        "kill": ("killed", "ended by SIGKILL"),
        "allocate": ("out-of-memory", "MemoryError"),
        "grow": ("out-of-memory", "used more than its 200 MiB of memory"),
    }
    keys = {"axes": {"fault": list(expected)}, "resources": {"memory": "200MiB"}, "metrics": ["loss"]}
    sink = Collector()
    cells = run(cluster, write_project(tmp_path, script, command="python train.py {fault}", **keys), sink)
    assert {cell.task.cell.axes["fault"]: (cell.result.failure, cell.result.reason) for cell in cells} == expected
    assert all(cell.printed("loss") == [0.5] for cell in cells)
    assert len(sink.starts) == len(expected)


@pytest.mark.parametrize("ending", ["time.sleep(600)", "pass"])
def test_no_grandchild_outlives_its_cell(cluster, tmp_path, ending):
    script = f"""
        import signal, subprocess, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.run("sleep 600 & echo $!", shell=True, start_new_session=True)
        {ending}
    """
    (cell,) = run(cluster, write_project(tmp_path, script, timeout=600 if ending == "pass" else 4))
    assert cell.result.failure == (None if ending == "pass" else "timeout")
    assert not psutil.pid_exists(int(cell.log))


def test_a_replay_ends_at_the_limit_that_its_failure_states_however_often_it_is_replayed(cluster, tmp_path):
    (task,) = plan(cluster, write_project(tmp_path, "import time; time.sleep(600)", timeout=0.2))
    sink = Collector()
    cluster.run([watching(watching(task, [(0, 9)]), [(0, 0)])], sink)
    result = sink.cells[task.id].result
    assert result.reason == "still running at its timeout of 1 s" and result.seconds >= 1


def test_a_program_that_is_missing_fails_its_cell(cluster, tmp_path):
    path = write_project(tmp_path, command="./run.sh")
    (tmp_path / "run.sh").write_text("#!/no/such/shell\n")
    (tmp_path / "run.sh").chmod(0o755)
    (cell,) = run(cluster, path)
    assert "orch can't start ./run.sh: No such file or directory" in cell.result.reason


@pytest.mark.parametrize("opened", ["'data/x.csv'", "os.path.abspath('data/x.csv')"])
def test_a_missed_file_gets_the_line_to_add_and_that_line_works(cluster, tmp_path, opened):
    script = f"import os; print(open({opened}).read())"
    (tmp_path / "data").mkdir()
    (tmp_path / "data/x.csv").write_text("1,2")
    (tmp_path / ".gitignore").write_text("data/\n")
    (cell,) = run(cluster, write_project(tmp_path, script))
    assert f"`inputs: {{data: {tmp_path}/data}}`" in cell.result.warnings[0]
    (cell,) = run(cluster, write_project(tmp_path, script, inputs={"data": f"{tmp_path}/data"}))
    assert (cell.log, cell.result.warnings) == ("1,2\n", ())


def test_what_a_cell_writes_to_an_input_comes_back_apart_unless_another_program_wrote_it(cluster, tmp_path):
    (tmp_path / "data").mkdir()
    script = "open('data/new', 'x').write('1')"
    for cell in run(cluster, write_project(tmp_path, script, inputs={"data": "data"}, seeds=2)):
        assert (cell.files[f"written{tmp_path}/data/new"], cell.result.warnings) == (b"1", ())
    assert not list((tmp_path / "data").iterdir())
    (cell,) = run(cluster, write_project(tmp_path, "import os; os.system('touch data/new')", inputs={"data": "data"}))
    assert "Input 'data' changed" in cell.result.warnings[0]


def test_an_address_is_downloaded_once_and_checked(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_CACHE", str(tmp_path / "cache"))
    (tmp_path / "set one.zip").write_text("glyphs")
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    def project(checksum):
        address = f"http://127.0.0.1:{server.server_port}/set%20one.zip#sha256={checksum}"
        script = "import sys; print(sys.argv[1].rpartition('/')[2], open(sys.argv[1]).read())"
        return write_project(
            tmp_path / "p", script, command="python train.py {data}", inputs={"data": address}, seeds=2
        )

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        right = hashlib.sha256(b"glyphs").hexdigest()
        assert [cell.log for cell in run(cluster, project(right))] == ["set one.zip glyphs\n"] * 2
        assert len(asked) == 1
        with closing(Cluster()) as other, pytest.raises(InputError, match=f"has sha256 {right}"):
            run(other, project("0" * 64))
        server.shutdown()


def test_each_cell_gets_its_own_built_environment(cluster, tmp_path, monkeypatch):
    for version in ("1.0", "2.0"):
        write_wheel(tmp_path / "wheels", "demo", version, f"VALUE = {version}")
    for name, value in {**offline_variables(tmp_path / "wheels"), "ORCH_CACHE": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(name, value)
    keys = {"packages": ["demo"], "axes": {"pkg.demo": ["1.0", "2.0"]}, "env": {"PATH": "/usr/bin"}}
    cells = run(cluster, write_project(tmp_path / "p", "import demo; print(demo.VALUE)", **keys))
    assert [cell.log for cell in cells] == ["1.0\n", "2.0\n"]


def test_a_flood_of_output_keeps_its_start_its_end_and_its_metrics(cluster, tmp_path):
    script = """
        import sys
        print("loss 3")
        for block in range(300):
            sys.stdout.write(("x" * 999 + "\\n") * 1000)
            if block == 150: print("loss 2")
        sys.stdout.write("y" * 30_000_000)
        print("\\nloss 1")
    """
    (cell,) = run(cluster, write_project(tmp_path, script, metrics=["loss"]))
    assert cell.printed("loss") == [3, 2, 1]
    assert cell.log.startswith("loss 3\n") and cell.log.endswith("loss 1\n") and "[orch left out 3" in cell.log
    assert len(cell.log) < LOG_START + LOG_END + 5 * 2**20


def test_a_real_progress_bar_gives_each_value_once(cluster, tmp_path):
    script = """
        from tqdm import tqdm
        bar = tqdm(range(20), mininterval=0)
        for step in bar:
            bar.set_postfix(loss=20 - step)
            if step % 10 == 9: print("accuracy", step)
    """
    (cell,) = run(cluster, write_project(tmp_path, script, metrics=["loss", "accuracy"]))
    assert cell.printed("loss") == list(range(20, 0, -1))
    assert cell.printed("accuracy") == [9, 19]


def test_output_streams_back_and_jobs_caps_the_cells_at_once(cluster, tmp_path):
    script = """
        import os, sys, time
        print("waiting")
        while not os.path.exists(sys.argv[1]): time.sleep(0.05)
    """
    path = write_project(tmp_path / "p", script, command=f"python train.py {tmp_path}/go", seeds=3, timeout=120)
    at_once = []

    def release_once_two_run(_):
        at_once.append(sum(bool(cell.log) and not cell.result for cell in sink.cells.values()))
        if at_once[-1] == 2:
            (tmp_path / "go").touch()

    sink = Collector(release_once_two_run)
    cells = run(cluster, path, sink)
    assert [cell.result.status for cell in cells] == ["done"] * 3
    assert max(at_once) == 2
    assert sink.starts[-1][0] == cells[-1].task.id


OLD_TORCHES = [{"torch": [torch], "python": ["3.11"]} for torch in ("1.13.1", "2.0.1")]


@pytest.mark.parametrize("versions", [{}, *(pytest.param(old, marks=pytest.mark.slow) for old in OLD_TORCHES)])
def test_ranks_run_under_torchrun_and_metrics_come_from_the_first(cluster, tmp_path, versions):
    script = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        total = torch.tensor(dist.get_rank() + 1.0)
        dist.all_reduce(total)
        print(f"rank {dist.get_rank()} total {total!r} threads {torch.get_num_threads()}")
        torch.ones(1, requires_grad=True).sum().backward()
        dist.destroy_process_group()
    """
    path = write_project(
        tmp_path,
        script,
        axes={"world_size": [2], **versions},
        packages=["numpy"] * bool(versions),
        metrics=["rank", "total"],
    )
    (cell,) = run(cluster, path)
    assert cell.result.status == "done", cell.log
    assert (cell.printed("rank"), cell.printed("total")) == ([0], [3])
    assert "rank 1 total tensor(3.) threads 1" in cell.log
    assert {"trace.jsonl", "trace.rank1.jsonl"} <= cell.files.keys()


def test_ranks_that_drop_the_probe_are_told_to_open_their_own_store(cluster, tmp_path):
    script = "import os; print(os.environ['TORCHELASTIC_USE_AGENT_STORE'])"
    path = write_project(tmp_path, script, command="python -I train.py", axes={"world_size": [2]})
    (cell,) = run(cluster, path)
    assert cell.result.status == "done" and cell.log.count("False") == 2, cell.log


FIXED_PORT = """
    import os, socket, torch, torch.distributed as dist

    def work(rank):
        os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="12355")
        dist.init_process_group("gloo", rank=rank, world_size=2)
        total = torch.tensor(rank + 1.0)
        dist.all_reduce(total)
        print(f"total {total.item()}")

    if __name__ == "__main__":
        with socket.create_server(("127.0.0.1", 12355)):  # as another cell would
            torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
"""


def test_a_port_that_the_script_fixes_is_the_cells_own(cluster, tmp_path):
    # The script's own rendezvous listens on every interface, so it gets a network of its own.
    private = "unshare --map-root-user --net sh -c 'ip link set lo up && exec {}'"
    require(subprocess.run(private.format("true"), shell=True).returncode == 0, "network namespaces and ip")
    path = write_project(tmp_path, FIXED_PORT, command=private.format("python train.py"), metrics=["total"])
    (cell,) = run(cluster, path)
    assert cell.result.status == "done" and cell.log.count("total 3.0") == 2, cell.log


def test_a_port_that_is_taken_is_no_outcome(cluster, tmp_path):
    script = "import socket; taken = socket.create_server(('127.0.0.1', 0)); socket.create_server(taken.getsockname())"
    (cell,) = run(cluster, write_project(tmp_path, script))
    assert cell.result.failure == "environment" and "--jobs 1" in cell.result.reason


def test_a_torchrun_that_cannot_start_is_no_crash_of_the_script(cluster, tmp_path):
    path = write_project(tmp_path, axes={"world_size": [1]}, env={"PET_NNODES": "several"})
    (cell,) = run(cluster, path)
    assert cell.result.failure == "environment" and cell.result.reason.startswith("torchrun failed before")
    path = write_project(tmp_path, "raise KeyError('own')", axes={"world_size": [1]})
    assert run(cluster, path)[0].result.failure == "crash"


def test_each_revision_runs_its_own_code(cluster, tmp_path):
    def git(*words):
        subprocess.run(["git", "-C", tmp_path, "-c", "user.name=t", "-c", "user.email=t@localhost", *words], check=True)

    git("init", "-q")
    for text in ("old", "new"):
        path = write_project(tmp_path / "job", f"print('{text}')", axes={"revision": ["HEAD~1", "HEAD"]})
        git("add", ".")
        git("commit", "-qm", text)
    (tmp_path / "job/train.py").write_text("print('unsaved')")
    assert [cell.log for cell in run(cluster, path)] == ["old\n", "new\n"]
    assert (tmp_path / "job/train.py").read_text() == "print('unsaved')"


def test_a_cell_whose_ray_worker_is_killed_ends_and_runs_again(cluster, tmp_path):
    script = f"""
        import os, time
        print(os.getpid())
        if not os.path.exists("{tmp_path}/killed"): time.sleep(600)
    """
    first = []

    def kill_the_worker(cell):
        if cell.log and not first:
            first.append(psutil.Process(int(cell.log)))
            (tmp_path / "killed").touch()
            first[0].parents()[2].kill()

    sink = Collector(kill_the_worker)
    (cell,) = run(cluster, write_project(tmp_path / "p", script), sink)
    assert (cell.result.status, len(sink.starts)) == ("done", 2)
    assert eventually(lambda: not is_alive(first[0]))


def test_the_private_ray_listens_on_loopback_and_an_error_in_the_sink_ends_everything(cluster, tmp_path):
    seen = []

    def look_and_fail(cell):
        if cell.log:
            pid, folder = cell.log.split()
            top = next(parent for parent in psutil.Process(int(pid)).parents() if parent.ppid() == os.getpid())
            tree = top.children(recursive=True)
            seen.extend([tree, listening_addresses(tree), Path(folder)])
            raise ZeroDivisionError

    script = "import os, time; print(os.getpid(), os.getcwd()); time.sleep(600)"
    with pytest.raises(ZeroDivisionError):
        run(cluster, write_project(tmp_path, script), Collector(look_and_fail))
    tree, addresses, folder = seen
    assert addresses == {"127.0.0.1"}
    assert not any(map(is_alive, tree))
    assert not folder.exists()


def test_each_cell_gets_a_visible_simulated_gpu_of_its_family_and_never_passes_on_the_cpu(tmp_path, simulate_gpus):
    simulate_gpus("Tesla T4,7.5", "Tesla T4,7.5", "NVIDIA A100,8.0", "NVIDIA A100,8.0", visible="3,1")
    script = "import os; print(os.environ['CUDA_VISIBLE_DEVICES']); import torch; print('trained')"
    with closing(Cluster(jobs=2)) as cluster:
        cells = run(cluster, write_project(tmp_path / "job", script, axes={"accelerator": ["T4", "A100"]}, seeds=1))
    assert {(cell.result.node_labels["accelerator"], cell.log.split()[0]) for cell in cells} == {
        ("T4", "GPU-1a"),
        ("A100", "GPU-3a"),
    }
    assert all(cell.result.failure == "environment" and "trained\n" not in cell.log for cell in cells)


def test_the_driver_never_imports_ray():
    modules = "orchestrator.execution.ray.cluster, orchestrator.execution.ray.dispatch"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'ray' not in sys.modules"], check=True)
