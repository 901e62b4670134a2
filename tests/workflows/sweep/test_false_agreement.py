"""Runs that agree because they never differed as asked, or were never measured, are not said to agree."""

import sys
import venv

import pytest

from orchestrator.matrix.loading import load_matrix
from orchestrator.workflows.bisect.run import answer
from orchestrator.workflows.bisect.sides import read_question
from orchestrator.workflows.compare import compare
from orchestrator.workflows.sweep.run import run_sweep
from orchestrator.workflows.sweep.session import Session
from tests.wheels import offline_store, write_wheel

SCRIPT = """
import random, scaler
for step in range(10):
    print("loss", 0.5**step + scaler.BIAS + random.gauss(0, 0.01))
"""
VERSIONS = "axes: {pkg.scaler: [1.0, 2.0]}\nseeds: 3\nmetrics: [loss]\n"


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """A job, and beside it the user's own environment, which has the good release."""
    folder = tmp_path_factory.mktemp("agreement")
    for version, bias in (("1.0", 0), ("2.0", 1)):
        write_wheel(folder / "wheels", "scaler", version, f"BIAS = {bias}")
        write_wheel(folder / "wheels", "torchvision", version, requires=[f"scaler=={version}"])
    venv.create(folder / "own", symlinks=True)
    (next(folder.glob("own/lib/*/site-packages")) / "scaler.py").write_text("BIAS = 0")
    (folder / "job").mkdir()
    (folder / "job/train.py").write_text(SCRIPT)
    (folder / "job/run.sh").write_text(f". '{folder}/own/bin/activate'\npython train.py\n")
    with offline_store(folder, folder / "wheels"):
        yield folder


@pytest.fixture(scope="module")
def session(place):
    with Session(jobs=2) as shared:
        yield shared


def findings_for(session, place, text):
    (place / "job/matrix.yaml").write_text(text)
    return run_sweep(session, load_matrix(place / "job/matrix.yaml")).view.findings


def test_a_python_named_by_its_path_gives_way_to_the_cells(session, place):
    findings = findings_for(session, place, f"command: ../own/bin/python train.py\n{VERSIONS}")
    assert (findings.verdict, findings.culprits, findings.warnings) == ("diverged", ("pkg.scaler",), ())
    assert "first differs at step 0" in compare(session, "pkg.scaler=1.0", "pkg.scaler=2.0").notes[-1]
    result = answer(session, read_question(place / "job/matrix.yaml", ["pkg.scaler=1.0"], ["pkg.scaler=2.0"]))
    assert (result.verdict, result.culprits[0].first_bad) == ("found", "2.0")


def test_a_shell_script_that_activates_its_own_environment_is_found_out(session, place):
    findings = findings_for(session, place, f"command: bash run.sh\npackages: [scaler]\n{VERSIONS}")
    assert findings.verdict == "inconclusive" and "another Python" in findings.summary
    result = answer(session, read_question(place / "job/matrix.yaml", ["pkg.scaler=1.0"], ["pkg.scaler=2.0"]))
    assert result.verdict == "inconclusive" and "another Python" in result.summary


def test_a_release_that_ends_training_early_is_found(session, place):
    loop = "for step in range(4 if scaler.BIAS else 40): print('loss', 0.9**step + random.gauss(0, 0.01))"
    (place / "job/stops.py").write_text(f"import random, scaler\n{loop}")
    findings = findings_for(session, place, f"command: ../own/bin/python stops.py\n{VERSIONS}")
    assert (findings.verdict, findings.culprits) == ("diverged", ("pkg.scaler",))
    assert "ending after 4 steps" in findings.evidence
    result = answer(session, read_question(place / "job/matrix.yaml", ["pkg.scaler=1.0"], ["pkg.scaler=2.0"]))
    assert (result.verdict, result.culprits[0].first_bad) == ("found", "2.0")


@pytest.mark.parametrize("module", ["torch", "torchvision"])
def test_a_companion_of_torch_that_had_to_move_is_a_suspect_only_if_imported(session, place, module):
    (place / f"job/with_{module}.py").write_text(f"import torch, {module}{SCRIPT}")
    text = f"command: python with_{module}.py\nbase: {sys.prefix}\npackages: [torchvision]\n{VERSIONS}"
    findings = findings_for(session, place, text)
    expected = ((), (("pkg.scaler", "pkg.torchvision"),)) if "vision" in module else (("pkg.scaler",), ())
    assert (findings.culprits, findings.confounded) == expected


CACHING = """
import os, sys, numpy, torch
if not os.path.exists(sys.argv[1]):
    numpy.save(sys.argv[1], numpy.full(3, float(os.environ["SCALE"])))
((torch.rand(3, requires_grad=True) / 100 + 1) * torch.tensor(numpy.load(sys.argv[1]))).sum().backward()
"""


def test_a_cache_at_one_path_hides_no_difference_between_cells(place, tmp_path):
    (place / "job/caching.py").write_text(CACHING)
    text = f"command: python caching.py {tmp_path}/cache.npy\naxes: {{env.SCALE: [1, 5]}}\nseeds: 3\n"
    with Session(jobs=1) as one_at_a_time:
        findings = findings_for(one_at_a_time, place, text)
    assert (findings.verdict, findings.culprits) == ("diverged", ("env.SCALE",))
    assert not (tmp_path / "cache.npy").exists()
    assert any("cells/CELL/written" in warning for warning in findings.warnings)


@pytest.mark.parametrize(("metrics", "verdict"), [("loss", "identical"), ("loss, test_los", "inconclusive")])
def test_a_named_metric_must_have_been_printed(session, place, metrics, verdict):
    text = f"command: ../own/bin/python train.py\naxes: {{env.MODE: [a, b]}}\nseeds: 2\nmetrics: [{metrics}]\n"
    findings = findings_for(session, place, text)
    assert findings.verdict == verdict
    assert ("no value of test_los" in findings.summary) == (verdict == "inconclusive")
