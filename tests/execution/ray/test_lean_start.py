"""A Ray that orch wasn't tried on is left as it is."""

import os
import sys
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from orchestrator.execution.ray.cluster import Cluster
from orchestrator.execution.ray.lean_start import leave_out_services
from tests.execution.cells import run, write_project


@pytest.mark.parametrize("version", ["3.0.0", "2.61.9"])
def test_a_ray_without_the_private_names_is_left_alone(monkeypatch, version):
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(__version__=version))
    for name in ("ray._private", "ray._private.node", "ray._private.services"):
        monkeypatch.setitem(sys.modules, name, None)
    before = dict(os.environ)
    leave_out_services()
    assert os.environ == before


@pytest.mark.slow
def test_cells_run_on_plain_ray(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "if 'orchestrator.execution.ray.bridge' in sys.orig_argv:\n"
        "    from orchestrator.execution.ray import lean_start\n"
        "    lean_start._TRIED = ()\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with closing(Cluster()) as cluster:
        (cell,) = run(cluster, write_project(tmp_path / "job", "print('ran')"))
        commands = [" ".join(process.cmdline()) for process in psutil.Process().children(recursive=True)]
    assert (cell.result.status, cell.log) == ("done", "ran\n")
    assert any("log_monitor.py" in command for command in commands)
