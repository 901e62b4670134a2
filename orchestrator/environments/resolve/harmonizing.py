"""Gives each package that no axis names one version in all cells, so that it can't pass for an axis."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from packaging.version import Version

from orchestrator.environments.resolve.locking import limited
from orchestrator.environments.resolve.locks import Lock
from orchestrator.environments.resolve.solver import Solver
from orchestrator.environments.torch_builds import is_torch_library, public_version
from orchestrator.environments.versions import is_version
from orchestrator.records.environments import TORCH_COMPANIONS

_DEEPEST_DESCENT = 8  # rounds of stepping down in search of a version that no cell chose


def differing(contents: Iterable[Mapping[str, str]], axes: Collection[str]) -> dict[str, list[str]]:
    """The packages with several versions, oldest first. One that only some cells need isn't among them."""
    seen: dict[str, set[str]] = {}
    for packages in contents:
        for name, version in packages.items():
            seen.setdefault(name, set()).add(public_version(version))
    return {
        name: sorted(versions, key=lambda version: Version(version if is_version(version) else "0"))
        for name, versions in sorted(seen.items())
        if len(versions) > 1 and name not in axes and not is_torch_library(name)
    }


def harmonize(locks: Sequence[Lock], solver: Solver, axes: Collection[str]) -> list[Lock]:
    locks, tried = list(locks), set[str]()

    def still_open() -> dict[str, list[str]]:
        found = differing((lock.packages for lock in locks), axes).items()
        return {name: versions for name, versions in found if name not in tried and all(map(is_version, versions))}

    # Most differences are of one kind, an upper bound in some cell, and one round settles them all.
    oldest = [f"{name}=={versions[0]}" for name, versions in still_open().items() if name not in TORCH_COMPANIONS]
    if len(oldest) > 1:
        locks = _all_limited(locks, oldest, solver) or locks
    while open_names := still_open():
        name, versions = next(iter(open_names.items()))
        tried.add(name)
        locks = _agree_on(name, versions, locks, solver) or locks
    return locks


def _agree_on(name: str, versions: list[str], locks: list[Lock], solver: Solver) -> list[Lock] | None:
    for version in versions:
        if agreed := _all_limited(locks, [f"{name}=={version}"], solver):
            return agreed
    # Stepping down would end at a torchvision so old that it doesn't yet say which torch it was built for.
    for _ in range(0 if name in TORCH_COMPANIONS else _DEEPEST_DESCENT):
        lowered = _all_limited(locks, [f"{name}<={versions[0]}"], solver)
        if lowered is None:
            return None
        locks, versions = lowered, differing((lock.packages for lock in lowered), ()).get(name, [])
        if not versions:
            return locks
    return None


def _all_limited(locks: Sequence[Lock], limits: list[str], solver: Solver) -> list[Lock] | None:
    results = []
    for lock in locks:
        if (within := limited(lock, limits, solver)) is None:
            return None
        results.append(within)
    return results
