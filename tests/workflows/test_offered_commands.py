"""What an answer offers is pasted into a shell, in the folder that it names."""

import re
import shlex
import subprocess

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.cli.main import build_app
from orchestrator.cli.overview import SECTIONS
from orchestrator.matrix.loading import load_matrix
from orchestrator.records.findings import Findings
from orchestrator.records.runs import Run, Table
from orchestrator.workflows.sweep.imported_runs import steps_after_logs
from tests.support import offered_commands, orch
from tests.toy import write_project

GIT = "git -c user.name=test -c user.email=test@example.invalid"
TRAINING = """import torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(5):
    x = torch.randn(8, 4)
    optimizer.zero_grad()
    (model(x) - x[:, :1]).square().mean().backward()
    optimizer.step()
"""


def offers(printed):
    """Each command with its folder, the one to run next first."""
    found = re.findall(r"\(run in (.*)\):\n {4}(.*)", printed)
    assert [command for _, command in found] == re.findall(r"^ {4}((?:orch|git) .*)", printed, re.MULTILINE)
    return found


def paste(folder, command, status=0):
    done = subprocess.run(["bash", "-c", command], cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def write_table(path, column, values, gap):
    rows = [
        {column: value, "seed": seed, "loss": 1 + at * gap + (seed * 7 + at * 3) % 10 / 100}
        for at, value in enumerate(values)
        for seed in range(10)
    ]
    pd.DataFrame(rows).to_csv(path, index=False)


def test_the_help_leads_with_the_three_questions_and_lists_every_command_whole():
    import typer.main

    listed = [name for section in SECTIONS for name in section.commands]
    assert sorted(listed) == sorted(typer.main.get_command(build_app()).commands)
    printed = orch("--help", env={"COLUMNS": "80"}).stdout
    assert re.findall(r"^  (\w+)  +\w.*\.$", printed, re.MULTILINE) == listed
    assert listed[:4] == ["run", "bisect", "verify", "check"] and printed.count("?\n") == 3
    assert max(map(len, printed.splitlines())) <= 80 and "..." not in printed.partition("\n")[2]


def test_a_sweep_names_the_folder_in_which_it_was_asked_for(tmp_path):
    write_project(tmp_path / "a study", seeds=1)
    orch("run", "a study/matrix.yaml", cwd=tmp_path)
    (folder, more_seeds), *_ = offers(orch("report", cwd=tmp_path / "a study").stdout)
    assert folder == str(tmp_path) and "--seeds" in more_seeds
    printed = paste(folder, more_seeds)
    assert printed.startswith("diverged: mode")
    assert paste(*offers(printed)[0]).startswith("diverged: mode")


def test_the_sweep_that_a_table_leads_to_runs_once_its_blank_is_filled(tmp_path):
    write_table(tmp_path / "runs.csv", "precision", ["16-mixed", "32, true"], gap=1)
    printed = orch("analyze", "runs.csv", "--axes", "precision", cwd=tmp_path).stdout
    [(folder, command)] = offers(printed)
    assert folder == "the folder of your script" and "Put your script in place of YOUR_SCRIPT.py" in printed
    assert offered_commands(printed.split("Report: ")[1].strip()) == [shlex.split(command)[1:]]
    script = "import sys\nprint('loss', int(sys.argv[2]) / 100 + (sys.argv[3:] == ['--precision', '32, true']))"
    (tmp_path / "fit.py").write_text(script)
    filled = command.replace("YOUR_SCRIPT.py", "fit.py").replace(" -- ", " --set metrics=loss --seeds 3 -- ")
    assert paste(tmp_path, filled).startswith("diverged: my_precision changes loss")


def test_a_table_within_noise_sends_nobody_after_a_line(tmp_path):
    write_table(tmp_path / "runs.csv", "loader", ["old", "new"], gap=0)
    printed = orch("analyze", "runs.csv", "--axes", "loader", "--report", "page.html", cwd=tmp_path).stdout
    assert printed.startswith("within-noise") and "\nNext\n  Nothing" in printed
    assert offers(printed) == offered_commands(tmp_path / "page.html") == []
    assert "the line" not in (tmp_path / "page.html").read_text().partition("<footer>")[0].partition("<body>")[2]


KNOWN = [
    "torch",
    "precision",
    "backend",
    "threads",
    "seed",
    "out",
    "device",
    "command",
    "pkg.numpy",
    "env.A",
    "revision",
]
NAMES = st.sampled_from(KNOWN) | st.text("ab é.-/{}=,1", min_size=1, max_size=6)
VALUES = st.sampled_from(["fp32", "bf16", "2.0.1", "1", "cpu"]) | st.text("ab é.-[]{}=,'\"1", min_size=1, max_size=6)


@given(NAMES, st.lists(VALUES, min_size=2, max_size=3, unique=True))
def test_whatever_a_table_calls_its_culprit_the_offered_sweep_loads(column, values):
    runs = tuple(Run(id=value, axes={column: value}, seed="0", curves={}) for value in values)
    for step in steps_after_logs(Findings(verdict="diverged", culprits=(column,)), Table(runs, (column,))):
        _, _, flag, axis, dashes, python, _, *arguments = shlex.split(step.command)
        matrix = load_matrix(None, axes=[axis], command=[python, "-c", "", *arguments])
        assert (flag, dashes) == ("--axis", "--") and [len(found) for found in matrix.axes.values()] == [len(values)]


def test_the_patch_and_then_the_offered_check_give_same(tmp_path):
    """The project lies in a folder of the repository, and orch is asked from outside both."""
    project = tmp_path / "repository/project"
    project.mkdir(parents=True)
    (project / "train.py").write_text(TRAINING)
    (project / "m.yaml").write_text("command: python train.py\n")
    paste(project.parent, f"git init -q && git add . && {GIT} commit -qm First")
    (project / "train.py").write_text(TRAINING.replace("square", "abs"))
    paste(project, f"{GIT} commit -qam Second")
    asked = ["verify", "repository/project/m.yaml", "--axis", "revision=HEAD~1,HEAD"]
    earlier = orch(*asked, "--no-explain", "--set", "seeds=2", cwd=tmp_path, status=1).stdout
    printed = orch(*asked, "--tolerance", "0.01", cwd=tmp_path, status=1).stdout
    assert re.findall("^(different|Caused by|How sure|Next|Also|First difference)", printed, re.MULTILINE) == [
        *("different", "Caused by", "How sure", "Next", "Also", "First difference")
    ]
    assert earlier.splitlines()[-1] == printed.splitlines()[-1], "both must be answers of one sweep"
    undo, again, _ = offers(printed)
    assert again == (
        str(tmp_path),
        "orch verify repository/project/m.yaml --axis 'revision=HEAD~1,WORKTREE' --tolerance 0.01",
    )
    paste(*undo)
    assert (project / "train.py").read_text() == TRAINING
    assert paste(*again).startswith("same: ")
    (project / "train.py").write_text(TRAINING.replace("Linear(4, 1)", "Linear(5, 1)"))
    assert "\nCause\n  The error was raised at train.py:8.\n" in paste(*again, status=1)


def test_a_sweep_over_the_working_tree_offers_no_bisect_and_a_crash_shows_its_error(tmp_path):
    write_project(tmp_path)
    paste(tmp_path, f"git init -q && git add . && {GIT} commit -qm First")
    paste(tmp_path, "echo 'raise KeyError(7)' >> train.py")
    asked = ["--axis", "revision=HEAD,WORKTREE", "--axis", "mode=healthy", "--seeds", "5", "--no-explain"]
    printed = orch("run", "matrix.yaml", *asked, cwd=tmp_path).stdout
    assert printed.startswith("diverged: revision") and "KeyError: 7" in printed.partition("\nNext\n")[0]
    assert offers(printed) and not any("bisect" in command for _, command in offers(printed))


@pytest.mark.slow
def test_compare_leads_to_explain_and_a_sweep_to_a_proof(tmp_path):
    script = TRAINING.replace("torch.randn(8, 4)", "torch.randn(8, 4) * float(sys.argv[1])")
    (tmp_path / "train.py").write_text(f"import sys\n{script}")
    asked = ["--axis", "scale=0.01,1.5", "--seeds", "3", "--no-explain", "--", "python", "train.py", "{scale}"]
    printed = orch("run", *asked, cwd=tmp_path).stdout
    explained = paste(*offers(printed)[0])
    assert "train.py:7" in explained and offers(explained)[0][1].endswith("--prove")
    assert "Tried: " in paste(*offers(explained)[0])
    compared = orch("compare", "scale=0.01", "scale=1.5", cwd=tmp_path).stdout
    assert compared.startswith("different: ") and "train.py:7" in paste(*offers(compared)[0])
