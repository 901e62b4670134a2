"""Recordings of real faults, each side under a real release, with the scripts deleted before comparing."""

import shutil
import sys

import pytest

import orchestrator
from orchestrator.workflows.recordings.pairs import explain_recordings, verify_recordings
from tests.recorder.machines import record
from tests.support import ROOT
from tests.workflows.recordings.toy import LOAD, Machine, obeyed

pytestmark = pytest.mark.slow
OLD = ("torch==1.13.1", "numpy==1.26.4", "pillow==9.5.0", "imageio==2.19.3")
NEW = ("torch==2.0.1", "numpy==1.26.4", "pillow==9.5.0", "imageio==2.31.1")


@pytest.fixture
def inbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def record_copy(job, inbox, name, python, *flags, arguments=()):
    folder = shutil.copytree(job, inbox / "work")
    command = [python, "train.py", "--seed", "{seed}", *arguments]
    record(folder, "--out", inbox / f"{name}.orch", *flags, "--", *command, python=python)
    shutil.rmtree(folder)


def test_mann(benches, inbox):
    for name, packages in (("old", OLD), ("new", NEW)):
        record_copy(ROOT / "jobs/mann", inbox, name, benches(*packages).python, "--seeds", "3", "--metric", "accuracy")
    findings = orchestrator.analyze(["old.orch", "new.orch"])
    assert (findings.verdict, findings.culprits, findings.metric) == ("diverged", ("recording",), "accuracy")
    assert (findings.explanation.line, findings.explanation.call) == (30, "imageio.v2.imread")
    assert [suspect.name for suspect in findings.suspects[:2]] == ["torch", "imageio"]


@pytest.mark.parametrize(("quirks", "line"), [("load@5000", LOAD), ("activate@5000", 13)])
def test_a_fault_at_step_5000_between_two_releases(benches, inbox, quirks, line):
    machines = (
        Machine("a", inbox, python=benches(*OLD).python),
        Machine("b", inbox, quirks, python=benches(*NEW).python),
    )
    for machine in machines:
        machine.record(arguments=["5100"])
    about = explain_recordings(["a.orch", "b.orch"])[2]
    found = explain_recordings(obeyed(about.next_steps, *machines)[1:])[0].explanation
    assert (found.line, found.step) == (line, 5000)


def test_the_oldest_python_with_a_torch_that_has_no_operator_modes(benches, shared, inbox):
    for name, torch in (("old", "1.9.0"), ("new", "1.13.1")):
        python = benches(f"torch=={torch}", "numpy==1.21.6", python="3.8").python
        record_copy(shared / "cases/encoder-eval", inbox, name, python, "--seed", "0")
    answer, comparison, about = explain_recordings(["old.orch", "new.orch"])
    assert (comparison.first_difference.stage, answer.explanation) == ("evaluation", None)
    watched = about.next_steps[0].command.split("--watch ")[1].split()[0]
    flags = ["--seed", "0", "--watch", watched]
    for more in ([], ["--with-values"]):  # some of its batches are little but padding
        for name, torch in (("old", "1.9.0"), ("new", "1.13.1")):
            python = benches(f"torch=={torch}", "numpy==1.21.6", python="3.8").python
            record_copy(shared / "cases/encoder-eval", inbox, name, python, *flags, *more)
        answer, _, about = explain_recordings(["old.orch", "new.orch"])
        assert more or f"--watch {watched} --with-values" in about.next_steps[0].command
    assert answer.explanation.line == 29


def test_other_initial_weights_get_no_line_and_no_verdict_of_different(benches, shared, inbox):
    for name, python in (("old", benches(*NEW).python), ("new", sys.executable)):
        record_copy(shared / "cases/trunc-normal", inbox, name, python)
    assert explain_recordings(["old.orch", "new.orch"])[0].explanation is None
    assert verify_recordings(["old.orch", "new.orch"], None, explain=True)[0].verdict == "inconclusive"
