"""The files of a base image, made here so that no image registry is needed."""

import os
import shutil
import subprocess
import tempfile

from filelock import FileLock

from orchestrator.files import cache_folder
from tests.support import require

BASE = "localhost/orch-test-base:bookworm"
IMPORTING = ["--change=ENV PATH=/usr/local/bin:/usr/bin:/bin"]
_UNUSED = ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale", "usr/share/man")


def base_archive():
    """The first call takes a minute, for debootstrap."""
    require(shutil.which("debootstrap") and os.getuid() == 0, "debootstrap and root")
    archive = cache_folder() / "test-base-image.tar"
    archive.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(archive.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        if not archive.exists():
            bootstrap = ["debootstrap", "--variant=minbase", "--include=python3", "bookworm", f"{scratch}/root"]
            subprocess.run(bootstrap, check=True, capture_output=True)
            left_out = [f"--exclude=./{folder}" for folder in _UNUSED]
            subprocess.run(["tar", "-C", f"{scratch}/root", *left_out, "-cf", f"{scratch}/base.tar", "."], check=True)
            os.rename(f"{scratch}/base.tar", archive)
    return archive
