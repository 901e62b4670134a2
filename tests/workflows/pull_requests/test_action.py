"""action.yml, whose scripts run as the runner would run them."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT, require
from tests.workflows.pull_requests.runner import ACTION, Origin, git, lend_packages, run_action

TRAIN = """\
import os, sys
import torch
from only_in_the_job import WIDTH

print("::warning::from the script", sys.argv)
print("from the script", file=open(os.environ["GITHUB_STEP_SUMMARY"], "a"))
torch.manual_seed(0)
model = torch.nn.Linear(WIDTH, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(4):
    x = torch.randn(8, WIDTH)
    loss = (model(x) - x[:, :1]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
FAULTY = TRAIN.replace("square().mean()", "abs().mean()  # ##[error]``` <img>")
SCRIPT = "models, 100%/train.py"
IN_ITS_FOLDER = {"command": "python train.py", "working-directory": "models, 100%"}
KEY = "k3y_Of_The*User9"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The job's own environment, which isn't orch's."""
    site = lend_packages(tmp_path / "job")
    (site / "only_in_the_job.py").write_text("WIDTH = 3")
    monkeypatch.setenv("PATH", f"{tmp_path / 'job/bin'}{os.pathsep}{os.environ['PATH']}")
    return site


def pull_request(tmp_path, change, start=TRAIN):
    """Meanwhile, the base branch has moved every line down by two."""
    origin = Origin(tmp_path / "origin", {SCRIPT: start}, change, {SCRIPT: f"# Trains.\n\n{start}"})
    return origin, origin.check_out(tmp_path / "workspace")


def test_the_documented_workflow_passes_actionlint_and_a_wrong_one_does_not(tmp_path):
    require(shutil.which("actionlint"), "actionlint")
    (workflow,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/pull-requests.md").read_text(), re.S)
    git(tmp_path, "init", "-q")
    (tmp_path / ".github/workflows").mkdir(parents=True)
    shutil.copy(ROOT / "action.yml", tmp_path)

    def complaints(text):
        (tmp_path / ".github/workflows/verify.yml").write_text(re.sub(r"OWNER/orch@\w+", "./", text))
        return subprocess.run(["actionlint"], cwd=tmp_path, stdout=subprocess.PIPE, text=True).stdout

    assert complaints(workflow) == ""
    wrong = complaints(workflow.replace("command:", "script:").replace("outputs.report", "outputs.page"))
    assert all(name in wrong for name in ('missing input "command"', 'input "script"', 'property "page"'))
    assert not any("${{" in step["run"] for step in ACTION["runs"]["steps"])


@pytest.mark.parametrize("installs", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_fault_fails_the_job_and_is_shown_at_its_line(tmp_path, site, installs):
    origin, workspace = pull_request(tmp_path, {SCRIPT: FAULTY})
    inputs = IN_ITS_FOLDER | {"command": f"python train.py --api-key '{KEY}' \\\n '$(touch ran)'", "flags": "--jobs 2"}
    packages = set(site.iterdir()) | {site / "__pycache__"}  # which any import there makes
    done = run_action(workspace, origin.pull_request(), inputs, installs=installs)

    assert (done.status, done.outputs["verdict"]) == (1, "different")
    (annotation,) = done.commands
    assert annotation.startswith("::error file=models%2C 100%25/train.py,line=12,title=orch verify%3A different::")
    assert f"revision={origin.commits['moved'][:10]}" in annotation
    assert "%0ACaused by models, 100%25/train.py:12" in annotation
    headings = ["orch verify: different", "The cause", "How sure this is", "What to do next"]
    assert re.findall("^#+ (.*)", done.summary, re.M) == headings
    assert "\n+    loss = (model(x) - x[:, :1]).abs().mean()  # ##[error]``` <img>\n````\n" in done.summary
    assert origin.commits["change"][:10] in done.summary and r"Tidy \<b\>up\</b\>" in done.summary
    assert "from the script" not in done.summary
    page = Path(done.outputs["report"]).read_text()
    assert "different" in page and not any("k3y" in text for text in (done.summary, done.log, page))
    assert (
        git(workspace, "status", "--porcelain", "--ignored") == ""
        and set(site.iterdir()) | {site / "__pycache__"} == packages
    )

    assert Path(done.outputs["patch"]).read_text() in done.summary
    git(workspace, "apply", done.outputs["patch"])
    assert git(workspace, "diff", origin.commits["moved"]) == ""


def test_a_base_that_cannot_run_fails_the_job_with_its_log(tmp_path, site):
    start = "import os\n\n\nprint('::warning::no data')\nraise SystemExit(os.environ['HUB_TOKEN'] + ' was refused')\n"
    origin, workspace = pull_request(tmp_path, {"README.md": "Trains.\n"}, start)
    done = run_action(workspace, origin.pull_request(), IN_ITS_FOLDER, variables={"HUB_TOKEN": KEY})
    assert (done.status, done.outputs["verdict"], done.outputs["patch"]) == (3, "inconclusive", "")
    assert done.summary.startswith("## orch verify: inconclusive") and "*** was refused" in done.summary
    assert "::warning::no data\n" in done.summary and "k3y" not in done.summary + done.log
    assert [line.partition("::revision")[0] for line in done.commands] == ["::error title=orch verify%3A inconclusive"]


@pytest.mark.slow
def test_a_crash_is_shown_at_the_line_that_raised(tmp_path, site):
    origin, workspace = pull_request(tmp_path, {SCRIPT: TRAIN.replace("(8, WIDTH)", "(8, WIDTH + 1)")})
    done = run_action(workspace, origin.pull_request(), IN_ITS_FOLDER)
    assert (done.status, done.outputs["verdict"]) == (1, "different") and "cannot be multiplied" in done.summary
    (annotation,) = done.commands
    assert annotation.startswith("::error file=models%2C 100%25/train.py,line=12,") and "failed" in annotation


@pytest.mark.slow
def test_a_harmless_change_passes_with_a_matrix_file(tmp_path, site):
    matrix = "command: python train.py\nworkdir: models, 100%\n"
    start = f"{TRAIN}open('downloaded/rows.csv')\n"
    change = {SCRIPT: start.replace("loss", "error"), "verify.yaml": matrix}
    origin, workspace = pull_request(tmp_path, change, start)
    (data := (workspace / SCRIPT).with_name("downloaded")).mkdir()
    (data / "rows.csv").touch()
    flags = "--junit verify.xml --set 'inputs.data=models, 100%/downloaded'"
    done = run_action(workspace, origin.pull_request(), {"command": "verify.yaml", "flags": flags})
    assert (done.status, done.outputs["verdict"], done.commands) == (0, "same", [])
    assert "Changes outside the workdir weren't compared: verify.yaml." in done.summary
    assert 'tests="1" failures="0"' in (workspace / "verify.xml").read_text()


@pytest.mark.parametrize(
    ("inputs", "why"),
    [
        ({"command": ""}, "Set the input"),
        ({"flags": "--step 3"}, "No such option"),
        ({"working-directory": "no\n::warning::such"}, "No such file or directory"),
    ],
)
def test_bad_input_fails_the_job_and_says_why(tmp_path, inputs, why):
    origin, workspace = pull_request(tmp_path, {SCRIPT: FAULTY})
    done = run_action(workspace, origin.pull_request(), IN_ITS_FOLDER | inputs)
    assert (done.status, done.outputs) == (2, {"verdict": "error", "report": "", "patch": ""})
    assert done.summary.startswith("## orch verify: error") and why in done.summary
    (annotation,) = done.commands
    assert annotation.startswith("::error title=") and why in annotation


def test_a_runner_without_python_gets_a_summary(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/tee").symlink_to(shutil.which("tee"))
    done = run_action(tmp_path / "bin", {}, IN_ITS_FOLDER, installs=True, variables={"PATH": str(tmp_path / "bin")})
    assert (done.status, done.outputs["verdict"]) == (3, "error") and "Python 3.11 to 3.14" in done.summary
