"""sbatch, squeue, sinfo and scancel."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import OrchError
from orchestrator.redaction import redact

_ANSWER_SECONDS = 120
_GPUS = re.compile(r"(?<![^,])gpu:(?:([^:,(]+):)?(\d+)(?![^,(])")  # the type, if any, and the count
# A user's defaults that would hide or spare orch's jobs, and the variables of a job that orch itself runs in.
_LEFT_OUT = re.compile(
    r"(SQUEUE|SINFO|SCANCEL)_.*|SBATCH_(WAIT|ARRAY_INX)|SLURM_(?!CONF|JWT).*|(CUDA|ROCR)_VISIBLE_DEVICES|RAY_.*"
)


class SlurmRefusal(OrchError):
    """One of Slurm's programs failed, with these words."""


@dataclass(frozen=True)
class JobStatus:
    state: str
    start: str = ""  # of a pending job, as Slurm expects it
    reason: str = ""


@dataclass(frozen=True)
class SlurmNode:
    address: str
    partition: str  # the default one ends in *
    gpu_types: tuple[str, ...]
    features: tuple[str, ...]
    cpus: int = 1
    mebibytes: int = 1  # Slurm's own value where none was configured
    gpus: int = 0
    cluster: str = ""  # empty for the login node's own


def _call(*words: str, script: str = "", variables: Mapping[str, str] | None = None) -> str:
    kept = {name: value for name, value in os.environ.items() if not _LEFT_OUT.fullmatch(name)}
    try:
        done = subprocess.run(
            words,
            input=script,
            env=kept | dict(variables or {}),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise SlurmRefusal(f"{words[0]} gave no answer in {_ANSWER_SECONDS} s") from None
    except OSError as error:
        raise SlurmRefusal(f"{words[0]}: {error.strerror}") from None
    if done.returncode:
        raise SlurmRefusal(redact(done.stderr.strip()[-2000:]) or f"{words[0]} ended with status {done.returncode}")
    return done.stdout


def job_key(number: str, cluster: str) -> str:
    """Two clusters may give out one number."""
    return f"{number}.{cluster}" if cluster else number


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def submit(
    name: str, options: Sequence[str], cluster: str, command: Sequence[str], variables: Mapping[str, str], logs: Path
) -> str:
    """Returns the job's key. `variables` travel in the job's environment, never in its script or a command line."""
    own = ["--parsable", f"--job-name={name}", "--export=ALL", "--no-requeue", f"--chdir={logs}"]
    own.append(f"--output={job_key('%j', cluster)}.log")
    answer = _call("sbatch", *options, *own, script=f"#!/bin/sh\nexec {shlex.join(command)}\n", variables=variables)
    if not (ids := re.findall(r"^(\d+)(?:;.*)?$", answer, re.MULTILINE)):
        raise SlurmRefusal(f"sbatch named no job: {answer.strip()[-2000:]}")
    return job_key(ids[-1], cluster)


def _own_jobs(name: str, cluster: str) -> list[str]:
    return [*_on(cluster), f"--name={name}", f"--user={os.getuid()}"]


def statuses(name: str, cluster: str) -> dict[str, JobStatus]:
    """By key. Slurm forgets a job some minutes after its end."""
    listing = _call("squeue", "--noheader", "--all", "--states=all", *_own_jobs(name, cluster), "--format=%i|%T|%S|%r")
    rows = [line.strip().split("|", 3) for line in listing.splitlines() if line.count("|") >= 3]
    return {job_key(job, cluster): JobStatus(state, start.replace("N/A", ""), why) for job, state, start, why in rows}


def cancel(job: str) -> None:
    number, _, cluster = job.partition(".")
    _call("scancel", *_on(cluster), number)


def cancelling_command(name: str, clusters: Iterable[str]) -> list[str]:
    return ["/bin/sh", "-c", "; ".join(shlex.join(["scancel", *_own_jobs(name, cluster)]) for cluster in clusters)]


def slurm_nodes(cluster: str) -> list[SlurmNode]:
    """Each once for every partition that it is in, if that takes jobs."""
    listing = _call("sinfo", *_on(cluster), "--noheader", "--Node", "--format=%o|%P|%G|%f|%c|%m|%a")
    rows = [line.strip().split("|") for line in listing.splitlines() if line.count("|") == 6]
    return [
        SlurmNode(
            address,
            partition,
            gpu_types=tuple(kind for kind, _ in _GPUS.findall(gres) if kind),
            features=tuple(features.split(",")),
            cpus=int(cpus.rstrip("+")),
            mebibytes=int(memory.rstrip("+")),
            gpus=sum(int(count) for _, count in _GPUS.findall(gres)),
            cluster=cluster,
        )
        for address, partition, gres, features, cpus, memory, state in rows
        if state == "up" or partition.endswith("*")
    ]
