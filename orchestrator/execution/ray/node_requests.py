"""All that the driver asks of a node. Each request is a generator of events, sent back in batches."""

import contextlib
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.environments.build.building import BuildError, prepare
from orchestrator.environments.platforms import installed_pythons
from orchestrator.errors import OrchError
from orchestrator.execution.containers.engines import look_at_containers
from orchestrator.execution.containers.images import provide_image
from orchestrator.execution.guarded import Interrupted
from orchestrator.execution.hardware import node_gpus, this_node
from orchestrator.execution.ray.settings import REAL_HOME
from orchestrator.execution.workdir.handed_files import read_handed, with_handed
from orchestrator.execution.workdir.inputs import provide_input
from orchestrator.execution.worker.reads.states import States
from orchestrator.execution.worker.supervision import run_cell
from orchestrator.execution.worker.variables import cell_gpus, node_variables
from orchestrator.records.tasks import CellTask, Containers, Input, Node
from orchestrator.redaction import redact

STARTED = "started"
_BATCH_BYTES = 2**20


@dataclass(frozen=True)
class Driver:
    """What a cell on the driver's own machine inherits."""

    variables: dict[str, str]
    folder: str


def request(work: Callable[..., Iterator[Any]], *arguments: Any) -> bytes:
    return pickle.dumps((work, arguments, read_handed(*arguments[:2]) if work is run else {}))


def serve(asked: bytes, archive: bytes) -> Iterator[bytes]:
    """An event of None sends the batch at once. An error for the user is the last event."""
    if home := os.environ.pop(REAL_HOME, None):
        os.environ["HOME"] = home
    work, arguments, handed = pickle.loads(asked)
    archive = with_handed(archive, handed)
    batch: list[Any] = []
    size = 0
    try:
        for event in work(*arguments, *([archive] if work is run else [])):
            if event is not None:
                batch.append(event)
                size += len(event[1]) if isinstance(event, tuple) else 0
            if batch and (event is None or size >= _BATCH_BYTES):
                yield pickle.dumps(batch)
                batch, size = [], 0
    except (OrchError, Interrupted) as error:
        batch.append(error)
    yield pickle.dumps(batch)


def describe() -> Iterator[Node]:
    node = this_node(node_gpus())
    yield replace(node, platform=replace(node.platform, pythons=installed_pythons()), local=False)


def describe_containers(images: Sequence[str], pull: bool) -> Iterator[Containers]:
    yield look_at_containers(images, pull=pull)


def states(entries: Sequence[str], key: bytes) -> Iterator[dict[str, str]]:
    yield States(key, node_variables()).of_all(entries)


def provide_inputs(inputs: Sequence[Input], node: Node) -> Iterator[None]:
    for item in inputs:
        if item.location and (not node.local or "://" in item.location):
            provide_input(item, node.name)
    yield None


def provide_environment(task: CellTask, node: Node) -> Iterator[str | None]:
    """Yields the reason if it can't be built."""
    try:
        if task.placement.runtime == "container":
            provide_image(task, node)
        else:
            prepare(task.environment, None if node.local else node_variables())
    except BuildError as error:
        yield redact(str(error))


def run(task: CellTask, node: Node, driver: Driver | None, key: bytes, archive: bytes) -> Iterator[Any]:
    gpus = cell_gpus(task, node, os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    yield STARTED
    yield None
    with _as_the_user(driver) if driver else contextlib.nullcontext():
        yield from run_cell(task, node, archive, driver.variables if driver else node_variables(), gpus, key)


@contextlib.contextmanager
def _as_the_user(driver: Driver) -> Iterator[None]:
    """The private Ray has a HOME of its own, and the driver's variables may have changed since it started."""
    own = dict(os.environ)
    _set_variables(driver.variables)
    with contextlib.suppress(OSError):
        os.chdir(driver.folder)
    try:
        yield
    finally:
        _set_variables(own)


def _set_variables(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
