"""A real Podman with a storage of its own, which has the base image."""

import os
import shutil
import subprocess

from filelock import FileLock

from orchestrator.files import cache_folder
from tests.execution.containers.base_image import BASE, IMPORTING, base_archive
from tests.support import require

# crun and Podman's default limits fail inside the containers that CI runs in.
_SETTINGS = """
[engine]
runtime = "runc"
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
"""


def podman(variables, *words):
    done = subprocess.run(["podman", *map(str, words)], env={**os.environ, **variables}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def podman_variables():
    """The variables that point orch at this Podman."""
    require(all(map(shutil.which, ("podman", "runc", "debootstrap"))), "podman, runc and debootstrap")
    require(os.getuid() == 0, "root, for debootstrap")
    folder = cache_folder() / "test-podman"
    folder.mkdir(parents=True, exist_ok=True)
    variables = {
        "ORCH_ENGINE": "podman",
        "CONTAINERS_CONF": str(folder / "containers.conf"),
        "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
    }
    with FileLock(folder / "lock"):
        if not (folder / "storage.conf").exists():
            (folder / "containers.conf").write_text(_SETTINGS)
            storage = (
                f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/images"\nrunroot = "/run/orch-test-podman"\n'
            )
            (folder / "storage.conf").write_text(storage)
        if not podman(variables, "images", "--quiet", BASE):
            podman(variables, "import", *IMPORTING, base_archive(), BASE)
    return variables
