"""`pytest -m gpu` must run on a borrowed machine, where orch isn't installed."""

import os
import subprocess
import sys
import venv
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement

from tests.support import ROOT

FURTHER = ["pydantic", "pyyaml", "rich", "tomlkit"]


def with_dependencies(names):
    found, waiting = {}, list(names)
    while waiting:
        package = distribution(waiting.pop())
        if package.name not in found:
            found[package.name] = package
            needs = map(Requirement, package.requires or ())
            waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return found.values()


@pytest.mark.parametrize(
    ("further", "test"),
    [
        ([], "test_probe_on_device.py::test_the_device_and_the_gradients_norm_are_recorded"),
        (
            ["pydantic", "pyyaml", "rich", "tomlkit"],
            "test_comparison.py::test_the_cpu_and_the_device_train_alike[resnet]",
        ),
    ],
)
def test_the_gpu_tests_need_few_packages_and_no_ray(tmp_path, further, test):
    venv.create(tmp_path / "bare", symlinks=True)
    packages = tmp_path / "bare/lib/python{}.{}/site-packages".format(*sys.version_info)
    for package in with_dependencies(["torch", "numpy", "pytest", *further]):
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(package.locate_file(top))
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST", "PYTHONPATH"))}
    words = ["-m", "pytest", "-m", "gpu", "-p", "no:cacheprovider", f"tests/gpu/{test}"]
    options = {"cwd": ROOT, "env": variables | {"ORCH_TEST_DEVICE": "cpu"}, "capture_output": True, "text": True}
    done = subprocess.run([tmp_path / "bare/bin/python", *words], **options)
    summary = done.stdout.splitlines()[-1]
    assert done.returncode == 0, done.stdout + done.stderr
    assert "passed" in summary and "skipped" not in summary and "warning" not in summary, done.stdout
    assert ("| The CPU against the device: resnet | same" in done.stdout) == bool(further)
