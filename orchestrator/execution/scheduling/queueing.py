"""Which waiting cell starts next, and on which node. Pure."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from orchestrator.execution.scheduling.card_families import of_family, share_cards, with_cards_assigned
from orchestrator.records.cells import Resources
from orchestrator.records.tasks import CellTask, Node

IsReady = Callable[[CellTask, Node], bool]
_ROUNDING = 1e-9
POOL_LABEL = "pool"  # nodes that share it were asked for in one way, and come and go while a sweep runs


@dataclass(eq=False)
class QueuedCell:
    order: int
    task: CellTask
    node: Node | None = None  # while it runs
    losses: int = 0


def environment_key(task: CellTask) -> Hashable:
    return task.environment.kind, task.environment.key, task.placement.runtime, task.placement.image_id


def needs_on(task: CellTask, node: Node) -> Resources:
    """A cell with more threads than the node has CPUs gets the whole node."""
    asked = task.placement.resources
    return Resources(min(asked.cpus or 1, node.cpus), asked.gpus or 0, asked.memory or 0)


def are_alike(one: Node, other: Node) -> bool:
    """Whether a cell may be expected to give the same bits on both."""

    def hardware(node: Node) -> tuple:
        return node.backends, *(node.labels.get(name) for name in ("os", "cpu", "accelerator", "driver"))

    return hardware(one) == hardware(other)


def _may_stand_in(node: Node, placed: Node, *, is_gone: bool) -> bool:
    """Within a pool, a like node also helps out, and another CPU is better than a cell that never runs."""
    same = (POOL_LABEL, "os", "accelerator")
    if POOL_LABEL in placed.labels and all(node.labels.get(name) == placed.labels.get(name) for name in same):
        return is_gone or are_alike(node, placed)
    return is_gone and are_alike(node, placed)


class Queue:
    """A cell waits for the node that its seed prefers. Only an idle node of the same hardware may take it instead."""

    def __init__(self, tasks: Sequence[CellTask], nodes: Sequence[Node], jobs: int | None) -> None:
        self.nodes = list(nodes)
        self._limit = jobs or float("inf")
        self._running: set[QueuedCell] = set()
        self._lanes: dict[Hashable, deque[QueuedCell]] = {}  # cells that differ in nothing that scheduling sees
        for order, task in enumerate(tasks):
            self._lane(task).append(QueuedCell(order, task))

    def _lane(self, task: CellTask) -> deque[QueuedCell]:
        names = tuple((node.name, node.labels.get("accelerator")) for node in task.placement.nodes)
        return self._lanes.setdefault((names, task.placement.resources, environment_key(task)), deque())

    def waiting(self) -> list[deque[QueuedCell]]:
        return sorted((lane for lane in self._lanes.values() if lane), key=lambda lane: lane[0].order)

    def candidates(self, task: CellTask) -> list[Node]:
        """The live nodes that may run a cell, the preferred one first. A like node stands in for one that is gone."""
        placed = task.placement.nodes
        live = {node.name: of_family(node, placed) for node in self.nodes if node.cpus > 0}
        named = [live.pop(node.name) for node in placed if node.name in live]
        asked = task.placement.resources
        newcomers = [
            node
            for node in live.values()
            if not placed or (node.local and placed[0].local) or _may_stand_in(node, placed[0], is_gone=not named)
            if node.gpus >= (asked.gpus or 0) and node.memory >= (asked.memory or 0)
        ]
        return sorted(named + newcomers, key=lambda node: bool(placed) and not are_alike(node, placed[0]))

    def startable(self, is_ready: IsReady) -> Iterator[QueuedCell]:
        """Each counts as running until it is given to `finish` or `put_back`."""
        while len(self._running) < self._limit and (job := self._next(is_ready)):
            self._running.add(job)
            yield job

    def finish(self, job: QueuedCell) -> None:
        self._running.discard(job)

    def put_back(self, job: QueuedCell) -> None:
        self._running.discard(job)
        self._lane(job.task).appendleft(job)

    def _next(self, is_ready: IsReady) -> QueuedCell | None:
        lanes = [(lane, nodes) for lane in self.waiting() if (nodes := self.candidates(lane[0].task))]
        reserved = set()
        for lane, (node, *_) in lanes:
            task = lane[0].task
            if node.name in reserved or not is_ready(task, node):
                continue
            if not (lacking := self._lacks(task, node)):
                return self._on(lane.popleft(), node)
            if lacking != "gpus":
                reserved.add(node.name)  # or smaller cells would keep passing this one
        has_own_cells = {nodes[0].name for _, nodes in lanes}
        for lane, (preferred, *others) in sorted(lanes, key=lambda pair: -len(pair[0])):
            task = lane[-1].task
            if preferred.name not in reserved and not self._lacks(task, preferred):
                continue
            for node in others:
                is_idle = node.name not in has_own_cells and not self._lacks(task, node)
                if is_idle and are_alike(node, preferred) and is_ready(task, node):
                    return self._on(lane.pop(), node)
        return None

    def _running_on(self, node: Node) -> list[tuple[CellTask, Node]]:
        return [(job.task, job.node) for job in self._running if job.node and job.node.name == node.name]

    def _lacks(self, task: CellTask, node: Node) -> str | None:
        for resource in ("gpus", "cpus", "memory"):
            rivals = [other for other, at in self._running_on(node) if resource != "gpus" or share_cards(at, node)]
            needed = sum(getattr(needs_on(other, node), resource) for other in [task, *rivals])
            if needed > getattr(node, resource) + _ROUNDING:
                return resource if rivals else None
        return None

    def _on(self, job: QueuedCell, node: Node) -> QueuedCell:
        in_use = [card for _, at in self._running_on(node) for card in at.assigned]
        job.node = with_cards_assigned(node, math.ceil(job.task.placement.resources.gpus or 0), in_use)
        return job
