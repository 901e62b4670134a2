"""Keeps in the store what `runtime: auto` found on each node, so that a resumed sweep decides as it did before."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from orchestrator.execution.containers.engines import engine_settings
from orchestrator.files import DamagedFile, digest, home_folder, read_json, write_json
from orchestrator.records.environments import Platform
from orchestrator.records.tasks import Containers, Image, Node


def _path(node: str, images: Sequence[str]) -> Path:
    return home_folder() / "containers" / f"{digest([node, images, engine_settings()])}.json"


def remember(found: Mapping[str, Containers], images: Sequence[str]) -> None:
    for node, containers in found.items():
        write_json(_path(node, images), {"containers": asdict(containers)})


def recall(nodes: Sequence[Node], images: Sequence[str]) -> dict[str, Containers]:
    known = {}
    for node in nodes:
        with contextlib.suppress(OSError, DamagedFile, KeyError, TypeError):
            stored = read_json(_path(node.name, images))["containers"]
            for key in ("images", "bases"):
                stored[key] = {name: _image(fields) for name, fields in stored[key].items()}
            known[node.name] = Containers(**stored)
    return known


def _image(fields: dict[str, Any]) -> Image:
    if platform := fields["platform"]:
        platform = Platform(**platform | {"pythons": tuple(platform["pythons"])})
    return Image(**fields | {"platform": platform})
