"""What a second environment costs when it differs from the first in one small package. Needs a package index."""

import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from orchestrator.environments.build.building import provide
from orchestrator.environments.platforms import local_platform
from orchestrator.environments.resolve.resolving import resolve
from orchestrator.records.environments import EnvironmentRequest

TORCHES = ("2.0.1", "2.13.0")  # the MANN matrix's, and the tests'
PACKAGES = ("numpy<2", "pillow==9.5.0")
PYTHON = "3.11"  # or each imageio would get the Python of its own time, and with it another torch
IMAGEIO = ("2.19.3", "2.31.1")


def disk_used(folder: Path) -> int:
    """Bytes, with each hard-linked file counted once."""
    found = (os.lstat(Path(top, name)) for top, folders, files in os.walk(folder) for name in (*folders, *files))
    return sum({status.st_ino: status.st_blocks * 512 for status in found}.values())


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Wall and CPU seconds, children included."""

    def clocks() -> tuple[float, float]:
        used = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
        return time.perf_counter(), sum(usage.ru_utime + usage.ru_stime for usage in used)

    before = clocks()
    work()
    after = clocks()
    return after[0] - before[0], after[1] - before[1]


def measure(torch: str, imageio: str, folder: Path) -> dict[str, float]:
    packages = (f"torch=={torch}", *PACKAGES)
    request = EnvironmentRequest(
        platform=local_platform(), workdir=folder, python=PYTHON, packages=packages, versions=(("imageio", imageio),)
    )
    variables: dict[str, str] = {}

    def build() -> None:
        environment = resolve([request], memory=folder / "memory").environments[request]
        variables.update(provide(environment, workdir=folder, variables=os.environ))

    before = disk_used(folder)
    wall, cpu = timed(build)
    _, importing = timed(lambda: subprocess.run(["python", "-c", "import torch, imageio"], env=variables, check=True))
    return {
        "Disk, MB": (disk_used(folder) - before) / 2**20,
        "Resolve and build, s": wall,
        "Resolve and build, CPU s": cpu,
        "First `import torch`, CPU s": importing,
    }


def compare(torch: str) -> None:
    outer = dict(os.environ)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(ORCH_CACHE=f"{scratch}/orch", UV_CACHE_DIR=f"{scratch}/uv")  # both start empty
        try:
            first, second = [measure(torch, version, Path(scratch)) for version in IMAGEIO]
        finally:
            os.environ.clear()
            os.environ.update(outer)
    print(f"\n| torch {torch} | First environment | Second | Ratio |\n|---|---|---|---|")
    for name in first:
        print(f"| {name} | {first[name]:.1f} | {second[name]:.1f} | {second[name] / first[name]:.1%} |")


def main() -> None:
    for torch in TORCHES:
        compare(torch)


if __name__ == "__main__":
    main()
