"""Keeps each pool's jobs in Slurm's queue, and says what they wait for."""

import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import InputError, OrchError
from orchestrator.execution.slurm import client
from orchestrator.execution.slurm.client import JobStatus, SlurmRefusal
from orchestrator.execution.slurm.pools import Pool
from orchestrator.execution.worker.output import last_lines
from orchestrator.phrases import counted
from orchestrator.redaction import redact

_QUICK_POLL_SECONDS = 3.0
_SLOW_POLL_SECONDS = 30.0  # the controller serves everyone
_MOST_FALSE_STARTS = 3
_ACTIVE = ("PENDING", "CONFIGURING", "RUNNING")
_ENDINGS = {"TIMEOUT": "reached its time limit", "PREEMPTED": "was pre-empted"}
_REASONS = {
    "Resources": "no node that suits it is free",
    "Priority": "other jobs are ahead of it",
    "PartitionTimeLimit": "its --time is over the partition's limit, so it may never start",
    "PartitionConfig": "its partition can't give what it asks for, so it may never start",
}


@dataclass
class Job:
    pool: Pool
    state: str = "PENDING"
    has_joined: bool = False


class Jobs:
    """All bear one name, by which they are cancelled."""

    def __init__(
        self, name: str, command: Sequence[str], variables: Mapping[str, str], logs: Path, say: Callable[[str], None]
    ) -> None:
        self._name, self._command, self._variables, self._logs, self._say = name, command, variables, logs, say
        self._sizes: dict[Pool, int] = {}
        self._allowed: dict[Pool, int] = {}  # where Slurm has refused one more
        self._plain: set[Pool] = set()  # where it has refused orch's defaults
        self._jobs: dict[str, Job] = {}
        self._false_starts: Counter[Pool] = Counter()
        self._pause = _QUICK_POLL_SECONDS
        self._next_poll = 0.0

    def keep(self, pools: Mapping[Pool, int]) -> None:
        """From now on these pools, and no others."""
        self._sizes = {pool: min(size, self._allowed.get(pool, size)) for pool, size in pools.items()}
        for job_id, job in self.active().items():
            if job.pool not in pools:
                self._cancel(job_id)
        self._fill()

    def active(self) -> dict[str, Job]:
        return {job_id: job for job_id, job in self._jobs.items() if job.state in _ACTIVE}

    def state(self, job_id: str) -> str:
        return self._jobs[job_id].state

    def note_joined(self, job_ids: Iterable[str]) -> None:
        for job in (self._jobs[job_id] for job_id in job_ids if not self._jobs[job_id].has_joined):
            job.has_joined = True
            self._false_starts[job.pool] = 0

    def tend(self, *, at_once: bool = False) -> None:
        """Looks at the queue, less often while nothing changes, and replaces the jobs that have ended."""
        if not at_once and time.monotonic() < self._next_poll:
            return
        self._pause = min(self._pause * 1.2, _SLOW_POLL_SECONDS)
        try:
            listed: dict[str, JobStatus] = {}
            for cluster in sorted({job.pool.cluster for job in self._jobs.values()}):
                listed |= client.statuses(self._name, cluster)
        except SlurmRefusal as error:
            self._say(f"Slurm doesn't answer, and orch will ask again: {error}")
        else:
            for job_id, job in self._jobs.items():
                if job.state in (*_ACTIVE, "COMPLETING"):
                    self._update(job_id, job, listed.get(job_id, JobStatus("GONE")))
            self._show_pending(listed)
            self._fill()
        self._next_poll = time.monotonic() + self._pause

    def _update(self, job_id: str, job: Job, status: JobStatus) -> None:
        # squeue hides how a job ended until its processes are gone, but for the reason.
        state = "TIMEOUT" if (status.state, status.reason) == ("COMPLETING", "TimeLimit") else status.state
        if state == job.state:
            return
        job.state, self._pause = state, _QUICK_POLL_SECONDS
        if state in (*_ACTIVE, "COMPLETING"):
            return
        with suppress(SlurmRefusal):
            if state in ("SUSPENDED", "STOPPED"):
                client.cancel(job_id)
        ending = _ENDINGS.get(state, f"ended ({state})")
        self._false_starts[job.pool] += not job.has_joined and state not in ("PREEMPTED", "SUSPENDED")
        if self._false_starts[job.pool] >= _MOST_FALSE_STARTS:
            raise OrchError(
                f"{_MOST_FALSE_STARTS} Slurm jobs for {job.pool.name} ended before they joined. "
                f"The last, {job_id}, {ending}. {'' if state == 'CANCELLED' else self._last_words(job_id)}"
            )
        self._say(f"Slurm job {job_id} for {job.pool.name} {ending}. Another takes its place.")

    def _last_words(self, job_id: str) -> str:
        try:
            said = last_lines(redact((self._logs / f"{job_id}.log").read_text(errors="replace")), 12)
        except OSError:
            return f"It left no log in {self._logs}. Set ORCH_HOME to a folder that the compute nodes can write to."
        needs = "Compute nodes must see this installation of orch, and reach this machine (`slurm.host` says where)."
        return f"{needs} It said:\n{said}"

    def _show_pending(self, listed: Mapping[str, JobStatus]) -> None:
        for job_id, job in self.active().items():
            if job.state == "PENDING" and (status := listed[job_id]).reason not in ("", "None"):
                meaning = f" ({_REASONS[status.reason]})" if status.reason in _REASONS else ""
                start = f" Slurm expects it to start on {status.start[:10]}." if status.start else ""
                self._say(f"Slurm job {job_id} for {job.pool.name} is pending: {status.reason}{meaning}.{start}")

    def _fill(self) -> None:
        """In turns, so that a limit on a user's jobs leaves no pool without one."""
        submitted: dict[Pool, list[str]] = {}
        while True:
            present = Counter(job.pool for job in self.active().values())
            if not (short := [pool for pool, size in self._sizes.items() if present[pool] < size]):
                break
            pool = min(short, key=lambda pool: present[pool])
            if job_id := self._submit(pool, present[pool]):
                submitted.setdefault(pool, []).append(job_id)
        for pool, job_ids in submitted.items():
            self._next_poll = time.monotonic() + _QUICK_POLL_SECONDS
            jobs = f"{counted(len(job_ids), 'Slurm job')} for {pool.name} ({', '.join(job_ids)})"
            self._say(f"Submitted {jobs}: sbatch {shlex.join(self._options(pool))}")

    def _options(self, pool: Pool) -> tuple[str, ...]:
        return pool.plainer if pool in self._plain else pool.options

    def _submit(self, pool: Pool, present: int) -> str | None:
        options = self._options(pool)
        command = [*self._command, pool.name, str(0 if pool in self._plain else pool.spare_cpus), pool.cluster]
        try:
            job_id = client.submit(self._name, options, pool.cluster, command, self._variables, self._logs)
        except SlurmRefusal as error:
            if not present and pool.plainer not in ((), options):
                self._say(f"Slurm refused `sbatch {shlex.join(options)}`, so orch asks for less: {error}")
                self._plain.add(pool)
                return None
            if not present:
                kind = OrchError if any(job.pool == pool for job in self._jobs.values()) else InputError
                raise kind(
                    f"Slurm refused `sbatch {shlex.join(options)}`:\n{error}\n"
                    f"Say what it needs in the matrix, under `slurm.options` or `slurm.accelerators.{pool.name}`."
                ) from None
            self._sizes[pool] = self._allowed[pool] = present
            self._say(f"Going on with {counted(present, 'job')} for {pool.name}, as Slurm refused another: {error}")
            return None
        self._jobs[job_id] = Job(pool)
        return job_id

    def _cancel(self, job_id: str) -> None:
        self._jobs[job_id].state = "CANCELLED"
        with suppress(SlurmRefusal):  # it is cancelled again at the end
            client.cancel(job_id)
