"""`orch ui` with MLflow's real server."""

import signal
import socket
import subprocess
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from orchestrator.store.mlflow.client import create_database
from orchestrator.workflows.ui import free_port
from tests.execution.cells import eventually, is_alive
from tests.support import ORCH


def test_a_port_that_is_taken_gives_way_to_a_free_one():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert free_port(port) not in (0, port)
    assert free_port(port) == port


@pytest.mark.slow
def test_kill_9_leaves_no_server(orch_home):
    create_database(orch_home / "mlflow.db")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*ORCH, "ui", "--port", str(port)], stdout=subprocess.PIPE, text=True) as ui:
        try:
            assert f"127.0.0.1:{port}" in ui.stdout.readline()
            assert build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/health").status == 200
            family = psutil.Process(ui.pid).children(recursive=True)
        finally:
            ui.send_signal(signal.SIGKILL)
    assert family and eventually(lambda: not any(map(is_alive, family)))
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", port)) != 0
