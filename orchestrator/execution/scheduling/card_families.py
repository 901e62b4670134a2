"""A node with cards of several families counts as one node a family. They share its name, CPUs and memory."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.execution.hardware import accelerator_family, gpu_labels
from orchestrator.records.tasks import Gpu, Node


def by_family(node: Node) -> list[Node]:
    """The newest cards first. A label that the user gave the node stands for all of its cards."""
    if not (node.gpus and _is_mixed(node)):
        return [node]
    families: dict[str, list[Gpu]] = {}
    for card in sorted(node.cards[: node.gpus], key=lambda card: -float(card.capability)):
        families.setdefault(accelerator_family(card.name), []).append(card)
    return [replace(node, gpus=len(cards), labels=node.labels | gpu_labels(cards)) for cards in families.values()]


def of_family(node: Node, placed: Sequence[Node]) -> Node:
    """The part of a node that a cell was placed on."""
    parts = by_family(node)
    like = next((other for other in placed if other.name == node.name), placed[0] if placed else node)
    return next((part for part in parts if share_cards(part, like)), parts[0])


def share_cards(one: Node, other: Node) -> bool:
    return one.labels.get("accelerator") == other.labels.get("accelerator")


def with_cards_assigned(part: Node, count: int, in_use: Sequence[Gpu]) -> Node:
    """Ray counts GPUs without knowing their families, so on a mixed node orch picks the least busy ones itself."""
    own = [card for card in part.cards if accelerator_family(card.name) == part.labels.get("accelerator")]
    if len(own) in (0, len(part.cards)):
        return part
    return replace(part, assigned=tuple(sorted(own[: part.gpus], key=in_use.count)[:count]))


def _is_mixed(node: Node) -> bool:
    label = node.labels.get("accelerator", "")
    return "_" in label and bool(node.cards) and label == gpu_labels(node.cards)["accelerator"]
