"""A machine whose only Python is orch's own."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from orchestrator.environments.build.building import BuildError, prepare
from orchestrator.environments.interpreters import fetched_pythons, find_interpreters, minor
from orchestrator.environments.platforms import local_platform
from orchestrator.environments.resolve.resolving import resolve
from orchestrator.records.environments import EnvironmentRequest, Platform
from orchestrator.report.text.notes import worded
from tests.support import ROOT

OWN = f"3.{sys.version_info[1]}"
ASK = "import platform; print(platform.python_version())"


@pytest.fixture(autouse=True)
def no_other_python(monkeypatch, tmp_path):
    monkeypatch.setattr("orchestrator.environments.interpreters._conda_folders", lambda variables: ())
    for name in ("PATH", "PYENV_ROOT", "UV_PYTHON_INSTALL_DIR", "ORCH_CACHE"):
        monkeypatch.setenv(name, str(tmp_path / "cache"))
    monkeypatch.setenv("CONDA_DENYLIST_CHANNELS", "")
    assert set(map(minor, find_interpreters())) == {OWN}


@pytest.fixture
def online(lab, index, monkeypatch, no_other_python):
    """`lib` 1 has a wheel for Python 3.10 alone."""
    index.publish("lib", "1", tag="cp310-none-any")
    index.publish("lib", "2")
    monkeypatch.setenv("CONDA_DENYLIST_CHANNELS", "")
    return lab


def test_conda_forge_supplies_the_python_that_the_packages_need(online, monkeypatch):
    old, new = online.axis("lib", "1", "2")
    assert minor(old.python) == "3.10" and new.python == old.python
    assert not fetched_pythons(os.environ).exists(), "a plan downloads nothing"
    assert online.run(old, f"import lib; {ASK}") == old.python

    monkeypatch.setenv("CONDA_DENYLIST_CHANNELS", "conda-forge")
    assert online.run(new, ASK) == old.python and online.one(python="3.10").python == old.python

    shutil.rmtree(fetched_pythons(os.environ))
    with pytest.raises(BuildError, match=r"uv python install 3\.10`"):
        prepare(old)


def test_an_axis_or_a_file_gets_the_python_that_it_names(online):
    assert online.one(python="3.9.18").python == "3.9.18"
    stated = online.write("old.yml", "dependencies: [python=3.8, pip]")
    assert minor(online.one(environment=stated).python) == "3.8"


def test_conda_forge_is_not_asked_where_an_installed_python_suits(online, monkeypatch):
    monkeypatch.delattr("orchestrator.environments.conda.pythons.PythonSupply")
    assert minor(online.one({"lib": "2"}).python) == OWN


@pytest.mark.parametrize("setting", ["CONDA_DENYLIST_CHANNELS", "CONDA_CHANNEL_ALIAS"])
def test_without_conda_forge_one_command_is_named_that_works_as_typed(online, monkeypatch, tmp_path, setting):
    monkeypatch.setenv(setting, "conda-forge" if "DENY" in setting else (tmp_path / "no channels").as_uri())
    old, new = online.axis("lib", "1", "2")
    program, *words = shlex.split(old.error.split("`")[1])
    assert words == ["python", "install", "3.10"] and not new.error
    subprocess.run([program, *words, "--help"], check=True, capture_output=True)


def test_without_conda_forge_a_release_that_must_be_compiled_names_the_command_too(monkeypatch, tmp_path):
    monkeypatch.setenv("CONDA_DENYLIST_CHANNELS", "conda-forge")
    request = EnvironmentRequest(platform=local_platform(), workdir=tmp_path, versions=(("regex", "2022.3.15"),))
    [found] = worded(resolve([request], memory=tmp_path / "memory")).environments.values()
    [note] = map(str, found.notes)
    assert f"has no wheel for Python {OWN}" in note and "uv python install 3.10`" in note


def test_a_failure_that_no_python_fixes_keeps_its_reason(online, index, monkeypatch):
    index.publish("rare", "1", tag="py3-none-win_amd64")
    monkeypatch.setenv("CONDA_DENYLIST_CHANNELS", "conda-forge")
    assert "no wheels with a matching platform" in online.one({"rare": "1"}).error


def test_on_a_mac_the_readmes_example_gets_one_python_with_all_its_wheels(tmp_path):
    matrix = yaml.safe_load((ROOT / "matrices/mann.yaml").read_text())
    shared = {"platform": Platform(system="darwin", machine="arm64"), "packages": tuple(matrix["packages"])}
    requests = [
        EnvironmentRequest(workdir=tmp_path, versions=(("torch", torch), ("imageio", imageio)), **shared)
        for torch in matrix["axes"]["torch"]
        for imageio in matrix["axes"]["pkg.imageio"]
    ]
    resolution = resolve(requests, memory=tmp_path / "memory")
    assert {(minor(found.python), found.error) for found in resolution.environments.values()} == {("3.10", None)}
    assert not resolution.drifting
