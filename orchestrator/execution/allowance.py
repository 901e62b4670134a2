"""The CPUs and the memory that this process may use: its machine's, within its control groups and its Slurm job."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    quotas = [*_group_limits("", "cpu.max"), *_group_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    limits += [quota // period for quota, period in quotas]
    return max(1, min(*limits, _of_job("CPUS_ON_NODE") or limits[0]))


def usable_memory() -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [
        size for (size,) in (*_group_limits("", "memory.max"), *_group_limits("memory", "memory.limit_in_bytes"))
    ]
    mebibytes = _of_job("MEM_PER_NODE") or _of_job("MEM_PER_CPU") * _of_job("CPUS_ON_NODE")
    return min(filter(None, [*limits, mebibytes * 2**20]))


def _of_job(name: str) -> int:
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0


def _group_limits(controller: str, *names: str) -> Iterator[list[int]]:
    """Of this process's group and of each above it: Slurm limits a job, not its tasks. Version 2's controller is ""."""
    own = Path()
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(path.lstrip("/")) if controller in controllers.split(",") else own
    for group in (own, *own.parents):
        with suppress(OSError, ValueError):  # no limit is "max", or -1
            numbers = [
                int(word) for name in names for word in (_GROUPS / controller / group / name).read_text().split()
            ]
            if min(numbers) > 0:
                yield numbers
