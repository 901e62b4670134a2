"""A private Ray whose head is the driver's machine, and whose other nodes are Slurm jobs."""

import math
import os
import shutil
import socket
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import InputError, OrchError
from orchestrator.execution.ray.addresses import address_towards, is_loopback, main_address
from orchestrator.execution.ray.cluster import Cluster
from orchestrator.execution.ray.link import Link
from orchestrator.execution.ray.roster import Roster
from orchestrator.execution.ray.settings import OWN_NODES, own_code_variables
from orchestrator.execution.scheduling.queueing import POOL_LABEL
from orchestrator.execution.slurm import client, job_node
from orchestrator.execution.slurm.client import SlurmNode, SlurmRefusal
from orchestrator.execution.slurm.job_node import JOB_INFIX, JOB_LABEL
from orchestrator.execution.slurm.jobs import Jobs
from orchestrator.execution.slurm.options import with_defaults
from orchestrator.execution.slurm.pools import DEFAULT_JOBS, Pool, clusters_in, pools_for
from orchestrator.records.cells import CellSettings, Resources, SlurmSettings
from orchestrator.records.tasks import CellTask, Node

_MOST_TIME_LIMITS = 3  # that one cell may run into
_NODES_TRIED = 3
_WITHOUT_A_DRIVER = {"RAY_gcs_rpc_server_reconnect_timeout_s": "30"}  # after which a job ends by itself


class JobRoster(Roster):
    def __init__(self, jobs: Jobs) -> None:
        super().__init__()
        self.jobs = jobs
        self._lost_in: dict[str, set[str]] = defaultdict(set)  # job ids, by cell

    def refresh(self, link: Link, *, suspect: Node | None = None) -> list[Node]:
        self.jobs.tend(at_once=suspect is not None)
        nodes = super().refresh(link, suspect=suspect)
        self.jobs.note_joined(node.labels[JOB_LABEL] for node in nodes)
        return nodes

    def joined_pools(self, link: Link) -> set[Pool]:
        return {self.jobs.active()[node.labels[JOB_LABEL]].pool for node in self.refresh(link)}

    def takes_cells(self, labels: Mapping[str, str]) -> bool:
        return labels.get(JOB_LABEL) in self.jobs.active()

    def expects_nodes(self) -> bool:
        return not all(job.has_joined for job in self.jobs.active().values())

    def was_taken_away(self, node: Node) -> bool:
        self.jobs.tend(at_once=True)
        return not self.takes_cells(node.labels)

    def as_recorded(self, node: Node) -> Node:
        """Two jobs on one machine are one node to the analysis, and tomorrow's job is no change."""
        labels = {name: value for name, value in node.labels.items() if name not in (JOB_LABEL, POOL_LABEL)}
        return replace(node, name=node.name.rpartition(JOB_INFIX)[0], labels=labels)

    def note_loss(self, task: CellTask, node: Node) -> None:
        self._lost_in[task.id].add(node.labels[JOB_LABEL])
        if [self.jobs.state(job) for job in self._lost_in[task.id]].count("TIMEOUT") >= _MOST_TIME_LIMITS:
            raise OrchError(
                f"{task.cell.label} ran into Slurm's time limit {_MOST_TIME_LIMITS} times, and a cell can't outlast "
                "its job. Give a longer --time in `slurm.options`, and run again to resume."
            )


class SlurmCluster(Cluster):
    """Nothing starts before `provide`. The jobs' logs lie under `folder` while they run."""

    def __init__(self, folder: Path, say: Callable[[str], None], *, jobs: int | None = None) -> None:
        if not shutil.which("sbatch"):
            raise InputError("--slurm needs sbatch, which isn't on the PATH. Run orch on the cluster's login node.")
        super().__init__("local", jobs=jobs)
        self.is_remote = True
        self._name = f"orch-{uuid.uuid4().hex[:8]}"
        self._logs, self._say = folder.absolute() / self._name, say
        self._slurm_nodes: list[SlurmNode] = []
        self._clusters = [""]
        self._host: str | None = None
        self._pools: dict[Pool, int] = {}
        self._given_up: set[Pool] = set()
        self._job_roster: JobRoster | None = None

    def provide(
        self, cells: Sequence[CellSettings], resources: Resources, settings: SlurmSettings, seconds: float = math.inf
    ) -> None:
        """Has jobs for these cells and no others, and waits for one of each pool. One that takes longer is dropped."""
        settings = with_defaults(settings, os.environ)
        if self._host is None:
            self._clusters = clusters_in(settings)
            try:
                self._slurm_nodes = [node for cluster in self._clusters for node in client.slurm_nodes(cluster)]
            except SlurmRefusal as error:
                raise OrchError(f"Slurm doesn't answer: {error}") from None
            self._host = _own_address(settings.host) if settings.host else _towards_nodes(self._slurm_nodes)
        most = min(settings.jobs or DEFAULT_JOBS, self._jobs or sys.maxsize)
        pools = pools_for(cells, resources, replace(settings, jobs=most), self._slurm_nodes)
        self._pools = {pool: size for pool, size in pools.items() if pool not in self._given_up}
        roster, deadline = self._remote(), time.monotonic() + seconds
        roster.jobs.keep(self._pools)
        while missing := self._pools.keys() - roster.joined_pools(self._started()):
            if time.monotonic() > deadline:
                self._say(f"No job for {', '.join(sorted(pool.name for pool in missing))} joined within --wait.")
                self._given_up |= missing
                self._pools = {pool: size for pool, size in self._pools.items() if pool not in missing}
                roster.jobs.keep(self._pools)
            time.sleep(1)

    def start(self) -> None:
        """The head's address depends on the matrix."""

    def close(self) -> None:
        super().close()
        self._job_roster = None
        shutil.rmtree(self._logs, ignore_errors=True)

    def _started(self) -> Link:
        # The bridge's guard cancels the jobs, so that also happens after `kill -9`.
        cancelling = client.cancelling_command(self._name, self._clusters)
        self._link = self._link or Link(None, 0, 0, host=self._host, clean_up=cancelling)
        return self._link

    def _remote(self) -> JobRoster:
        if self._job_roster is None:
            link = self._started()
            link.wait_until_ready()
            self._logs.mkdir(parents=True, exist_ok=True)
            command = [sys.executable, "-m", job_node.__name__, link.head]
            variables = OWN_NODES | _WITHOUT_A_DRIVER | own_code_variables() | {"RAY_AUTH_TOKEN": link.token}
            self._job_roster = JobRoster(Jobs(self._name, command, variables, self._logs, self._say))
            self._job_roster.jobs.keep(self._pools)
        return self._job_roster


def _own_address(host: str) -> str:
    try:
        with socket.socket() as bound:
            bound.bind((host, 0))
            return str(bound.getsockname()[0])
    except (OSError, TypeError):
        raise InputError(f"'slurm.host' is {host}, which isn't this machine. Correct or remove it.") from None


def _towards_nodes(nodes: Sequence[SlurmNode]) -> str:
    """A login node often has a public address too, which compute nodes can't reach."""
    hosts, found = list(dict.fromkeys(node.address for node in nodes)), []
    for host in hosts[:_NODES_TRIED]:
        with suppress(OSError):
            found.append(address_towards(host))
    if found and len(found) == len(hosts) and all(map(is_loopback, found)):
        return "127.0.0.1"  # a Slurm of one machine
    return next((address for address in found if not is_loopback(address)), None) or main_address()
