"""Notebooks as scripts, and answers that name their cells."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from nbformat import v4

from orchestrator.errors import InputError
from orchestrator.execution.workdir.archives import archived_files, unpack
from orchestrator.execution.workdir.snapshots import take_snapshot
from orchestrator.matrix.loading import load_matrix
from orchestrator.notebooks import cell_and_line
from orchestrator.records.explanations import Change, Explanation, SourceLine
from orchestrator.records.notes import Note
from orchestrator.report.text import explanations
from orchestrator.report.text.notes import worded
from orchestrator.workflows.sweep.notebook_lines import NotebookLines
from tests.support import offered_commands, orch, orch_json

SCRIPT = "nb/train.ipynb.py"
TRAINING = [
    "%pip install torch\nimport torch\ntorch.manual_seed(0)",
    "model, x = torch.nn.Linear(4, 1), torch.randn(16, 4)\noptimizer = torch.optim.SGD(model.parameters(), lr=0.01)",
    "%%time\nfor step in range(4):\n    optimizer.zero_grad()\n    model(x).pow(2).sum().backward()\n"
    "    optimizer.step()",
]


def notebook(*sources, **more):
    cells = [v4.new_markdown_cell("# Title"), v4.new_code_cell(""), v4.new_raw_cell("raw text")]
    return json.dumps(v4.new_notebook(cells=cells + [v4.new_code_cell(source) for source in sources]) | more)


@pytest.fixture
def packed(tmp_path, monkeypatch):
    (tmp_path / "project/nb").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")

    def packed(text):
        (tmp_path / "project/nb/train.ipynb").write_text(text)
        return take_snapshot(load_matrix(None, command=["nb/train.ipynb"]).snapshot_request)

    return packed


@pytest.fixture
def printed(packed, tmp_path):
    def printed(*sources, flags=()):
        unpack(packed(notebook(*sources)).archive, tmp_path / "copy")
        done = subprocess.run([sys.executable, *flags, SCRIPT], cwd=tmp_path / "copy", capture_output=True, text=True)
        return (done.stdout + done.stderr).splitlines()

    return printed


def test_cells_run_in_order_in_their_folder_without_ipython(printed):
    lines = printed(
        "%%capture\n!pip install -q a \\\n  'b; python_version>3' 2>&1 | tail\n%matplotlib inline\n%conda install c",
        "pip install d",
        "%load_ext autoreload\nimport os\nif os:\n    !cd e && {sys.executable} -m pip install -e .\nos.listdir()",
        "from __future__ import annotations\ndef f(x: unknown): return 'é', x\n%time y = f(1)\ny  # shown",
        "%%time\nglobal y\ndisplay(_[1], object()); y;",
        "import multiprocessing as mp\nworker = mp.get_context('spawn').Process()\nworker.start()\nworker.join()",
        "!ls",
        flags=["-S"],
    )
    assert lines[:5] == ["['train.ipynb.py']", "('é', 1)", "1", "<object object>", "Traceback (most recent call last):"]
    assert "add ipython to `packages`" in lines[-1]


def test_other_magics_go_through_ipython(printed):
    cells = ["word = 'hi'\n!pip install a && echo {word}", "got = !echo $word\ngot", "%%sh\npip install b\necho shell"]
    assert printed(*cells, "%%writefile m.py\nn = 3", "import m\nm.n") == ["hi", "['hi']", "shell", "Writing m.py", "3"]


def test_outputs_and_prose_are_no_part_of_the_code(packed):
    saved = json.loads(text := notebook("1 + 1"))
    saved["cells"][0]["source"] = "Other words"
    saved["cells"][-1] |= {"execution_count": 7, "outputs": [{"output_type": "stream", "name": "stdout", "text": "2"}]}
    assert packed(text).digest == packed(json.dumps(saved)).digest != packed(notebook("1 + 2")).digest


def test_a_cell_keeps_its_lines(packed):
    script = archived_files(packed(notebook("a = 1", "\n%%time\n!ls \\\n -l\n\r\nb = 2")).archive)[SCRIPT].decode()
    assert cell_and_line(script, script.split("\n").index("b = 2") + 1) == (2, 6)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "nb/train.ipynb is an empty file"),
        ('{\n"cells": [\n<<<<<<< HEAD\n', "nb/train.ipynb, line 3: the notebook is damaged"),
        ("[]", "isn't in the format of a notebook"),
        (notebook(cells=[{"cell_type": "code"}]), "isn't in the format of a notebook"),
        (notebook(), "has no code to run"),
        (notebook("x <- 1", metadata={"kernelspec": {"language": "R"}}), "is a notebook in R"),
        (notebook("x = 1", "%time y = 2\nz = ("), "nb/train.ipynb, cell 2, line 2: "),
        (notebook("await f()"), "Use asyncio.run"),
    ],
    ids=range(8),
)
def test_a_bad_notebook_is_refused_with_the_place(packed, text, said):
    with pytest.raises(InputError, match=said):
        packed(text)


def test_a_notebook_that_another_program_runs_is_left_alone(packed):
    packed(notebook("1"))
    assert load_matrix(None, command=["env", "papermill", "nb/train.ipynb"]).notebooks == ()


def test_each_sides_lines_are_named_by_its_own_cells(packed):
    tasks = [SimpleNamespace(snapshot=packed(notebook(*cells))) for cells in (["a\nb\nf(1)"], ["a", "f(2)"])]
    session, sweep = SimpleNamespace(with_code=lambda _, task: task), SimpleNamespace(matrix=load_matrix_of_notebook())
    lines, theirs = NotebookLines(session, sweep, tasks), SourceLine(file=SCRIPT, line=5, code="f(1)")
    found = Explanation(
        file=SCRIPT,
        line=5,
        code="_notebook.shown = f(2)",
        step=0,
        stage="forward",
        cause="code-differs",
        other_line=theirs,
        changes=(Change(kind="code", file=SCRIPT, line=3),),
        notes=(
            Note("first-non-finite", at=theirs, made=""),
            Note("further-lines", lines=(f"{SCRIPT}:5",)),
            Note("line-in-float32", file=SCRIPT, line=5),
        ),
    )
    shown = worded(lines.in_cells(found))
    assert (shown.file, shown.cell, shown.line, shown.code) == ("nb/train.ipynb", 2, 1, "f(2)")
    assert (explanations.place(shown.other_line), shown.changes[0].cell) == ("nb/train.ipynb:cell 1:3", 1)
    for note, place in zip(shown.notes, ("cell 1:3", "cell 2:1", "cell 2:1"), strict=True):
        assert f"nb/train.ipynb:{place}" in note
    assert lines.in_cells(shown) == shown
    assert (lines.in_script(shown).file, lines.in_script(shown).line) == (SCRIPT, 5)


def load_matrix_of_notebook():
    return load_matrix(None, command=["python", "nb/train.ipynb"])


@pytest.fixture
def ported(tmp_path):
    reference = "\n".join(line for cell in TRAINING for line in cell.split("\n") if line[0] != "%")
    (tmp_path / "reference.py").write_text(reference.replace(".sum()", ".mean()") + "\n")
    (tmp_path / "port.ipynb").write_text(notebook(*TRAINING))
    return tmp_path


def test_a_notebook_is_compared_with_a_script(ported, orch_home):
    words = ["--no-explain", "--against", "python reference.py --api-key very-secret-1", "--", "port.ipynb"]
    before = (ported / "port.ipynb").read_bytes()
    result = orch_json("verify", *words, cwd=ported, status=1)
    assert (result["labels"][1], result["first_difference"]["step"]) == ("command=python port.ipynb", 0)
    again, sweep = offered_commands(result["report"])
    assert again[:2] == ["verify", "--against"] and sweep[:2] == ["run", "--axis"]
    assert not [path for path in orch_home.rglob("*") if path.is_file() and b"very-secret" in path.read_bytes()]
    assert (ported / "port.ipynb").read_bytes() == before


@pytest.mark.slow
def test_verify_run_and_explain_name_the_cell(ported):
    result = orch_json("verify", "--against", "python reference.py", "--", "port.ipynb", cwd=ported, status=1)
    _, sweep = offered_commands(result["report"])
    findings = orch_json(*sweep[:1], "--seeds", 3, *sweep[1:], cwd=ported)
    for answer in (result, findings, orch_json("explain", "--prove", cwd=ported)):
        found = answer["explanation"]
        assert (found["file"], found["cell"], found["line"], found["patch"]) == ("port.ipynb", 3, 4, None)
        assert ".ipynb.py" not in json.dumps(answer)


@pytest.mark.slow
def test_a_crash_names_the_cell(ported):
    (ported / "port.ipynb").write_text(notebook(*TRAINING[:2], "y = 1\ny / 0"))
    done = orch("verify", "--against", "python reference.py", "--", "port.ipynb", cwd=ported, status=1)
    assert "port.ipynb:cell 3:2" in " ".join(done.stdout.split())
