"""Simulated control groups, laid out as Slurm's are."""

import os

import pytest

from orchestrator.execution import allowance

JOB = "system.slice/slurmstepd.scope/job_7"
VERSION_2 = {
    "self": f"0::/{JOB}/step_batch/user/task_0\n",
    f"{JOB}/step_batch/user/task_0/memory.max": "max\n",
    f"{JOB}/step_batch/user/task_0/cpu.max": "max 100000\n",
    f"{JOB}/memory.max": "5000\n",
    f"{JOB}/cpu.max": "350000 100000\n",
    "system.slice/slurmstepd.scope/job_8/memory.max": "1\n",
}
VERSION_1 = {
    "self": "4:memory:/slurm/job_7/step_batch\n2:cpu,cpuacct:/slurm/job_7\n1:cpuset:/other\n0::/\n",
    "memory/memory.limit_in_bytes": "9223372036854771712\n",
    "memory/slurm/job_7/memory.limit_in_bytes": "5000\n",
    "cpu/cpu.cfs_quota_us": "-1\n",
    "cpu/cpu.cfs_period_us": "100000\n",
    "cpu/slurm/job_7/cpu.cfs_quota_us": "350000\n",
    "cpu/slurm/job_7/cpu.cfs_period_us": "100000\n",
}
CONTAINER = {"self": "0::/docker/hidden\n", "memory.max": "5000\n", "cpu.max": "300000 100000\n"}


@pytest.mark.parametrize("files", [VERSION_2, VERSION_1, CONTAINER])
def test_the_tightest_limit_of_the_groups_above_this_process_counts(tmp_path, monkeypatch, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(allowance, "_GROUPS", tmp_path)
    monkeypatch.setattr(allowance, "_MEMBERSHIPS", tmp_path / "self")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (allowance.usable_cpus(), allowance.usable_memory()) == (3, 5000)
