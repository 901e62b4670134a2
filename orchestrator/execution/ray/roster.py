"""The nodes of a cluster: what Ray says of each, and what orch finds on it."""

import pickle
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from orchestrator.errors import OrchError
from orchestrator.execution.hardware import CAPABILITIES, accelerator_family
from orchestrator.execution.ray import node_requests
from orchestrator.execution.ray.link import Link
from orchestrator.execution.ray.messages import Call
from orchestrator.execution.ray.settings import DETECTED_LABELS
from orchestrator.records.tasks import CellTask, Node

_ANSWER_SECONDS = 120.0
_RAYS_ACCELERATOR = "ray.io/accelerator-type"


class Roster:
    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self.nodes = list(nodes)
        self.ids: dict[str, str] = {}  # Ray's, by name

    def refresh(self, link: Link, *, suspect: Node | None = None) -> list[Node]:
        """Looks at new nodes and drops dead ones. Ray takes a while to see a death, so `suspect` is asked itself."""
        link.wait_until_ready()
        listed = {entry["NodeID"]: entry for entry in _ray_nodes(link) if self.takes_cells(entry.get("Labels", {}))}
        known = {self.ids[node.name]: node for node in self.nodes if self.ids[node.name] in listed}
        doubtful = [ray_id for ray_id, node in known.items() if suspect and node.name == suspect.name]
        found = ask(link, [*(listed.keys() - known.keys()), *doubtful], node_requests.describe)
        self.nodes = [node for ray_id, node in known.items() if ray_id in found or ray_id not in doubtful]
        newcomers = {ray_id: _as_listed(node, listed[ray_id]) for ray_id, node in found.items() if ray_id not in known}
        names = [node.name for node in [*self.nodes, *newcomers.values()]]
        for ray_id, node in newcomers.items():
            name = node.name if names.count(node.name) == 1 else f"{node.name}-{ray_id[:6]}"
            self.ids[name] = ray_id
            self.nodes.append(replace(node, name=name))
        self.nodes.sort(key=lambda node: node.name)
        return list(self.nodes)

    # A scheduler that gives and takes nodes knows more than Ray does.

    def takes_cells(self, labels: Mapping[str, str]) -> bool:
        return True

    def expects_nodes(self) -> bool:
        """Whether more are on their way, so that cells wait for them however long it takes."""
        return False

    def was_taken_away(self, node: Node) -> bool:
        """Whether a cell that has just failed there may have been ended with its node."""
        return False

    def as_recorded(self, node: Node) -> Node:
        """What a cell's result says of its node."""
        return node

    def note_loss(self, task: CellTask, node: Node) -> None:
        """Raises if it is no use to run the cell again."""


def _ray_nodes(link: Link) -> list[dict[str, Any]]:
    ticket = next(link.tickets)
    link.send("list_nodes", ticket)
    if not (answers := link.answers([ticket], _ANSWER_SECONDS)):
        raise OrchError(f"The Ray cluster at {link.head} doesn't answer. Once it does, run again to resume.")
    return list(answers[ticket][0].content)


def ask(link: Link, ray_ids: Iterable[str], work: Callable, *arguments: Any, seconds: float = _ANSWER_SECONDS) -> dict:
    """Each node's one answer, by its id. A node that is lost meanwhile gives none."""
    asked = {next(link.tickets): ray_id for ray_id in ray_ids}
    for ticket, ray_id in asked.items():
        link.send("call", Call(ticket, ray_id, node_requests.request(work, *arguments)))
    answers = {}
    for ticket, messages in link.answers(asked, seconds).items():
        if messages[-1].kind == "broken":
            raise OrchError(f"orch can't run on a node of the cluster at {link.head}:\n{messages[-1].content}")
        if messages[-1].kind == "ended":
            answers[asked[ticket]] = answer = pickle.loads(messages[0].content)[0]
            if isinstance(answer, OrchError):
                raise answer
    return answers


def _as_listed(node: Node, entry: dict[str, Any]) -> Node:
    """Ray's resources count, and labels that were given to the node override what was found on it."""
    stated = entry.get("Labels", {})
    detected = stated.get(DETECTED_LABELS, "").split(".")
    given = {
        name: value for name, value in stated.items() if name not in (*detected, DETECTED_LABELS) and "/" not in name
    }
    guessed = {"accelerator": accelerator_family(stated[_RAYS_ACCELERATOR])} if _RAYS_ACCELERATOR in stated else {}
    labels = guessed | node.labels | given
    if capability := CAPABILITIES.get(accelerator_family(labels.get("accelerator", ""))):
        labels.setdefault("compute-capability", capability)
    gpus = int(entry["Resources"].get("GPU", 0))
    is_apple = labels.get("accelerator", "").lower() == "apple"
    backends = ("cpu", "mps" if is_apple else "cuda") if gpus else ("cpu",)
    ray_name = entry.get("NodeName", "")
    return replace(
        node,
        name=labels.pop("name", None) or (node.name if re.fullmatch(r"[\d.]*|.*:.*", ray_name) else ray_name),
        platform=replace(node.platform, driver=labels.get("driver")),
        cpus=entry["Resources"].get("CPU", 0),
        gpus=gpus,
        backends=backends,
        labels=labels,
    )
