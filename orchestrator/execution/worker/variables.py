"""The environment variables that a cell gets."""

import os
import re
import socket
import sys
from collections.abc import Mapping
from pathlib import Path

from orchestrator.execution.hardware import installed_gpus, visible_gpus
from orchestrator.records.tasks import CellTask, Node

# With these, Lightning and torch would take the cell for one rank of the job that orch itself runs in.
OUTER_JOB = re.compile(
    r"(SLURM|OMPI|PMIX?|TORCHELASTIC|PET)_.*|((LOCAL|GROUP|ROLE|NODE)_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|ROLE_NAME"
)
_RAY_WORKER = re.compile(r"RAY_.*|SPT_NOENV|PYTHONBREAKPOINT|PYTHONPATH")
THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def node_variables() -> dict[str, str]:
    """Those that this node's Ray was started with, less Ray's own. They include its token."""
    return {name: value for name, value in os.environ.items() if not _RAY_WORKER.fullmatch(name)}


def inherited_variables(variables: Mapping[str, str], workdir: Path, copy: Path) -> dict[str, str]:
    kept = {name: value for name, value in variables.items() if not OUTER_JOB.fullmatch(name)}
    if "PYTHONPATH" in kept:
        kept["PYTHONPATH"] = os.pathsep.join(_in_copy(entry, workdir, copy) for entry in kept["PYTHONPATH"].split(":"))
    return kept | {"PWD": str(copy)}


def _in_copy(entry: str, workdir: Path, copy: Path) -> str:
    if entry.startswith("/") and (path := Path(entry).resolve()).is_relative_to(workdir):
        own = copy / path.relative_to(workdir)
        return str(own) if own.exists() else entry
    return entry


def cell_gpus(task: CellTask, node: Node, from_ray: str) -> str:
    """For CUDA_VISIBLE_DEVICES. By UUID, since CUDA numbers the cards otherwise than nvidia-smi does."""
    if task.placement.backend != "cuda":
        return ""
    gpus = node.assigned or ([] if "MIG-" in from_ray else visible_gpus(installed_gpus(), from_ray))
    # torch 1.13 counts no GPU where they are named by UUID. CUDA_DEVICE_ORDER makes the numbers agree.
    by_number = task.environment.packages.get("torch", "").startswith("1.13.")
    return ",".join(gpu.index if by_number else gpu.uuid for gpu in gpus) or from_ray


def cell_variables(task: CellTask, gpus: str) -> dict[str, str]:
    """What orch sets, in a process or a container. The matrix's `env` has the last word, but for the hidden GPUs."""
    variables = {"WANDB_MODE": "offline", "PYTHONUNBUFFERED": "1"}
    variables["PET_MASTER_PORT"] = str(_free_port())  # or each cell's torchrun would take the same one
    variables |= dict.fromkeys(THREADS, str(task.placement.threads))
    if task.settings.world_size:
        variables |= _rank_variables(task.settings.world_size)
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if task.asked_backend in ("cpu", "mps") else {}
    if gpus:
        variables["ORCH_PROBE_GPUS"] = "" if task.placement.runtime == "container" else gpus  # which sees no other
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    return variables | {"CUDA_VISIBLE_DEVICES": gpus} | task.settings.env | hidden


def _free_port() -> int:
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return int(unused.getsockname()[1])


def _rank_variables(ranks: int) -> dict[str, str]:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return {
        "PET_NPROC_PER_NODE": str(ranks),
        "PET_MASTER_ADDR": "127.0.0.1",
        "PET_LOCAL_ADDR": "127.0.0.1",
        "PET_MONITOR_INTERVAL": "0.1",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
