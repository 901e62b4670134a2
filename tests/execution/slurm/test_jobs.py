"""What the tests' Slurm can't do, with simulated programs: a site's limits, other clusters, a busy controller."""

import os
import subprocess

import pytest

from orchestrator.execution.slurm import client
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


def test_a_site_that_refuses_orchs_defaults_gets_plain_jobs(simulate, tmp_path):
    simulate("sbatch", 'case "$*" in *--mem*) echo "no --mem here" >&2; exit 1;; esac; cat > "$0.script"; echo 7')
    said = []
    Jobs("orch-test", ["node"], {}, tmp_path, said.append).keep({Pool("cpu", ("-c4", "--mem=9G"), 3, ("-c1",)): 1})
    assert "no --mem here" in said[0] and said[1].endswith("(7): sbatch -c1")
    assert "node cpu 0" in (tmp_path / "sbatch.script").read_text()


def test_jobs_of_one_number_on_two_clusters_are_followed_and_cancelled_there(simulate, tmp_path):
    simulate("sbatch", 'echo "7;${1#-M}"')
    simulate(
        "squeue", 'case "$*" in *s=a\\ *) echo "CLUSTER: a"; echo "7|RUNNING||";; *s=b*) echo "7|PENDING||";; esac'
    )
    simulate("scancel", 'echo "$1 $2" >> "$0.calls"')
    first, second = Pool("A100", ("-Ma",)), Pool("V100", ("-Mb",))
    jobs = Jobs("orch-test", ["true"], {}, tmp_path, print)
    jobs.keep({first: 1, second: 1})
    jobs.tend(at_once=True)
    assert {key: job.state for key, job in jobs.active().items()} == {"7.a": "RUNNING", "7.b": "PENDING"}
    jobs.keep({first: 1})
    subprocess.run(client.cancelling_command("orch-test", ["a", "b"]), check=True)
    calls = (tmp_path / "scancel.calls").read_text().splitlines()
    assert calls == ["--clusters=b 7", "--clusters=a --name=orch-test", "--clusters=b --name=orch-test"]


def test_what_sinfo_says_of_gpus(simulate):
    listed = ["gpu:4(S:0-1)", "gpu:a100:2(S:0),gpu:1g.5gb:7", "gpu:2080ti:8,shard:gpu:16", "(null)"]
    simulate("sinfo", "".join(f"echo 'n|p|{gres}|(null)|8|1000|up'\n" for gres in listed) + "echo 'n|q|||8|1|inact'")
    found = [(node.gpu_types, node.gpus) for node in client.slurm_nodes("")]
    assert found == [((), 4), (("a100", "1g.5gb"), 9), (("2080ti",), 8), ((), 0)]
