"""Decides where and how each cell runs, or why it can't. Pure, but for the user's OMP_NUM_THREADS."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from orchestrator.execution.hardware import accelerator_family
from orchestrator.execution.scheduling.card_families import by_family
from orchestrator.execution.scheduling.kernels import missing_autocast, unfit_build
from orchestrator.execution.scheduling.runtimes import (
    Packages,
    choose_base,
    choose_runtime,
    container_obstacle,
    packages_of,
)
from orchestrator.records.cells import Cell, CellSettings, PlacementRequest, Resources
from orchestrator.records.environments import Environment, Platform
from orchestrator.records.notes import Note, stored_note
from orchestrator.records.tasks import Node, Placement

_AMPERE = 8.0  # the first compute capability with TF32 and native bf16


@dataclass(frozen=True)
class _Needs:
    """As much of a cell as decides its placement."""

    backend: str
    accelerator: str | None
    precision: str | None
    threads: int
    ranks: int
    image: str | None
    packages: Packages


def place(
    request: PlacementRequest, cells: Sequence[tuple[Cell, CellSettings]], nodes: Sequence[Node]
) -> list[Placement]:
    """Cells of one seed prefer one node, so that the node moves with the seed and not with an axis."""
    nodes = sorted((part for node in nodes if node.cpus > 0 for part in by_family(node)), key=lambda node: node.name)
    most_ranks = max((settings.world_size or 1 for _, settings in cells), default=1)
    needs = [None if settings.nonsense else _needs(request, settings, nodes, most_ranks) for _, settings in cells]
    fitting = {need: _fitting(request, need, nodes) for need in set(needs) if need}
    versatility = Counter(_part(node) for found, _ in fitting.values() for node in found)
    placements = {
        need: _placement(request, need, found, versatility) if found else Placement(skipped=reason)
        for need, (found, reason) in fitting.items()
    }
    return [
        _prefer(placements[need], cell.seed) if need else Placement(skipped=stored_note(settings.nonsense))
        for (cell, settings), need in zip(cells, needs, strict=True)
    ]


def narrow(placement: Placement, environment: Environment, settings: CellSettings | None = None) -> Placement:
    """What the resolved environment settles: which GPUs and precisions its torch can use, and its base image."""
    if placement.skipped or environment.error:
        return placement
    if settings and placement.backend == "mps" and (reason := missing_autocast(environment, settings)):
        return Placement(skipped=reason)
    if placement.backend == "cuda":
        reasons = [unfit_build(environment, node) for node in placement.nodes]
        if all(reasons):
            return Placement(skipped=reasons[0])
        kept = tuple(node for node, reason in zip(placement.nodes, reasons, strict=True) if not reason)
        placement = replace(placement, nodes=kept)
    return choose_base(placement, environment)


def _needs(request: PlacementRequest, settings: CellSettings, nodes: Sequence[Node], most_ranks: int) -> _Needs:
    return _Needs(
        backend=settings.backend or _default_backend(request, settings, nodes, most_ranks),
        accelerator=settings.accelerator,
        precision=settings.precision,
        threads=settings.threads or _default_threads(request, settings),
        ranks=settings.world_size or 1,
        image=settings.image,
        packages=packages_of(request, settings),
    )


def _default_backend(request: PlacementRequest, settings: CellSettings, nodes: Sequence[Node], most_ranks: int) -> str:
    """A GPU if there is one for every rank of the sweep's largest cell: the device must not move with `world_size`."""
    if request.resources.gpus == 0 or _is_none(settings.accelerator):
        return "cpu"
    named = [node for node in nodes if _has_accelerator(node, settings.accelerator)]
    for backend in ("cuda", "mps"):
        if any(backend in node.backends and node.gpus >= most_ranks for node in named):
            return backend
    on_named_cards = settings.accelerator and any("cuda" in node.backends for node in named)
    return "cuda" if request.resources.gpus or on_named_cards else "cpu"


def _default_threads(request: PlacementRequest, settings: CellSettings) -> int:
    for stated in (settings.env.get("OMP_NUM_THREADS"), request.resources.cpus, os.environ.get("OMP_NUM_THREADS")):
        if match := re.match(r"\d+", str(stated)):
            return max(1, int(match[0]))
    return 1


def _is_none(accelerator: str | None) -> bool:
    return (accelerator or "").lower() in ("none", "cpu")


def _has_accelerator(node: Node, accelerator: str | None) -> bool:
    if accelerator is None or _is_none(accelerator):
        return True
    return node.labels.get("accelerator", "").lower() in (accelerator.lower(), accelerator_family(accelerator).lower())


def _gpus(request: PlacementRequest, need: _Needs) -> float:
    if need.backend == "cpu":
        return 0
    return max(request.resources.gpus or 0, need.ranks) if need.ranks > 1 else request.resources.gpus or 1


def _fitting(request: PlacementRequest, need: _Needs, nodes: Sequence[Node]) -> tuple[list[Node], Note | None]:
    """The nodes that can run such a cell; with none, the demand that the last of them failed."""
    if not nodes:
        return [], Note("no-cpu-offered")
    present = tuple(sorted({node.labels["accelerator"] for node in nodes if "accelerator" in node.labels}))
    unmet = [next(_unmet_demands(request, need, node, present), None) for node in nodes]
    if found := [node for node, demand in zip(nodes, unmet, strict=True) if not demand]:
        return found, None
    return [], max(filter(None, unmet), key=lambda demand: demand[0])[1]


def _unmet_demands(
    request: PlacementRequest, need: _Needs, node: Node, present: tuple[str, ...]
) -> Iterator[tuple[int, Note]]:
    """Each with its place among the demands."""
    asked, gpus, backend = request.resources, _gpus(request, need), need.backend
    named = None if _is_none(need.accelerator) else need.accelerator
    card = {"card": node.labels.get("accelerator", "GPU"), "capability": _capability(node)}
    too_old = backend == "cuda" and need.precision in ("tf32", "bf16") and _capability(node) < _AMPERE
    contained = need.image or (request.runtime == "container" and backend != "mps" and need.packages != "existing")
    demands = [
        (_is_none(need.accelerator) and backend != "cpu", Note("backend-needs-accelerator", backend=backend)),
        (not _has_accelerator(node, named), Note("no-such-accelerator", accelerator=named, present=present)),
        (need.precision == "tf32" and backend != "cuda", Note("tf32-off-cuda", backend=backend)),
        (backend not in node.backends, Note("no-such-backend", accelerator=named, backend=backend)),
        (node.gpus < gpus, Note("too-few-gpus", accelerator=named, gpus=gpus)),
        (too_old, Note("gpu-too-old", precision=need.precision, needed=_AMPERE, **card)),
        (node.cpus < (asked.cpus or 0), Note("too-few-cpus", accelerator=named, cpus=asked.cpus)),
        (node.memory < (asked.memory or 0), Note("too-little-memory", accelerator=named, memory=asked.memory)),
    ]
    yield from ((place, note) for place, (is_unmet, note) in enumerate(demands) if is_unmet)
    if contained and (obstacle := container_obstacle(node, backend, image=need.image, base=request.image)):
        yield len(demands), obstacle


def _capability(node: Node) -> float:
    try:
        return float(node.labels["compute-capability"])
    except (KeyError, ValueError):
        return _AMPERE


def _part(node: Node) -> tuple[str, str]:
    return node.name, node.labels.get("accelerator", "")


def _placement(
    request: PlacementRequest, need: _Needs, nodes: list[Node], versatility: Counter[tuple[str, str]]
) -> Placement:
    # The fewer of the sweep's cells a node can't take, the less it moves with an axis.
    best = max(versatility[_part(node)] for node in nodes)
    nodes = [node for node in nodes if versatility[_part(node)] == best]
    nodes = [next(parts) for _, parts in groupby(nodes, key=lambda node: node.name)]
    capacity: Counter[str] = Counter()
    for node in nodes:
        capacity[_system(node)] += int(node.cpus)
    nodes = [node for node in nodes if _system(node) == capacity.most_common(1)[0][0]]
    cpus = request.resources.cpus or need.threads * need.ranks
    placement = Placement(
        nodes=tuple(nodes),
        backend=need.backend,
        threads=need.threads,
        resources=Resources(cpus=cpus, gpus=_gpus(request, need), memory=request.resources.memory),
        note=_unused_card(need, nodes),
        gpus_stated=request.resources.gpus is not None,
    )
    placement = choose_runtime(request, placement, image=need.image, packages=need.packages)
    shared = _shared_platform([node.platform for node in placement.nodes])
    return replace(placement, nodes=tuple(replace(node, platform=shared) for node in placement.nodes))


def _unused_card(need: _Needs, nodes: list[Node]) -> Note | None:
    if need.accelerator and not _is_none(need.accelerator) and not any(node.gpus for node in nodes):
        return Note("accelerator-without-gpu", accelerator=need.accelerator)
    return None


def _system(node: Node) -> str:
    return f"{node.platform.system}-{node.platform.machine}"


def _shared_platform(platforms: list[Platform]) -> Platform:
    """One set of wheels must suit every node that may take the cell."""

    def oldest(versions: list[str | None]) -> str | None:
        return min(filter(None, versions), key=lambda text: list(map(int, re.findall(r"\d+", text))), default=None)

    def minor(version: str) -> list[str]:
        return version.split(".")[:2]

    first = platforms[0]
    everywhere = tuple(
        python for python in first.pythons if all(minor(python) in map(minor, other.pythons) for other in platforms)
    )
    return replace(
        first,
        pythons=everywhere or first.pythons,
        driver=oldest([platform.driver for platform in platforms]),
        libc=oldest([platform.libc for platform in platforms]),
    )


def _prefer(placement: Placement, seed: int) -> Placement:
    if len(placement.nodes) < 2:
        return placement
    first = seed % len(placement.nodes)
    return replace(placement, nodes=placement.nodes[first:] + placement.nodes[:first])
