"""What the tests' Slurm can't do, with simulated programs: limits on a user's jobs, and a controller that is busy."""

import os

import pytest

from orchestrator.execution.slurm.jobs import Jobs
from orchestrator.execution.slurm.pools import Pool

A100, V100 = Pool("A100", ()), Pool("V100", ())
THREE_JOBS_A_USER = """
echo >> "$0.count"; count=$(wc -l < "$0.count")
[ "$count" -le 3 ] || { echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1; }
echo "Welcome to the cluster"; echo "$((100 + count));main"
"""


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)

    write("sbatch", THREE_JOBS_A_USER)
    return write


def test_under_a_limit_every_pool_gets_a_job_and_the_sweep_goes_on(simulate, tmp_path):
    said = []
    jobs = Jobs("orch-test", ["true"], {}, tmp_path, said.append)
    for _ in range(2):
        jobs.keep({A100: 3, V100: 2})
    assert {job_id: job.pool for job_id, job in jobs.active().items()} == {"101": A100, "102": V100, "103": A100}
    assert sum("QOSMaxSubmitJobPerUserLimit" in line for line in said) == 2


def test_no_job_is_given_up_while_the_controller_does_not_answer(simulate, tmp_path):
    simulate("squeue", "echo 'squeue: error: Socket timed out on send/recv operation' >&2; exit 1")
    said = []
    jobs = Jobs("orch-test", ["true"], {}, tmp_path, said.append)
    jobs.keep({A100: 1})
    jobs.tend(at_once=True)
    assert list(jobs.active()) == ["101"] and "Socket timed out" in said[-1]
