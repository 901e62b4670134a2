"""A cell that starts as a fork of a process that has imported its libraries."""

import os
import sys
from dataclasses import replace

import psutil
import pytest

from orchestrator.execution.hardware import this_node
from orchestrator.execution.workdir.snapshots import take_snapshot
from orchestrator.execution.worker import warm_start
from orchestrator.execution.worker.supervision import run_cell
from orchestrator.records.cells import Cell, CellSettings, SnapshotRequest
from orchestrator.records.environments import Environment
from orchestrator.records.tasks import CellTask, Placement

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux starts warm")
SCRIPT = """
import os, subprocess, sys
print("warm", "numpy" in sys.modules, __name__, sys.argv[1:], os.path.basename(os.getcwd()))
import numpy as np
import helper
np.savetxt(sys.argv[1], np.ones(2))
print("child", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
sys.exit(helper.STATUS)
"""


@pytest.fixture
def run(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text(SCRIPT)

    def run(status, **fields):
        (project / "helper.py").write_text(f"STATUS = {status}")
        snapshot = take_snapshot(SnapshotRequest(project, (), {}, 2**20, None, ()))
        task = CellTask(
            id="a",
            cell=Cell({}),
            settings=CellSettings(),
            command=(sys.executable, "train.py", str(tmp_path / "outside.txt")),
            snapshot=snapshot,
            environment=Environment(kind="inherited", key=""),
            placement=Placement(),
        )
        *_, result = run_cell(replace(task, **fields), this_node(), snapshot.archive, dict(os.environ), "", b"key")
        return result

    yield run
    while warm_start._kept:
        warm_start._kept.pop().close()


def test_it_runs_as_a_new_process_would_and_leaves_nothing_behind(run, tmp_path):
    cold, *warm = run(0), run(3, preload=("numpy", "numpy.lib.npyio")), run(0, preload=("numpy", "numpy.lib.npyio"))
    assert [each.exit_code for each in (cold, *warm)] == [0, 3, 0] and len(warm_start._kept) == 1
    for result in warm:
        first, child = result.log_tail.splitlines()
        assert first == cold.log_tail.splitlines()[0].replace("False", "True")
        assert not psutil.pid_exists(int(child.split()[1]))
    assert not (tmp_path / "outside.txt").exists()  # NumPy keeps the `open` that it finds when it is imported
