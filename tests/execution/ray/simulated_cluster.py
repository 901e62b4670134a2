"""A real Ray cluster on loopback, as someone else might have started it: its Python can't import orch.

Each node has its own object store, cache and temporary folder. The accelerator labels and GPUs are simulated.
"""

import json
import os
import socket
import sys
import sysconfig
import tempfile
import threading
import venv
from contextlib import contextmanager
from pathlib import Path

_QUICK_TO_NOTICE_A_DEATH = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}


class SimulatedCluster:
    def __init__(self, connection, folder, token):
        self._stream, self.folder, self.token = connection.makefile("rw"), folder, token
        self.raylets = {}
        self.address = self._stream.readline().strip()

    def add(self, name, accelerator, gpus=0):
        print(json.dumps([name, accelerator, gpus]), file=self._stream, flush=True)
        self.raylets[name] = int(self._stream.readline())


@contextmanager
def simulated_cluster(folder):
    """Starts with one node, the head, which is called apple-1."""
    from orchestrator.execution.guarded import Guarded
    from orchestrator.execution.ray import lean_start
    from orchestrator.execution.ray.settings import private_variables

    venv.create(folder / "venv", symlinks=True)
    # A path entry brings the libraries, but not the .pth file by which an editable orch is found.
    (next(folder.glob("venv/lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    (folder / "lean_start.py").write_text(Path(lean_start.__file__).read_text())
    variables = private_variables(folder) | {"PYTHONPATH": str(folder), "PATH": f"{folder}/venv/bin:/usr/bin:/bin"}
    del variables["RAY_health_check_failure_threshold"]
    ours, theirs = socket.socketpair()
    scratch = Path(tempfile.mkdtemp(dir="/tmp"))
    command = [str(folder / "venv/bin/python"), __file__, str(theirs.fileno()), str(scratch)]
    with ours:
        with theirs:
            ray = Guarded(
                command, variables=variables, folder=folder, scratch=scratch, output=2, passed=[theirs.fileno()]
            )
        try:
            yield SimulatedCluster(ours, folder, variables["RAY_AUTH_TOKEN"])
        finally:
            ray.close()


def _become(name):
    Path(name, "tmp").mkdir(parents=True)
    os.environ.update(
        SIMULATED_NODE=name, ORCH_CACHE=os.path.abspath(f"{name}/cache"), TMPDIR=os.path.abspath(f"{name}/tmp")
    )


def _serve(stream, scratch):
    import ray
    from lean_start import leave_out_services
    from ray.cluster_utils import Cluster

    leave_out_services()
    small = {"num_cpus": 1, "object_store_memory": 100 * 2**20}
    _become("apple-1")
    head = ray.init(
        address="local",
        include_dashboard=False,
        labels={"accelerator": "apple"},
        _node_name="apple-1",
        _temp_dir=scratch,
        _system_config=_QUICK_TO_NOTICE_A_DEATH,
        **small,
    )
    cluster = Cluster()
    cluster.head_node = ray._private.worker._global_node
    print(head.address_info["gcs_address"], file=stream, flush=True)
    for line in stream:
        name, accelerator, gpus = json.loads(line)
        _become(name)
        labels = {"accelerator": accelerator}
        node = cluster.add_node(wait=False, node_name=name, labels=labels, num_gpus=gpus, temp_dir=scratch, **small)
        raylet = node.all_processes["raylet"][0].process
        threading.Thread(target=raylet.wait, daemon=True).start()  # or a killed one would leave its tasks hanging
        print(raylet.pid, file=stream, flush=True)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])).makefile("rw"), sys.argv[2])
