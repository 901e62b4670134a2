"""Which jobs a matrix needs: a pool of like jobs for each accelerator. Pure."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.errors import InputError
from orchestrator.execution.hardware import accelerator_family
from orchestrator.execution.slurm.client import SlurmNode
from orchestrator.execution.slurm.options import value_of
from orchestrator.records.cells import CellSettings, Resources, SlurmSettings

CPU, ANY_GPU = "cpu", "gpu"  # the pools of cells that name no card
DEFAULT_JOBS = 4
_RAY_MEBIBYTES = 1024
_USUAL_CPUS = 4  # for each GPU, or for a job with none: a DataLoader's workers and Ray need some beside the cell's own
_SPARED = 0.9  # of a node's memory, since its system keeps some


@dataclass(frozen=True)
class Pool:
    name: str
    options: tuple[str, ...]  # of sbatch; of two that disagree, the later counts
    spare_cpus: int = 0  # those that it asks for beyond a cell's, and that take no further cell
    plainer: tuple[str, ...] = ()  # the options without orch's defaults, for a Slurm that refuses those

    @property
    def cluster(self) -> str:
        return cluster_of(self.options)


def cluster_of(options: Sequence[str]) -> str:
    cluster = value_of(options, "clusters") or ""
    if cluster == "all" or not re.fullmatch(r"[\w.-]*", cluster):
        raise InputError(
            f"Slurm's --clusters is '{cluster}', and orch must know where each job goes. Name one cluster in "
            "`slurm.options`, or one for each card under `slurm.accelerators`."
        )
    return cluster


def clusters_in(settings: SlurmSettings) -> list[str]:
    return sorted({cluster_of((*settings.options, *own)) for own in [(), *settings.accelerators.values()]})


def pools_for(
    cells: Sequence[CellSettings], resources: Resources, settings: SlurmSettings, nodes: Sequence[SlurmNode]
) -> dict[Pool, int]:
    """Each with its number of jobs. Every pool gets one, and the rest go where the most cells wait."""
    stated = {_pool_name(name): options for name, options in settings.accelerators.items()}
    counts = Counter(name for cell in cells if (name := _needed(cell, resources)))
    cards = [name for name in counts if name not in (CPU, ANY_GPU)]
    for general, sharers in ((CPU, [*cards, *counts.keys() & {ANY_GPU}]), (ANY_GPU, cards)):
        # Beside the other cells, they keep the machine from moving with an axis.
        if general in counts and sharers and general not in stated:
            counts[sharers[0]] += counts.pop(general)
    sizes = dict.fromkeys(counts, 1)
    for _ in range(min(settings.jobs or DEFAULT_JOBS, counts.total()) - len(sizes)):
        sizes[max(sizes, key=lambda name: counts[name] / sizes[name])] += 1

    gpus = max([math.ceil(resources.gpus or 1), *(cell.world_size or 1 for cell in cells)])
    pools = {}
    for name, size in sizes.items():
        chosen = (*settings.options, *stated.get(name, ()))
        if name not in stated:
            chosen += _asking_for(name, gpus, chosen, nodes)
        hosts = _hosts(name, _open_to(chosen, nodes))
        pools[_with_room(name, chosen, cells, resources, gpus * (name != CPU), hosts)] = size
    return pools


def _pool_name(accelerator: str) -> str:
    general = {"none": CPU, CPU: CPU, ANY_GPU: ANY_GPU}
    return general.get(accelerator.lower()) or accelerator_family(accelerator)


def _needed(cell: CellSettings, resources: Resources) -> str | None:
    if cell.nonsense or cell.backend == "mps":
        return None
    if cell.accelerator:
        return None if (name := _pool_name(cell.accelerator)) == "apple" else name
    on_a_gpu = cell.backend == "cuda" or (cell.backend is None and (resources.gpus or cell.precision == "tf32"))
    return ANY_GPU if on_a_gpu else CPU


def _has(options: Sequence[str], pattern: str) -> bool:
    return any(re.match(pattern, word) for word in options)


def _with_room(
    name: str,
    chosen: Sequence[str],
    cells: Sequence[CellSettings],
    resources: Resources,
    gpus: int,
    hosts: Sequence[SlurmNode],
) -> Pool:
    """A job holds the largest cell. sbatch refuses two ways of asking for CPUs, or for memory."""
    needed = math.ceil(resources.cpus or max((cell.threads or 1) * (cell.world_size or 1) for cell in cells))
    has_cpus, has_memory = _has(chosen, "--cpus-per-|-c"), _has(chosen, "--mem(=|$|-per-)")
    is_whole_node = _has(chosen, "--exclusive$")
    hosts = [node for node in hosts if node.cpus >= needed]

    def options(cpus: int, mebibytes: int) -> tuple[str, ...]:
        room = [f"--cpus-per-task={cpus}"] * (not has_cpus) + [f"--mem={mebibytes}M"] * (mebibytes and not has_memory)
        return ("--nodes=1", *room, *chosen)

    stated = math.ceil(resources.memory / 2**20) + _RAY_MEBIBYTES if resources.memory else 0
    if is_whole_node or not hosts:
        return Pool(name, options(needed, stated))
    shares = [min(1, gpus / node.gpus) if gpus and node.gpus else 0 for node in hosts]
    fair = min(int(node.cpus * (share or 1)) for node, share in zip(hosts, shares, strict=True))
    cpus = needed if resources.cpus or has_cpus else max(needed, min(_USUAL_CPUS * (gpus or 1), fair))
    held = int(given) if (given := value_of(chosen, "cpus-per-task") or "").isdecimal() else cpus
    part = min(node.mebibytes * max(share, min(1, held / node.cpus)) for node, share in zip(hosts, shares, strict=True))
    usual = int(_SPARED * part) if part > _RAY_MEBIBYTES else 0
    return Pool(name, options(cpus, stated or usual), cpus - needed, options(needed, stated))


def _open_to(options: Sequence[str], nodes: Sequence[SlurmNode]) -> list[SlurmNode]:
    """The nodes of the cluster and the partitions that a job with these options goes to."""
    named, cluster = value_of(options, "partition"), cluster_of(options)
    return [
        node
        for node in nodes
        if node.cluster == cluster
        and (node.partition.rstrip("*") in named.split(",") if named else node.partition.endswith("*"))
    ]


def _hosts(name: str, nodes: Sequence[SlurmNode]) -> list[SlurmNode]:
    """Those on which a pool's job is likely to land."""
    return _with_card(name, nodes) or [node for node in nodes if node.gpus and name != CPU] or list(nodes)


def _with_card(name: str, nodes: Sequence[SlurmNode]) -> list[SlurmNode]:
    if name in (CPU, ANY_GPU):
        return [node for node in nodes if bool(node.gpus) == (name == ANY_GPU)]
    return [node for node in nodes if any(_is_card(word, name) for word in (*node.gpu_types, *node.features))]


def _asking_for(name: str, gpus: int, options: Sequence[str], nodes: Sequence[SlurmNode]) -> tuple[str, ...]:
    """By the name that the job's partition has for the card, as a GPU's type or a node's feature."""
    if name == CPU:
        return ()
    moved: tuple[str, ...] = ()
    if not value_of(options, "partition") and not _with_card(name, _open_to(options, nodes)):
        elsewhere = [node for node in _with_card(name, nodes) if node.cluster == cluster_of(options)]
        moved = tuple(f"--partition={node.partition}" for node in elsewhere[:1])
    nodes = _open_to((*options, *moved), nodes)
    types = [kind for node in nodes for kind in node.gpu_types if _is_card(kind, name)]
    features = [feature for node in nodes for feature in node.features if _is_card(feature, name)]
    if types and not _has(options, "--gpus|-G"):
        return (*moved, f"--gres=gpu:{types[0]}:{gpus}")
    counted = () if _has(options, "--gres.*gpu|gpu:|--gpus|-G") else (f"--gres=gpu:{gpus}",)
    return (*moved, *(f"--constraint={_both(value_of(options, 'constraint'), one)}" for one in features[:1]), *counted)


def _both(constraint: str | None, feature: str) -> str:
    """Slurm reads a constraint from left to right."""
    return f"{constraint}&{feature}" if constraint else feature


def _is_card(slurms_name: str, family: str) -> bool:
    is_a_slice = re.search(r"\dg\.\d+gb", slurms_name)
    return not is_a_slice and accelerator_family(slurms_name.replace("_", " ")) == family
