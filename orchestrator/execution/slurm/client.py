"""sbatch, squeue, sinfo and scancel."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import OrchError
from orchestrator.redaction import redact

_ANSWER_SECONDS = 120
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


def submit(name: str, options: Sequence[str], command: Sequence[str], variables: Mapping[str, str], logs: Path) -> str:
    """Returns the job's id. `variables` travel in the job's environment, never in its script or a command line."""
    own = ["--parsable", f"--job-name={name}", "--export=ALL", "--no-requeue", f"--chdir={logs}", "--output=%j.log"]
    answer = _call("sbatch", *options, *own, script=f"#!/bin/sh\nexec {shlex.join(command)}\n", variables=variables)
    if not (ids := re.findall(r"^(\d+)(?:;.*)?$", answer, re.MULTILINE)):
        raise SlurmRefusal(f"sbatch named no job: {answer.strip()[-2000:]}")
    return str(ids[-1])


def _own_jobs(name: str) -> list[str]:
    return [f"--name={name}", f"--user={os.getuid()}"]


def statuses(name: str) -> dict[str, JobStatus]:
    """By id. Slurm forgets a job some minutes after its end."""
    listing = _call("squeue", "--noheader", "--all", "--states=all", *_own_jobs(name), "--format=%i|%T|%S|%r")
    rows = [line.strip().split("|", 3) for line in listing.splitlines() if line.count("|") >= 3]
    return {job: JobStatus(state, start.replace("N/A", ""), reason) for job, state, start, reason in rows}


def cancel(job: str) -> None:
    _call("scancel", job)


def cancelling_command(name: str) -> list[str]:
    return ["scancel", *_own_jobs(name)]


def slurm_nodes() -> list[SlurmNode]:
    """Each once for every partition that it is in."""
    listing = _call("sinfo", "--noheader", "--Node", "--format=%o|%P|%G|%f")
    rows = [line.strip().split("|") for line in listing.splitlines() if line.count("|") == 3]
    return [
        SlurmNode(address, partition, tuple(re.findall(r"\bgpu:([^:,(]+):\d", gres)), tuple(features.split(",")))
        for address, partition, gres, features in rows
    ]
