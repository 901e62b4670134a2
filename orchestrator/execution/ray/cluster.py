"""A private Ray on loopback, or a cluster that the user named."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestrator.execution.containers.engine_cache import recall, remember
from orchestrator.execution.containers.engines import look_at_containers, named_images
from orchestrator.execution.hardware import accelerator_family, this_node
from orchestrator.execution.worker.reads.states import States
from orchestrator.records.cells import CellSettings, PlacementRequest
from orchestrator.records.tasks import CellTask, Containers, Node

if TYPE_CHECKING:
    from orchestrator.execution.ray.dispatch import Sink
    from orchestrator.execution.ray.link import Link
    from orchestrator.execution.ray.roster import Roster

_PULL_SECONDS = 3600.0
_POLL_SECONDS = 1.0


class Cluster:
    """Starts or joins Ray only once it is needed. `jobs` caps the cells at once; here it may also exceed the CPUs."""

    def __init__(self, address: str | None = None, *, jobs: int | None = None, wait: float = 0) -> None:
        address = address or os.environ.get("RAY_ADDRESS")
        self.address = None if address in (None, "", "local") else address
        self.is_remote = bool(self.address)
        self._jobs, self._wait = jobs, wait
        self._here: Node | None = None
        self._link: Link | None = None
        self._roster: Roster | None = None
        self._containers: dict[tuple, dict[str, Containers]] = {}

    def nodes(self, request: PlacementRequest | None = None, *, refresh: bool = False, pull: bool = True) -> list[Node]:
        """With a request that may use containers, each node also says what it can do for it.

        `pull` lets nodes fetch the images that it names. `refresh` forgets what `runtime: auto` found before.
        """
        nodes = self._remote().refresh(self._started()) if self.is_remote else [self._this_node()]
        images = named_images(request) if request else None
        if request is None or images is None:
            return nodes
        known = self._containers.setdefault((request.runtime, images, pull), {})
        if unasked := [node for node in nodes if node.name not in known]:
            # An engine that is down one day must not change what `auto` means. A ready-made image is always looked at.
            is_kept = request.runtime == "auto" and set(images) <= {request.image}
            known |= {} if refresh or not is_kept else recall(unasked, images)
            found = self._ask_about_containers([node for node in unasked if node.name not in known], images, pull=pull)
            known |= found
            if is_kept and pull:
                remember(found, images)
        return [replace(node, containers=known[node.name]) for node in nodes]

    def nodes_with_engines(self) -> list[Node]:
        nodes = self.nodes()
        found = self._ask_about_containers(nodes, (), pull=False)
        return [replace(node, containers=found[node.name]) for node in nodes]

    def _ask_about_containers(self, nodes: list[Node], images: tuple[str, ...], *, pull: bool) -> dict[str, Containers]:
        if not self.is_remote:
            return {node.name: look_at_containers(images, pull=pull) for node in nodes}
        from orchestrator.execution.ray.node_requests import describe_containers
        from orchestrator.execution.ray.roster import ask

        ids = {self._remote().ids[node.name]: node.name for node in nodes if node.cpus}
        answers = ask(self._started(), ids, describe_containers, images, pull, seconds=_PULL_SECONDS)
        return {node.name: Containers() for node in nodes} | {ids[ray_id]: found for ray_id, found in answers.items()}

    def states(self, node_name: str, entries: Sequence[str], key: bytes) -> dict[str, str]:
        """Of files and variables, on the node of that name or else on another. Empty if none answers."""
        if not self.is_remote:
            return States(key, os.environ).of_all(entries)
        from orchestrator.execution.ray import node_requests
        from orchestrator.execution.ray.roster import ask

        roster = self._remote()
        nodes = [node for node in roster.nodes or self.nodes() if node.cpus]
        nodes.sort(key=lambda node: roster.as_recorded(node).name != node_name)
        ids = [roster.ids[node.name] for node in nodes[:1]]
        answers = ask(self._started(), ids, node_requests.states, entries, key, seconds=_PULL_SECONDS)
        return next(iter(answers.values()), {})

    def wait_for(
        self,
        enough: Callable[[list[Node]], bool],
        seconds: float,
        request: PlacementRequest | None = None,
        wanted: Sequence[CellSettings] = (),
    ) -> list[Node]:
        """The nodes once they are enough, or once time is up. An autoscaler is asked for what `wanted` needs."""
        deadline, nodes = time.monotonic() + seconds, self.nodes(request)
        if not self.is_remote or enough(nodes):
            return nodes
        self._started().send("demand", _demands(wanted))
        while not enough(nodes) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            nodes = self.nodes(request)
        self._started().send("demand", [])
        return nodes

    def start(self) -> None:
        """Returns at once, so that Ray starts beside whatever comes next."""
        self._started()

    def run(self, tasks: Sequence[CellTask], sink: "Sink") -> None:
        """Blocks until every task has finished. Any error, the sink's too, first ends every cell."""
        if not tasks:
            return
        try:
            link = self._started()
            from orchestrator.execution.ray.dispatch import Dispatch
            from orchestrator.execution.ray.roster import Roster

            self.nodes()
            roster = self._remote() if self.is_remote else Roster([self._this_node(for_ray=True)])
            if not link.ready:
                sink.waiting("starting Ray")
            Dispatch(link, roster, tasks, self._jobs, sink).run(self._wait)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Leaves no cell, container or private Ray behind. The next use starts anew."""
        link, self._link = self._link, None
        if link:
            link.close()

    def _this_node(self, *, for_ray: bool = False) -> Node:
        node = self._here = self._here or this_node()
        return replace(node, cpus=max(node.cpus, self._jobs or 0)) if for_ray else node

    def _remote(self) -> "Roster":
        from orchestrator.execution.ray.roster import Roster

        self._roster = self._roster or Roster()
        return self._roster

    def _started(self) -> "Link":
        if self._link is None:
            from orchestrator.execution.ray.link import Link

            node = self._this_node(for_ray=True)
            self._link = Link(self.address, math.ceil(node.cpus), node.gpus)
        return self._link


def _demands(wanted: Sequence[CellSettings]) -> list[tuple[float, dict[str, str]]]:
    """GPUs and labels, once for each kind of cell."""
    kinds = {(settings.accelerator or "none", settings.backend, settings.world_size or 1) for settings in wanted}
    demands = []
    for accelerator, backend, ranks in kinds:
        named = accelerator.lower() not in ("none", "cpu")
        gpus = ranks if backend == "cuda" or (named and backend is None) else 0
        demands.append((float(gpus), {"accelerator": accelerator_family(accelerator)} if named else {}))
    return demands
