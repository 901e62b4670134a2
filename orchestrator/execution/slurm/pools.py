"""Which jobs a matrix needs: a pool of like jobs for each accelerator. Pure."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.execution.hardware import accelerator_family
from orchestrator.execution.slurm.client import SlurmNode
from orchestrator.records.cells import CellSettings, Resources, SlurmSettings

CPU, ANY_GPU = "cpu", "gpu"  # the pools of cells that name no card
DEFAULT_JOBS = 4
_RAY_MEBIBYTES = 1024


@dataclass(frozen=True)
class Pool:
    name: str
    options: tuple[str, ...]  # of sbatch; of two that disagree, the later counts


def pools_for(
    cells: Sequence[CellSettings], resources: Resources, settings: SlurmSettings, nodes: Sequence[SlurmNode]
) -> dict[Pool, int]:
    """Each with its number of jobs. Every pool gets one, and the rest go where the most cells wait."""
    stated = {_pool_name(name): options for name, options in settings.accelerators.items()}
    counts = Counter(name for cell in cells if (name := _needed(cell, resources)))
    cards = [name for name in counts if name not in (CPU, ANY_GPU)]
    for general, hosts in ((CPU, [*cards, *counts.keys() & {ANY_GPU}]), (ANY_GPU, cards)):
        # Beside the other cells, they keep the machine from moving with an axis.
        if general in counts and hosts and general not in stated:
            counts[hosts[0]] += counts.pop(general)
    sizes = dict.fromkeys(counts, 1)
    for _ in range(min(settings.jobs or DEFAULT_JOBS, counts.total()) - len(sizes)):
        sizes[max(sizes, key=lambda name: counts[name] / sizes[name])] += 1

    gpus = max([math.ceil(resources.gpus or 1), *(cell.world_size or 1 for cell in cells)])
    pools = {}
    for name, size in sizes.items():
        own = stated[name] if name in stated else _asking_for(name, gpus, settings.options, nodes)
        chosen = (*settings.options, *own)
        pools[Pool(name, (*_room_for(cells, resources, chosen), *chosen))] = size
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


def _room_for(cells: Sequence[CellSettings], resources: Resources, chosen: Sequence[str]) -> list[str]:
    """A job holds the largest cell. sbatch refuses two ways of asking for CPUs, or for memory."""
    cpus = math.ceil(resources.cpus or max((cell.threads or 1) * (cell.world_size or 1) for cell in cells))
    options = ["--nodes=1", *([] if _has(chosen, "--cpus-per-|-c") else [f"--cpus-per-task={cpus}"])]
    if resources.memory and not _has(chosen, "--mem(=|$|-per-)"):
        options.append(f"--mem={math.ceil(resources.memory / 2**20) + _RAY_MEBIBYTES}M")
    return options


def _asking_for(name: str, gpus: int, options: Sequence[str], nodes: Sequence[SlurmNode]) -> tuple[str, ...]:
    """By the name that this Slurm has for the card, as a GPU's type or a node's feature."""
    if name == CPU:
        return ()
    nodes = sorted(nodes, key=lambda node: not node.partition.endswith("*"))
    types = [kind for node in nodes for kind in node.gpu_types if _is_card(kind, name)]
    features = [feature for node in nodes for feature in node.features if _is_card(feature, name)]
    if types and not _has(options, "--gpus|-G"):
        return (f"--gres=gpu:{types[0]}:{gpus}",)
    counted = () if _has(options, "--gres.*gpu|gpu:|--gpus|-G") else (f"--gres=gpu:{gpus}",)
    return (*(f"--constraint={feature}" for feature in features[:1]), *counted)


def _is_card(slurms_name: str, family: str) -> bool:
    is_a_slice = re.search(r"\dg\.\d+gb", slurms_name)
    return family != ANY_GPU and not is_a_slice and accelerator_family(slurms_name.replace("_", " ")) == family
