"""Which build of a torch release suits a node, and which packages belong to that build."""

import re
from collections.abc import Collection, Iterable, Mapping

from orchestrator.environments.interpreters import numbers
from orchestrator.records.environments import GpuTarget
from orchestrator.records.notes import Note

_LIBRARY = re.compile(
    r"(pytorch-)?triton(-\w+)?|cuda-(bindings|pathfinder|toolkit)|nvidia-(cu(?!le)\w+|cuda-\w+|nccl|nvjitlink|nvshmem|nvtx)(-cu\d+)?"
    r"|libtorch|pytorch-(cpu|gpu|cuda|mutex)"  # conda's
)
_OLDEST_DRIVER = {13: 580, 12: 525, 11: 450, 10: 440}  # by CUDA's major version
# From this compute capability on, a GPU needs a build for at least this CUDA.
_OLDEST_CUDA = (((10, 0), (12, 8)), ((9, 0), (11, 8)), ((8, 0), (11, 0)))
# Builds on PyTorch's own index that serve old or very new cards, with their first and last known releases.
_PUBLISHED = {"cu128": ((2, 7), (2, 11)), "cu126": ((2, 6), (2, 14)), "cu118": ((2, 0), (2, 7))}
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


def cuda_version(packages: Mapping[str, str], torch_backend: str | None = None) -> str | None:
    """That of the packages' torch. PyPI's plain build tells it only by the libraries that it brings."""
    build = build_of(packages.get("torch", ""))
    runtimes = (version for name, version in packages.items() if name.startswith("nvidia-cuda-runtime"))
    found = None if build == "cpu" else cuda_of(build) or cuda_of(torch_backend or "") or next(runtimes, None)
    return found and ".".join(found.split(".")[:2])


def ranked_builds(builds: Collection[str], driver: str | None) -> list[str]:
    """Those of a release's builds that a node's driver may run, the best first."""
    usable = [build for build in builds if (cuda := cuda_of(build)) and driver and runs_on(cuda, driver)]
    newest_first = sorted(usable, key=lambda build: numbers(cuda_of(build) or ""), reverse=True)
    return [build for build in ([*newest_first, ""] if driver else ["cpu", ""]) if build in builds]


def has_kernels(torch: str, cuda: str, capability: str) -> bool:
    """For PyTorch's own builds, by its release notes. A card of unknown capability gets the benefit of the doubt."""
    card, toolkit = numbers(capability), numbers(cuda)
    if not card:
        return True
    if toolkit >= (12, 8):
        has_volta = toolkit < (13,) and (2, 8) <= numbers(torch)[:2] < (2, 11)
        return card >= ((7, 0) if has_volta else (7, 5))
    too_new = any(card >= since and toolkit < oldest for since, oldest in _OLDEST_CUDA)
    return not too_new and card >= ((5, 0) if toolkit >= (12,) else (3, 5))


def suits(torch: str, cuda: str | None, gpus: Iterable[GpuTarget]) -> bool:
    return cuda is None or all(
        has_kernels(torch, cuda, gpu.capability) and (not gpu.driver or runs_on(cuda, gpu.driver)) for gpu in gpus
    )


def published_build(torch: str, gpu: GpuTarget) -> str | None:
    """A build of this release that suits the GPU, and that PyTorch's own index is known to have."""
    offered = (build for build, (first, last) in _PUBLISHED.items() if first <= numbers(torch)[:2] <= last)
    return next((build for build in offered if suits(torch, cuda_of(build), [gpu])), None)


def runs_on(cuda: str, driver: str) -> bool:
    major = numbers(cuda)[0]
    return numbers(driver) >= (_OLDEST_DRIVER.get(major, 0 if major < 10 else max(_OLDEST_DRIVER.values())),)


def newest_cuda(driver: str | None) -> str | None:
    """A driver runs every build for its major version of CUDA."""
    return next((f"{major}.99" for major in _OLDEST_DRIVER if driver and runs_on(str(major), driver)), None)


def driver_warning(packages: Mapping[str, str], driver: str | None) -> Note | None:
    """Says so where the only torch build to be had can't use a node's GPU."""
    if not driver or "torch" not in packages:
        return None
    cuda = cuda_version(packages)
    if build_of(packages["torch"]) == "cpu":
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
