"""Whole nights, on real Ray and MLflow, with wheels published into a folder in between."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest

from orchestrator.records.nights import NightChange
from orchestrator.store.nights import Nights
from orchestrator.workflows.nightly.matrices import read_matrices
from orchestrator.workflows.nightly.run import run_night
from orchestrator.workflows.sweep.session import Session
from tests.support import ROOT, offered_commands, orch, orch_json
from tests.wheels import offline_variables, write_wheel
from tests.workflows.nightly.test_webhook import server  # noqa: F401

SCRIPT = """\
import random, sys
import kernel

stream = random.Random(f"{kernel.STREAM} {sys.argv[1]}")
floor = 0.5 + kernel.HARM + stream.gauss(0, 0.01)
for step in range(20):
    print("loss", floor + 0.5**step)
"""
MATRIX = "name: toy\ncommand: python train.py {seed}\npackages: [kernel]\nmetrics: [loss]\n"


@dataclass
class Project:
    folder: Path
    shared: Session

    @property
    def matrix(self):
        return self.folder / "work" / "toy.yaml"

    def publish(self, version, stream=0, harm=0.0, **options):
        write_wheel(self.folder / "wheels", "kernel", version, f"STREAM, HARM = {stream}, {harm}", **options)

    def night(self, *settings, budget=600):
        """With a session of its own, as a command has, but on one Ray for all nights."""
        with Session() as session, pytest.MonkeyPatch.context() as patch:
            patch.setattr(session, "cluster", self.shared.cluster)
            (asked,) = read_matrices(session.store, [self.matrix], settings, None)
            return run_night(session, asked, budget)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    with pytest.MonkeyPatch.context() as patch:
        variables = {"ORCH_HOME": str(folder / "store"), "ORCH_CACHE": str(folder / "cache")}
        for name, value in (variables | offline_variables(folder / "wheels")).items():
            patch.setenv(name, value)
        with Session() as session:
            yield Project(folder, session)


@pytest.fixture
def project(running, monkeypatch):
    """All but MLflow's database, which is slow to make, starts afresh."""
    monkeypatch.setenv("ORCH_HOME", str(running.shared.store.folder))
    for name in ("work", "wheels", "store/nights", "store/baselines"):
        shutil.rmtree(running.folder / name, ignore_errors=True)
    running.matrix.parent.mkdir()
    running.matrix.write_text(MATRIX)
    running.matrix.with_name("train.py").write_text(SCRIPT)
    running.publish("1.0")
    return running


def boundary(night):
    return [(culprit.name, culprit.last_good, culprit.first_bad) for culprit in night.culprits]


def test_releases_appear_between_nights(project, server):  # noqa: F811
    store = project.shared.store
    assert project.night().status == "baseline"
    recorded = (store.folder / "baselines/toy.json").read_text()
    assert str(project.folder) not in recorded

    second = project.night()
    assert (second.status, second.changes) == ("ok", ())

    project.publish("1.1", stream=1)
    third = project.night()
    assert (third.status, third.changes) == ("ok", (NightChange("pkg.kernel", "1.0", "1.1"),))
    assert third.configurations[0].values("loss") != second.configurations[0].values("loss")

    project.publish("1.2", stream=1)
    project.publish("1.3", stream=1, harm=0.2)
    project.publish("1.4", stream=2, harm=0.2)
    fourth = project.night()
    assert (fourth.status, boundary(fourth)) == ("regressed", [("pkg.kernel", "1.2", "1.3")])

    regressed_again_from_the_command_line(project, fourth)
    assert (store.folder / "baselines/toy.json").read_text() == recorded

    (accepting,) = [words for words in offered_commands(store.folder / "nightly.html") if words[0] == "accept"]
    orch(*accepting)
    assert project.night().status == "ok"
    assert [text.partition(":")[0] for text in server.texts] == ["toy regressed", "typo broken", "toy ok"]
    assert "kernel 1.2 to 1.3" in server.texts[0]
    assert not [path for path in store.folder.rglob("*") if path.is_file() and b"s3cr3t" in path.read_bytes()]


def regressed_again_from_the_command_line(project, earlier):
    work, summary = project.matrix.parent, project.folder / "summary.md"
    (work / "typo.yaml").write_text("command: python train.py\nseds: 2\n")
    (work / "junit.xml").write_text("left by the night before, and no change to the code")
    summary.write_text("from an earlier step\n")
    words = ("typo.yaml", "toy.yaml", "--junit", "junit.xml")
    result = orch_json("nightly", *words, cwd=work, env={"GITHUB_STEP_SUMMARY": str(summary)}, status=1)
    broken, again = result["results"]
    assert (broken["matrix"], broken["status"], again["status"]) == ("typo", "broken", "regressed")
    assert {"name": "pkg.kernel", "from": "1.0", "to": "1.4"} in again["changes"]
    assert {"name": "pkg.kernel", "last_good": "1.2", "first_bad": "1.3", "untested": []}.items() <= again["culprits"][
        0
    ].items()
    assert [(search["reused"], search["night"]) for search in again["searches"]] == [(True, earlier.id)]
    assert Path(again["report"]).is_file() and Path(result["dashboard"]).is_file()
    assert {"failures": "1", "errors": "1"}.items() <= ElementTree.parse(work / "junit.xml").getroot().attrib.items()
    assert summary.read_text().startswith("from an earlier step\n") and "## toy regressed" in summary.read_text()


def commit(project, text):
    project.matrix.with_name("train.py").write_text(text)
    git = ["git", "-C", project.matrix.parent, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Edit"]):
        subprocess.run([*git, *words], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


TRAINING = """\
import sys, time, torch

torch.manual_seed(int(sys.argv[1]))
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
held = bytearray(b"x") * {held}
for step in range(12):
    time.sleep({pause})
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
"""


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_time_and_memory_are_each_traced_to_their_commit(project):
    project.matrix.write_text("name: toy\ncommand: python train.py {seed}\nseeds: 3\ngate: [step_time, host_memory]\n")
    first = commit(project, TRAINING.format(pause=0.02, held=0))
    assert project.night().status == "baseline"
    slower = commit(project, TRAINING.format(pause=0.2, held=0))
    harmless = commit(project, TRAINING.format(pause=0.2, held=1))
    larger = commit(project, TRAINING.format(pause=0.2, held=300 * 2**20))
    night = project.night(budget=1500)
    found = {cause.cost: [(each.last_good, each.first_bad) for each in cause.culprits] for cause in night.causes}
    assert (night.status, found) == ("regressed", {"step_time": [(first, slower)], "host_memory": [(harmless, larger)]})


def test_a_commit_that_makes_cells_crash_is_found(project):
    first = commit(project, SCRIPT)
    assert project.night("seeds=2").status == "baseline"
    good, bad, last = (commit(project, SCRIPT + ending) for ending in ("# fine\n", "1 / 0\n", "1 / 0  # still\n"))
    night = project.night("seeds=2")
    assert (night.status, night.changes) == ("regressed", (NightChange("commit", first, last),))
    ((name, last_good, first_bad),) = boundary(night)
    assert name == "revision" and good.startswith(last_good) and bad.startswith(first_bad)


def test_more_seeds_run_when_an_odd_seed_in_the_baseline_blurs_a_regression(project):
    script = SCRIPT.replace("kernel.HARM", "max(kernel.HARM, sys.argv[1] == '3')") + "print('error', floor * 2)\n"
    project.matrix.with_name("train.py").write_text(script)
    assert project.night("metrics=loss,error").status == "baseline"
    project.publish("1.1", stream=1, harm=1.0)
    night = project.night("metrics=loss,error", budget=0)
    assert night.status == "regressed"
    assert list(night.configurations[0].values("loss")) == list(range(20))


def test_an_upgrade_of_the_commands_own_environment_is_bisected(project):
    def uv(*words):
        subprocess.run(["uv", *words, "--offline", "--no-cache", "-q"], cwd=project.folder, check=True)

    def install(version):
        uv("pip", "install", "--python=venv", "--no-index", "--find-links=wheels", f"kernel=={version}")

    project.publish("1.1", harm=0.2)
    project.publish("1.2", harm=0.2)
    uv("venv", "venv", f"--python={sys.executable}")
    install("1.0")
    project.matrix.write_text("command: ../venv/bin/python train.py {seed}\nseeds: 3\nmetrics: [loss]\n")
    assert project.night().status == "baseline"
    install("1.2")
    assert boundary(project.night()) == [("pkg.kernel", "1.0", "1.1")]


def test_what_cannot_be_judged_is_broken_and_leaves_the_baseline_alone(project):
    path = project.shared.store.folder / "baselines/toy.json"
    silent = project.night("seeds=1", "command=python -c pass")
    assert (silent.status, path.exists()) == ("broken", False) and "`metrics`" in silent.error
    assert project.night("seeds=1").status == "baseline"
    recorded = path.read_text()

    unresolvable = project.night("seeds=1", "packages=nowhere")
    assert unresolvable.status == "broken" and "nowhere" in unresolvable.error
    with Nights(project.shared.store, "toy").locked():
        assert "still running" in project.night().error
    assert "Did you mean 'seeds'" in orch("nightly", project.matrix, "--set", "seds=3", status=2).stderr
    project.matrix.write_text("command: [")
    assert "toy broken" in orch("nightly", project.matrix, status=3).stdout
    assert path.read_text() == recorded


def test_a_cost_is_summarised_as_its_first_format_baseline_was(project):
    """That format took the mean of the last fifth, here 1, where a new baseline takes the median, here 3."""
    project.matrix.with_name("train.py").write_text(SCRIPT + '    print("epoch_time", 1 if step > 15 else 3)\n')
    stored = json.loads((ROOT / "tests/store/night-format-1.json").read_text())
    old = {**stored, "night": stored["id"], "configurations": stored["configurations"][:1]}
    path = project.shared.store.folder / "baselines/toy.json"
    path.parent.mkdir()
    path.write_text(json.dumps(old))
    night = project.night("metrics=[loss, epoch_time]", "axes.backend=[cpu]", "seeds=3", budget=0)
    (cost,) = (each for each in night.judgement.readings if each.metric == "epoch_time")
    assert (cost.baseline, cost.tonight, cost.verdict) == (1, pytest.approx(1), "same")


def test_a_mistyped_path_is_bad_input(tmp_path, orch_home):
    done = orch("nightly", "--json", "missing.yaml", cwd=tmp_path, status=2)
    assert "missing.yaml" in done.stderr and json.loads(done.stdout)["results"][0]["status"] == "broken"
    assert not (orch_home / "nights").exists()
