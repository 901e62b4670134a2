"""`orch verify` and the `interrupt` axis as a user meets them, with real Ray."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import orchestrator
from orchestrator.errors import InputError
from tests.support import offered_commands, orch, orch_json

HERE = Path(__file__).parent


@pytest.fixture
def project(tmp_path):
    shutil.copy(HERE / "resumable.py", tmp_path / "train.py")
    return tmp_path


def test_a_lost_optimizer_fails_a_pull_request(project, orch_home):
    flags = ["--resume-at", 15, "--resume", "python train.py --resume last.pt --forget optimizer"]
    done = orch("verify", *flags, "--json", "--junit", "out.xml", "--", "python", "train.py", cwd=project, status=1)
    result = json.loads(done.stdout)
    assert (result["verdict"], result["lost"], result["steps"]) == ("different", ["optimizer"], 55)
    assert (result["first_difference"]["step"], result["explanation"], result["gradient_scale"]) == (20, None, None)
    (case,) = ElementTree.parse(project / "out.xml").iter("testcase")
    assert "lost the optimizer's state" in case.find("failure").get("message")
    assert not list(orch_home.glob("*.db")), "MLflow was started"
    again, sweep = offered_commands(result["report"])
    assert (again[0], sweep[0], again[1:]) == ("verify", "run", sweep[1:])
    assert "lost the optimizer's state" in orch(*again, cwd=project, status=1).stdout
    assert "Lost: the optimizer" in orch("report", "--format", "html", cwd=project).stdout


def test_a_long_job_starts_from_a_copy_of_its_checkpoint_and_keeps_its_numbers(project):
    subprocess.run([sys.executable, "train.py", "--steps", "30"], cwd=project, check=True)
    before = (project / "last.pt").read_bytes()
    (project / "long.yaml").write_text(
        "checkpoint: last.pt\nresume: python train.py --resume last.pt\naxes: {interrupt: [never, 35]}"
    )
    result = orchestrator.verify(project / "long.yaml")
    assert (result.verdict, result.started_at, result.resumed_at) == ("same", 30, 40), result
    assert (project / "last.pt").read_bytes() == before


def test_a_side_that_crashes_is_different_only_if_it_is_the_second(lab):
    sound, broken = (lab.task(HERE / "resumable.py", "--steps", n, axes={"steps": n}) for n in ("3", "three"))
    answers = [lab.compare(*pair, steps=3) for pair in ((sound, broken), (broken, sound))]
    assert [(answer.verdict, answer.summary.code) for answer in answers] == [
        ("different", "side-failed"),
        ("inconclusive", "side-failed"),
    ]
    assert "invalid int value" in Path(answers[0].logs[-1]).read_text()


def test_one_combination_is_nothing_to_compare(project):
    (project / "m.yaml").write_text("command: python train.py")
    with pytest.raises(InputError, match="nothing to compare"):
        orchestrator.verify(project / "m.yaml")


@pytest.mark.slow
def test_the_commands_that_a_page_offers_drop_the_limit_on_steps(project):
    def offered(*words, status):
        result = orch_json("verify", "--steps", 3, *words, cwd=project, status=status)
        return offered_commands(result["report"])[-1]

    longer = offered("--axis", "env.TITLE=a,b", "--", "python", "train.py", status=0)
    assert "agree over 30 steps" in orch(*longer, cwd=project).stdout
    lossy = "python train.py --resume last.pt --forget optimizer"
    sweep = offered("--resume-at", 15, "--resume", lossy, "--set", "seeds=2", "--", "python", "train.py", status=1)
    assert "steps=3" not in sweep and orch_json(*sweep, cwd=project)["lost"] == ["optimizer"]


@pytest.mark.slow
def test_a_script_that_never_saves_has_status_3(project):
    done = orch("verify", "--resume-at", 5, "--", "python", "train.py", "--writer", "nothing", cwd=project, status=3)
    assert "saved no checkpoint in the 60 steps" in done.stdout


@pytest.mark.slow
def test_a_sweep_names_what_was_lost_and_finds_a_whole_checkpoint_identical(project):
    flags = ["--axis", "interrupt=never,15", "--seeds", 2, "--set"]
    resume = "resume=python train.py --resume last.pt"
    lossy = orch_json("run", *flags, f"{resume} --forget optimizer", "--", "python", "train.py", cwd=project)
    first = lossy["first_difference"]
    assert (lossy["lost"], first["step"], first["stage"], first["kind"]) == (["optimizer"], 20, "update", "material")
    assert orch_json("run", *flags, resume, "--", "python", "train.py", cwd=project)["verdict"] == "identical"
