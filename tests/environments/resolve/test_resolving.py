import os
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from orchestrator.environments.platforms import local_platform
from orchestrator.records.environments import GpuTarget, Platform

OWN_PYTHON = f"3.{sys.version_info[1]}"
REMOTE = Platform(system="linux", machine="x86_64", pythons=("3.10.4", "3.12.1"), libc="2.31")
MAC = Platform(system="darwin", machine="arm64", pythons=("3.12.7", "3.13.0"))


def versions_of(name, environments):
    return [environment.packages.get(name) for environment in environments]


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [("dep", "dep<2", "1.9"), ("dep<2", "dep!=1.9", "1.5"), ("dep>=1.9", "dep", "2.0")],
)
def test_an_unnamed_package_has_one_version(lab, first, second, shared):
    lab.publish("dep", "1.0", "1.5", "1.9", "2.0")
    lab.publish("lib", "1", requires=[first])
    lab.publish("lib", "2", requires=[second])
    assert versions_of("dep", lab.axis("lib", "1", "2", packages=("lib",))) == [shared, shared]
    assert lab.resolution.drifting == ()


def test_only_what_cannot_agree_drifts(lab):
    for number in "12":
        lab.publish(
            "torch", f"3.{number}", requires=[f"triton=={number}", f"nvidia-cublas-cu12=={number}", f"only{number}"]
        )
        lab.publish("torchvision", number, requires=[f"torch==3.{number}"])
        for name in ("triton", "nvidia-cublas-cu12", f"only{number}"):
            lab.publish(name, number)
    lab.publish("torchvision", "0.2", requires=["torch"])  # fits both, and is of no use
    assert versions_of("torchvision", lab.axis("torch", "3.1", "3.2", packages=("torchvision",))) == ["1", "2"]
    assert lab.resolution.drifting == ("torchvision",)
    assert "torchvision" in lab.resolution.warnings[0]


def test_versions_that_cannot_be_installed_fail_alone_and_are_tried_again(lab):
    lab.publish("lib", "1")
    sound, missing = lab.axis("lib", "1", "2", packages=("lib",))
    assert sound.error is None
    assert "lib==2" in missing.error
    lab.publish("lib", "2")
    assert versions_of("lib", lab.axis("lib", "1", "2", packages=("lib",))) == ["1", "2"]


def test_answers_are_remembered_until_refreshed(lab, monkeypatch):
    lab.publish("lib", "1", "2", requires=["dep"])
    lab.publish("dep", "1")
    first = lab.axis("lib", "1", "latest", packages=("dep",))
    assert versions_of("lib", first) == ["1", "2"]
    lab.publish("dep", "2")
    lab.publish("lib", "0.5", "3", requires=["dep"])
    with monkeypatch.context() as patched:
        patched.setenv("PIP_FIND_LINKS", "")
        assert lab.axis("lib", "1", "latest", packages=("dep",)) == first

    wider = lab.axis("lib", "0.5", "1", "latest", packages=("dep",))
    assert wider[1:] == first
    assert wider[0].packages == {"lib": "0.5", "dep": "1"}
    [fresh] = lab.resolve(lab.request({"lib": "latest"}, packages=("dep",)), refresh=True)
    assert fresh.packages == {"lib": "3", "dep": "2"}


def test_latest_keeps_within_a_limit_and_a_version_overrides_it(lab):
    lab.publish("lib", "1", "2", "3", "4rc1")
    assert versions_of("lib", lab.axis("lib", "latest", "3", packages=("lib<3",))) == ["2", "3"]


def test_one_python_suits_every_cell(lab, other_python):
    lab.publish("lib", "1", requires_python=f"=={other_python}.*")
    lab.publish("lib", "2")
    old, new = lab.axis("lib", "1", "2", packages=("lib",))
    assert old.python == new.python
    assert lab.run(new, "import sys; print('%d.%d' % sys.version_info[:2])") == other_python


def test_an_old_release_gets_a_python_of_its_time(lab, index):
    index.publish("lib", "1", uploaded="2022-05-30T00:00:00Z")
    index.publish("lib", "2", uploaded="2024-01-01T00:00:00Z")
    node = replace(REMOTE, pythons=("3.9.1", "3.10.4", "3.11.2", "3.13.0"))
    assert {found.python for found in lab.axis("lib", "1", "2", packages=("lib",), platform=node)} == {"3.10.4"}


def test_python_drifts_where_none_suits_all(lab, other_python):
    lab.publish("lib", "1", requires_python=f"=={other_python}.*")
    lab.publish("lib", "2", requires_python=f"=={OWN_PYTHON}.*")
    assert versions_of("lib", lab.axis("lib", "1", "2", packages=("lib",))) == ["1", "2"]
    assert lab.resolution.drifting == ("python",)


@pytest.mark.parametrize(("python", "reason"), [("3.99", "uv python install 3.99"), ("3.6", "3.8 or later")])
def test_a_missing_python_fails_its_cells(lab, python, reason):
    assert reason in lab.one(python=python, packages=("lib",)).error


def test_other_nodes_get_their_own_wheels_and_a_common_python(lab):
    lab.publish("lib", "1", tag="cp312-cp312-macosx_11_0_arm64")
    lab.publish("lib", "1", "2", tag="cp312-cp312-manylinux_2_28_x86_64")
    lab.publish("lib", "3", tag="cp312-cp312-manylinux_2_35_x86_64")
    assert lab.one(platform=REMOTE, packages=("lib",)).packages == {"lib": "2"}
    linux, mac = lab.resolve(*(lab.request(platform=platform, packages=("lib>=1",)) for platform in (REMOTE, MAC)))
    assert (linux.python, mac.python) == ("3.12.1", "3.12.7")
    assert linux.packages == mac.packages == {"lib": "1"}
    assert linux.key != mac.key


@pytest.mark.parametrize(
    ("builds", "driver", "expected"),
    [
        (["", "+cpu", "+cu118", "+cu130"], None, "+cpu"),
        (["", "+cpu", "+cu118", "+cu126", "+cu130"], "535.104", "+cu126"),
        (["", "+cpu"], "580.1", ""),
    ],
)
def test_a_nodes_backends_share_the_torch_build_that_suits_it(lab, builds, driver, expected):
    lab.publish("torch", *(f"2.9.0{build}" for build in builds))
    platform = replace(local_platform(), driver=driver)
    cpu, cuda = lab.resolve(
        *(lab.request(packages=("torch==2.9.0",), platform=platform, backend=name) for name in ("cpu", "cuda"))
    )
    assert cpu == cuda
    assert lab.run(cuda, "import torch; print(torch.__version__)") == f"2.9.0{expected}"


def on_gpu(lab, capability, driver="580.1", backend="cuda"):
    gpus = frozenset([GpuTarget(capability, driver)] if backend == "cuda" else [])
    platform = replace(local_platform(), driver=driver)
    return lab.request(packages=("torch==2.13.0",), platform=platform, backend=backend, gpus=gpus)


@pytest.mark.parametrize(
    ("cards", "builds"),
    [
        ([("8.0",)], ["+cu130"]),
        ([("7.0",), ("7.0", "580.1", "cpu")], ["+cu126"] * 2),
        ([("8.0",), ("7.0", "590.2")], ["+cu126"] * 2),
        ([("8.0",), ("8.0", "535.1")], ["+cu126"] * 2),
        ([("10.0",), ("7.0",)], ["+cu130", "+cu126"]),
    ],
)
def test_a_sweeps_simulated_gpus_share_a_build_where_one_suits_them_all(lab, cards, builds):
    lab.publish("torch", "2.13.0+cpu", "2.13.0+cu126", "2.13.0+cu130")
    environments = lab.resolve(*(on_gpu(lab, *card) for card in cards))
    assert versions_of("torch", environments) == [f"2.13.0{build}" for build in builds]
    assert lab.resolution.drifting == ("torch-build",) * (len(set(builds)) > 1)
    assert ["confounded" in warning for warning in lab.resolution.warnings] == [True] * (len(set(builds)) > 1)


def test_a_plain_build_is_judged_by_the_cuda_that_it_brings(lab):
    lab.publish("nvidia-cuda-runtime", "13.0.96")
    lab.publish("torch", "2.13.0", requires=["nvidia-cuda-runtime==13.0.96"])
    lab.publish("torch", "2.13.0+cu126")
    assert versions_of("torch", lab.resolve(on_gpu(lab, "10.0"), on_gpu(lab, "7.0"))) == ["2.13.0", "2.13.0+cu126"]


def test_a_simulated_mac_resolves_a_torch_for_macos_14_for_another_mac(lab, monkeypatch):
    lab.publish("torch", "2.13.0", tag="py3-none-macosx_14_0_arm64")
    monkeypatch.setattr("orchestrator.environments.index.uv.sys", SimpleNamespace(platform="darwin"))
    mac = Platform(system="darwin", machine="arm64", pythons=("3.11.9",))
    assert lab.one(packages=("torch",), platform=mac).packages == {"torch": "2.13.0"}


def test_a_cpu_build_on_a_gpu_node_is_noted(lab):
    lab.publish("torch", "2.9.0+cpu")
    [note] = lab.one(packages=("torch",), platform=replace(local_platform(), driver="580.1")).notes
    assert "CPU build" in note


def test_an_old_torch_gets_numpy_1_unless_numpy_2_is_asked_for(lab):
    lab.publish("torch", "2.0.1", "2.5.0")
    lab.publish("numpy", "1.26.4", "2.1.0")
    assert versions_of("numpy", lab.axis("torch", "2.0.1", "2.5.0", packages=("numpy",))) == ["1.26.4"] * 2
    lab.publish("setuptools", "80", "84")
    packages = lab.one({"torch": "2.0.1"}, packages=("numpy>=2", "setuptools")).packages
    assert packages == {"torch": "2.0.1", "numpy": "2.1.0", "setuptools": "80"}


def test_nothing_is_built_where_nothing_is_named(lab, monkeypatch):
    prefix = lab.existing(*lab.publish("lib", "1"))
    monkeypatch.setenv("PATH", f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}")
    before = lab.one()
    assert (before.kind, before.packages) == ("inherited", {"lib": "1"})
    assert lab.run(before, "import sys; print(sys.prefix)") == str(prefix)
    assert not (lab.folder / "cache").exists()
    shutil.rmtree(prefix)
    lab.existing(*lab.publish("lib", "2"))
    assert lab.one().key != before.key


def test_a_command_that_bypasses_its_environment_is_warned_of(lab):
    lab.publish("lib", "1")
    lab.one(packages=("lib",), program="python3")
    assert lab.resolution.warnings == ()
    lab.one(packages=("lib",), program="python2.7")
    assert "not the Python of the cell's environment" in lab.resolution.warnings[0]
