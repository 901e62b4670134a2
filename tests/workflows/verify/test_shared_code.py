"""Revisions agree for no good reason if both import the changed code from one place."""

import os
import subprocess

import pytest

from tests.support import orch_json
from tests.workflows.pull_requests.runner import lend_packages

SCRIPT = "import random, sys, nets\nprint('loss', nets.WIDTH + random.Random(sys.argv[1]).random() / 9)\n"
TRAINING = "import torch\nweight = torch.ones(1, requires_grad=True)\nweight.mul(nets.WIDTH).sum().backward()\n"
TRAINING += "torch.optim.SGD([weight], lr=0.1).step()\n"
COMMAND = ["--", "python", "train.py", "{seed}"]
REVISIONS = ["--axis", "revision=HEAD,WORKTREE", "--set", "metrics=loss", "--seeds", "3"]
ENDS = ["--good", "revision=HEAD~1", "--bad", "revision=HEAD", "--set", "metrics=loss"]


@pytest.mark.parametrize(
    "words",
    [
        ["verify"],
        pytest.param(["run", *REVISIONS], marks=pytest.mark.slow),
        pytest.param(["bisect", *ENDS], marks=pytest.mark.slow),
    ],
    ids=lambda words: words[0],
)
def test_an_edit_to_an_editable_package_outside_the_workdir_is_no_pass(tmp_path, words):
    script = SCRIPT + TRAINING * (words == ["verify"])
    for name, text in {"src/nets.py": "WIDTH = 1\n", "examples/train.py": script}.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True)
        (tmp_path / "project" / name).write_text(text)
    commit = "git -c user.name=test -c user.email=test@example.invalid commit -qam Change"
    edits = f"git init -q && git add . && {commit} && echo 'WIDTH = 2' > src/nets.py && {commit}"
    edits += " && echo 'WIDTH = 3' > src/nets.py && echo '# tidy' >> examples/train.py"
    subprocess.run(["bash", "-c", edits], cwd=tmp_path / "project", check=True)
    lend_packages(tmp_path / "active", tmp_path / "project/src")
    active = {"PATH": f"{tmp_path / 'active/bin'}{os.pathsep}{os.environ['PATH']}"}
    result = orch_json(*words, *COMMAND, cwd=tmp_path / "project/examples", env=active, status=None)
    assert result["verdict"] == "inconclusive"
    assert "src/nets.py changed, but it lies outside examples" in result["summary"]
