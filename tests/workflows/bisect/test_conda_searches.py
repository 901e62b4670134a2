"""Real searches through conda's packages: from a channel that is made here and, in the slow one, from conda-forge."""

import json
from pathlib import Path

import pytest

from orchestrator.matrix.loading import load_matrix
from orchestrator.workflows.bisect.run import answer
from orchestrator.workflows.bisect.sides import read_question
from orchestrator.workflows.sweep.run import run_sweep
from orchestrator.workflows.sweep.session import Session
from tests.channels import PYTHON_TAG, Channel
from tests.support import ROOT, orch_json
from tests.wheels import offline_store, write_wheel

RELEASES = [f"1.{number}" for number in range(6)]
SCRIPT = """
import os, random, sys, core
blas = sys.prefix + "/lib/blas.txt"
level = 1 + core.HARM + (os.path.exists(blas) and float(open(blas).read())) + random.Random(sys.argv[1]).gauss(0, 0.02)
for step in range(10):
    print("loss", level + 0.5**step)
"""


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conda")
    channel = Channel(folder / "channel")
    for version in ("3.9.0", "3.10.0", "3.11.0"):
        channel.publish_blas(version, mkl="1", openblas="0")
    for release in RELEASES:
        channel.publish_module("core", release, f"HARM = {release >= '1.3'}", depends=["libcblas"])
        write_wheel(folder / "wheels", "core", release, "HARM = 0")
        write_wheel(folder / "wheels", "app", release, requires=["core"])
    for number in (1, 2, 3):
        build = f"{PYTHON_TAG}h000000{number}_{number}"
        channel.publish_module("core", "1.0", f"HARM = {number >= 2}", build, depends=["libcblas"])
    (folder / "job").mkdir()
    (folder / "job/train.py").write_text(SCRIPT)
    (folder / "job/matrix.yaml").write_text("command: python train.py {seed}\nmetrics: [loss]\nseeds: 3\n")
    with offline_store(folder, folder / "wheels"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONDA_ALLOWLIST_CHANNELS", str(channel.folder))
        yield folder


@pytest.fixture(scope="module")
def session(place):
    with Session(jobs=2) as shared:
        yield shared


def conda_file(place, name, *dependencies, channels="[./channel]"):
    (place / name).write_text(f"channels: {channels}\ndependencies: {json.dumps(dependencies)}\n")
    return str(place / name)


def search(session, place, good, bad):
    return answer(session, read_question(place / "job/matrix.yaml", [good], [bad]))


def claims(result):
    assert (result.verdict, result.mended) == ("found", True), result.summary
    return [(c.name.removeprefix("pkg."), c.last_good, c.first_bad, *c.untested) for c in result.culprits]


def test_the_blas_is_told_from_the_versions_that_changed_with_it(session, place):
    good = conda_file(place, "openblas.yml", "core=1.1", "libblas=3.9.0=*openblas", {"pip": ["app==1.0"]})
    bad = conda_file(place, "mkl.yml", "core=1.2", "libblas=3.11.0=*mkl", {"pip": ["app==1.5"]})
    result = search(session, place, good, bad)
    assert claims(result) == [("libblas", "3.11.0=openblas", "3.11.0=mkl")]
    assert result.culprits[0].pin == "libblas=3.11.0=20_linux64_openblas"
    findings = run_sweep(session, load_matrix(Path(result.reproduce))).view.findings
    assert (findings.verdict, findings.culprits) == ("diverged", ("environment",))


def test_a_release_on_a_channel(session, place):
    good, bad = (conda_file(place, f"{v}.yml", f"core={v}", "libblas=*=*openblas") for v in ("1.1", "1.4"))
    result = search(session, place, good, bad)
    assert claims(result) == [("core", "1.2", "1.3")]
    assert (result.culprits[0].newest, result.culprits[0].newest_outcome) == ("1.5", "bad")


def test_a_rebuild_of_one_release(session, place):
    builds = [f"1.0={PYTHON_TAG}h000000{number}_{number}" for number in range(4)]
    good, bad = (conda_file(place, f"{n}.yml", f"core={builds[n]}", "libblas=*=*openblas") for n in (0, 3))
    assert claims(search(session, place, good, bad)) == [("core", builds[1], builds[2])]


def test_condas_build_of_a_release_that_is_good_on_the_index(session, place):
    (place / "pip.txt").write_text("core==1.2\n")
    bad = conda_file(place, "conda.yml", "core=1.4", "libblas=*=*openblas")
    assert claims(search(session, place, str(place / "pip.txt"), bad)) == [("core", "1.4", "1.4=conda")]


def test_files_whose_difference_the_index_cannot_install_are_not_called_alike(session, place):
    good, bad = (conda_file(place, f"bare-{b}.yml", "core=1.1", f"libblas=*=*{b}", channels="[]") for b in "ab")
    result = search(session, place, good, bad)
    assert (result.verdict, result.summary.code) == ("inconclusive", "ends-unverified")
    assert "libblas" in result.summary


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_the_blas_example_on_conda_forge():
    result = orch_json("run", ROOT / "matrices/blas.yaml")
    assert result["cells"]["failed"] == 0 and not result["warnings"]
    difference = result["first_difference"]
    assert (difference["step"], difference["stage"], difference["kind"]) == (0, "forward", "rounding")
