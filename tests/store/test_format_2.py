"""A sweep as format 2 stored it, which every later release must open. Never regenerate it."""

import shutil
from pathlib import Path

from orchestrator.analysis.differences.tensors.scanning import scan
from orchestrator.store import cells
from orchestrator.store.code import stored_code
from orchestrator.store.sweeps import Sweep
from orchestrator.workflows.sweep.identity import identify
from orchestrator.workflows.sweep.replays import tensor_trace_of
from tests.support import orch_json

HERE = Path(__file__).parent
(FOLDER,) = (HERE / "format-2").iterdir()


def test_its_verdict_line_and_codes_stand(orch_home):
    shutil.copytree(HERE / "format-2", orch_home / "sweeps")
    result = orch_json("analyze", "scale")
    assert (result["verdict"], result["culprits"], result["explanation"]["line"]) == ("diverged", ["scale"], 7)
    assert result["summary_code"] != "text"


def test_its_cells_keep_their_identity_and_their_code():
    tasks = [cell.task for cell in Sweep(FOLDER).cells()]
    assert len(tasks) == 6 and [identify(task).id for task in tasks] == [task.id for task in tasks]
    assert b"x = x / float(sys.argv[1])" in stored_code(FOLDER, tasks[0].snapshot)


def test_its_tensors_pair_up_with_those_of_format_1():
    old = cells.load(next((HERE / "format-1").glob("*/cells/c4297a9a67dc7343d2")))
    pairs = scan(tensor_trace_of(old), tensor_trace_of(Sweep(FOLDER).cells()[0])).pairs
    assert {"init", "data", "forward", "gradients", "update"} <= {pair.stage for pair in pairs if pair.other}
