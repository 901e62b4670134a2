"""Chooses between a process and a container, from what the nodes reported."""

from dataclasses import replace
from typing import Literal

from orchestrator.records.cells import CellSettings, PlacementRequest
from orchestrator.records.environments import Environment
from orchestrator.records.notes import Note
from orchestrator.records.tasks import Image, Node, Placement

Packages = Literal["named", "unnamed", "existing"]
_USUAL_PYTHON = "3.11"


def packages_of(request: PlacementRequest, settings: CellSettings) -> Packages:
    if settings.environment:
        return "existing" if settings.environment.is_dir() else "named"
    return "named" if request.names_packages or settings.versions or settings.python else "unnamed"


def container_obstacle(node: Node, backend: str, *, image: str | None, base: str | None) -> Note | None:
    """Why the node can't run a cell in `image` as it is or, without one, in an image built on `base`."""
    containers, remote = node.containers, None if node.local else node.name
    if backend == "mps":
        return Note("no-container-for-mps")
    if not containers.engine:
        return Note("no-container-engine", node=remote, error=containers.error)
    if backend == "cuda" and not containers.gpus:
        return Note("no-container-toolkit", engine=containers.engine, node=remote)
    if name := image or base:
        found = containers.images.get(name)
        if not found or found.error:
            return Note("image-unusable", image=name, node=remote, error=found.error if found else None)
        if not image and not _python(found):
            return Note("base-image-without-python", image=name)
    elif not containers.bases:
        return _no_base(node, _USUAL_PYTHON)
    return None


def choose_runtime(
    request: PlacementRequest, placement: Placement, *, image: str | None, packages: Packages
) -> Placement:
    """Nodes of a container placement carry the platform that the container has."""
    if not image:
        if request.runtime == "process":
            return placement
        if placement.backend == "mps":
            return _as_process(placement, Note("process-for-mps"))
        if packages == "existing":
            return _as_process(placement, Note("process-for-existing-environment"))
        if packages == "unnamed" and request.runtime == "auto" and not request.image:
            return _as_process(placement, Note("process-without-packages"))
    backend = placement.backend or "cpu"
    obstacles = [container_obstacle(node, backend, image=image, base=request.image) for node in placement.nodes]
    able = [node for node, obstacle in zip(placement.nodes, obstacles, strict=True) if not obstacle]
    if not able:
        return _as_process(placement, Note("process-as-fallback", obstacle=obstacles[0]))
    placement = replace(placement, runtime="container", auto=request.runtime == "auto" and not image)
    if name := image or request.image:
        chosen = able[0].containers.images[name]
        same = [_inside(node, [chosen]) for node in able if node.containers.images[name].id == chosen.id]
        ready_made = bool(image) or packages == "unnamed"
        return replace(placement, nodes=tuple(same), image=name, image_id=chosen.id, ready_made=ready_made)
    if placement.auto and able[0].platform.system == "linux":
        # Versions are resolved as for a process, so that an image with another Python can't make them fail.
        return replace(placement, nodes=tuple(able))
    return replace(placement, nodes=tuple(_inside(node, list(node.containers.bases.values())) for node in able))


def needs_image(placement: Placement) -> bool:
    """Whether its nodes stand for containers, so that its cells can't become processes after all."""
    on_linux = all(node.labels.get("os", "").startswith("linux") for node in placement.nodes)
    return placement.runtime == "container" and not (placement.auto and on_linux and not placement.image)


def choose_base(placement: Placement, environment: Environment) -> Placement:
    """Picks the default base image that has the environment's Python."""
    if placement.runtime == "container" and environment.conda:
        return _as_process(placement, Note("process-for-conda"))
    if placement.runtime != "container" or placement.image:
        return placement
    wanted = _minor(environment.python)
    suitable = sorted(
        (name, image.id)
        for node in placement.nodes
        for name, image in node.containers.bases.items()
        if _minor(_python(image)) == wanted
    )
    if not suitable:
        reason = _no_base(placement.nodes[0], wanted)
        fallback = Note("process-as-fallback", obstacle=reason)
        return _as_process(placement, fallback) if placement.auto else Placement(skipped=reason)
    name, image_id = suitable[0]
    nodes = tuple(node for node in placement.nodes if node.containers.bases.get(name, Image()).id == image_id)
    return replace(placement, nodes=nodes, image=name, image_id=image_id)


def _inside(node: Node, images: list[Image]) -> Node:
    pythons = tuple(dict.fromkeys(filter(None, map(_python, images))))
    platform = images[0].platform or node.platform
    return replace(node, platform=replace(platform, pythons=pythons, driver=node.platform.driver))


def _python(image: Image) -> str:
    return image.platform.pythons[0] if image.platform and image.platform.pythons else ""


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _no_base(node: Node, python: str) -> Note:
    return Note("no-base-image", python=python, node=None if node.local else node.name, engine=node.containers.engine)


def _as_process(placement: Placement, note: Note) -> Placement:
    both = placement.note and Note("placement-notes", first=placement.note, second=note)
    return replace(placement, runtime="process", note=both or note)
