import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import __version__
from orchestrator.records.cells import Cell
from orchestrator.workflows.sweep.planning import scouts_first
from tests.support import ROOT, orch, orch_json
from tests.toy import write_project

MANN = ROOT / "matrices/mann.yaml"


def test_plan_lists_every_cell_and_touches_nothing(orch_home):
    cells = orch_json("plan", MANN)["cells"]
    assert len(cells) == 120
    assert cells[0]["axes"] == {"torch": "1.13.1", "pkg.imageio": "2.19.3", "backend": "cpu", "precision": "fp32"}
    assert (cells[0]["seed"], cells[0]["repeat"], cells[0]["skipped"]) == (0, 0, None)
    assert all(
        cell["skipped"] for cell in cells if (cell["axes"]["backend"], cell["axes"]["precision"]) == ("cpu", "tf32")
    )
    assert "torch==2.0.1, imageio==2.31.1" in orch("plan", MANN).stdout
    assert list(orch_home.iterdir()) == []


def test_the_form_with_no_file(tmp_path):
    write_project(tmp_path)
    words = ["--axis", "mode=a,3.10", "--seeds", "2", "--", "python", "train.py", "{seed}", "{mode}", "--json"]
    cells = orch_json("plan", *words, cwd=tmp_path)["cells"]
    assert [(cell["axes"]["mode"], cell["seed"]) for cell in cells] == [("a", 0), ("a", 1), ("3.10", 0), ("3.10", 1)]


@pytest.mark.parametrize("words", [["--help"], ["plan", str(MANN)]])
def test_quick_commands_import_nothing_heavy(words):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "orchestrator", *words], capture_output=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert done.returncode == 0 and "typer" in imported
    assert not imported & {"ray", "mlflow", "torch", "pandas", "scipy"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set", "seedz=3"], "Did you mean 'seeds'"),
        (["--set", "inputs.data=nowhere"], "nowhere"),
        (["--only", "stuck"], "write AXIS=VALUE"),
        (["python", "train.py"], "put `--` before"),
    ],
)
def test_bad_input_is_status_2_and_one_message_before_anything_is_stored(tmp_path, orch_home, words, message):
    done = orch("run", write_project(tmp_path), *words, status=2)
    assert message in done.stderr and len(done.stderr.splitlines()) == 1
    assert list(orch_home.iterdir()) == []


def test_version_and_completion():
    assert orch("--version").stdout == f"orch {__version__}\n"
    asking = {"_ORCH_COMPLETE": "complete_bash", "COMP_WORDS": "orch ni", "COMP_CWORD": "1"}
    assert orch(env=asking).stdout.split() == ["nightly"]


@given(st.sets(st.tuples(st.sampled_from("abc"), st.sampled_from("xy"), st.integers(0, 3)), min_size=1))
def test_the_first_cells_cover_every_axis_value(combinations):
    tasks = [SimpleNamespace(cell=Cell({"p": p, "q": q}, seed)) for p, q, seed in sorted(combinations)]
    ordered, count = scouts_first(tasks)

    def values(some):
        return {pair for task in some for pair in task.cell.axes.items()}

    assert sorted(map(id, ordered)) == sorted(map(id, tasks))
    assert values(ordered[:count]) == values(tasks) and count <= 5
