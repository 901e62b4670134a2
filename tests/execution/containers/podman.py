"""A real Podman with a storage of its own and a base image that is built here, so no image registry is needed."""

import os
import shutil
import subprocess
import tempfile

from filelock import FileLock

from orchestrator.files import cache_folder
from tests.support import require

BASE = "localhost/orch-test-base:bookworm"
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
    """The variables that point orch at this Podman. The first call takes a minute, for debootstrap."""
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
            _build_base(variables)
    return variables


def _build_base(variables):
    with tempfile.TemporaryDirectory() as scratch:
        bootstrap = ["debootstrap", "--variant=minbase", "--include=python3", "bookworm", f"{scratch}/root"]
        subprocess.run(bootstrap, check=True, capture_output=True)
        pack = ["tar", "-C", f"{scratch}/root", "--exclude=./var/cache/apt", "-cf", f"{scratch}/base.tar", "."]
        subprocess.run(pack, check=True)
        podman(variables, "import", "--change=ENV PATH=/usr/local/bin:/usr/bin:/bin", f"{scratch}/base.tar", BASE)


if __name__ == "__main__":
    podman_variables()
