"""Which build of a torch release suits a node, and which packages belong to that build."""

import re
from collections.abc import Collection, Mapping

from orchestrator.environments.interpreters import numbers
from orchestrator.records.notes import Note

_LIBRARY = re.compile(
    r"(pytorch-)?triton(-\w+)?|cuda-(bindings|pathfinder|toolkit)|nvidia-(cu(?!le)\w+|cuda-\w+|nccl|nvjitlink|nvshmem|nvtx)(-cu\d+)?"
)
_OLDEST_DRIVER = {13: 580, 12: 525, 11: 450, 10: 440}  # by CUDA's major version
_FIRST_TORCH_FOR_NUMPY_2 = (2, 3)


def is_torch_library(name: str) -> bool:
    """Whether a package comes with a torch build, and so moves with it."""
    return bool(_LIBRARY.fullmatch(name))


def public_version(version: str) -> str:
    return version.partition("+")[0]


def build_of(version: str) -> str:
    """Such as "cu118" or "cpu"; empty for an index's plain build."""
    return version.partition("+")[2]


def cuda_of(build: str) -> str | None:
    tag = re.match(r"cu(\d{1,2})(\d)(?!\d)", build)
    return f"{tag[1]}.{tag[2]}" if tag else None


def suitable_build(builds: Collection[str], driver: str | None) -> str | None:
    """The best of a release's builds for a node. It doesn't depend on the backend, so that a node's cells share it."""
    usable = [build for build in builds if (cuda := cuda_of(build)) and driver and runs_on(cuda, driver)]
    newest = sorted(usable, key=lambda build: numbers(cuda_of(build) or ""))[-1:]
    return next((build for build in ([*newest, ""] if driver else ["cpu", ""]) if build in builds), None)


def runs_on(cuda: str, driver: str) -> bool:
    major = numbers(cuda)[0]
    return numbers(driver) >= (_OLDEST_DRIVER.get(major, 0 if major < 10 else max(_OLDEST_DRIVER.values())),)


def driver_warning(packages: Mapping[str, str], driver: str | None) -> Note | None:
    """Says so where the only torch build to be had can't use a node's GPU."""
    if not driver or "torch" not in packages:
        return None
    build = build_of(packages["torch"])
    runtimes = (version for name, version in packages.items() if name.startswith("nvidia-cuda-runtime"))
    cuda = cuda_of(build) or next(runtimes, None)
    if build == "cpu":
        return Note("torch-is-cpu-build", version=packages["torch"])
    if cuda is None or runs_on(cuda, driver):
        return None
    return Note("torch-needs-newer-driver", version=packages["torch"], driver=driver)


def undeclared_limits(packages: Mapping[str, str]) -> list[str]:
    """What a torch release needs but doesn't declare."""
    if "torch" in packages and numbers(packages["torch"]) < _FIRST_TORCH_FOR_NUMPY_2:
        # NumPy 2 makes `Tensor.numpy()` fail, and libraries of that time import the pkg_resources of older setuptools.
        return ["numpy<2", "setuptools<81"]
    return []
