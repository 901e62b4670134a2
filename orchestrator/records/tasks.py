"""What goes to a node, and what comes back."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from orchestrator.records.cells import Cell, CellSettings, Resources
from orchestrator.records.environments import Environment, Platform
from orchestrator.records.notes import Note

Failure = Literal["crash", "killed", "timeout", "out-of-memory", "environment"]
# A field of a task, or of a record in one, counts toward the cell's identity unless it has this as its metadata.
NOT_IDENTITY = {"identity": False}


@dataclass(frozen=True, kw_only=True)
class Image:
    """A container image on a node."""

    id: str = ""
    platform: Platform | None = None  # with the version of its Python, if it has one
    error: str | None = None  # why it can't be had or can't run


@dataclass(frozen=True, kw_only=True)
class Containers:
    """What a node can do with containers."""

    engine: str | None = None  # "docker" or "podman"
    error: str | None = None  # why there is none
    gpus: bool = False  # whether the engine can hand a GPU to a container
    sees_temp: bool = True  # whether it can mount TMPDIR; if not, cells get their folders in the cache
    images: dict[str, Image] = field(default_factory=dict)  # those that the matrix names
    bases: dict[str, Image] = field(default_factory=dict)  # the default base images that are there already


@dataclass(frozen=True, kw_only=True)
class Machine:
    """Unlike a node's name and labels, which users may set, this is what orch found."""

    id: str = ""  # a hash that outlasts a restart; format 1 has none
    cpu: str = ""
    cpus: int = 0
    memory: int = 0  # bytes
    gpus: tuple[str, ...] = ()


@dataclass(frozen=True)
class Gpu:
    index: str  # nvidia-smi's
    uuid: str
    name: str
    driver: str
    capability: str


@dataclass(frozen=True, kw_only=True)
class Node:
    name: str
    platform: Platform
    cpus: float
    gpus: int = 0
    memory: int = 0  # bytes
    backends: tuple[str, ...] = ("cpu",)
    labels: dict[str, str] = field(default_factory=dict)  # accelerator, compute capability, driver, CPU, engine
    local: bool = True  # the driver's own machine, whose cells inherit the user's variables
    cards: tuple[Gpu, ...] = ()  # the NVIDIA GPUs that orch found on it
    assigned: tuple[Gpu, ...] = ()  # to one cell, where the cards are of several families and Ray can't choose
    containers: Containers = Containers()  # looked into only for a matrix that may use them
    machine: Machine = Machine()


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where and how a cell runs, or why it can't."""

    nodes: tuple[Node, ...] = ()  # all of one platform, the preferred one first
    runtime: Literal["process", "container"] = "process"
    backend: str | None = None  # the device string that fills {device}
    threads: int = 1
    resources: Resources = field(default_factory=Resources)
    skipped: Note | None = None
    note: Note | None = None  # for the user, such as why `runtime: auto` took a process
    image: str | None = None  # the ready-made image that runs, or the base of the one that is built
    image_id: str | None = None
    ready_made: bool = False  # `image` runs as it is, so the cell needs no environment
    auto: bool = False  # a process will do where no container can run
    gpus_stated: bool = field(default=False, metadata=NOT_IDENTITY)  # by `resources`, which then chose the backend


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """The workdir as cells get it."""

    digest: str  # of the code; matrix files, the store and inputs aren't part of it
    workdir: Path
    archive: bytes = field(default=b"", repr=False)  # stored apart from the cell, less its secrets
    left_out: tuple[str, ...] = ()  # ignored paths, for the hint when a cell misses one
    not_code: tuple[str, ...] = field(default=(), metadata=NOT_IDENTITY)  # in the archive, but not in the digest
    outside: dict[str, str] = field(default_factory=dict, metadata=NOT_IDENTITY)  # the reverse; path -> its sha256
    is_mix: bool = field(default=False, metadata=NOT_IDENTITY)  # of two sides, for one trial; it isn't stored

    def bare(self) -> "Snapshot":
        """Enough to know the code by."""
        return Snapshot(digest=self.digest, workdir=self.workdir)


@dataclass(frozen=True, kw_only=True)
class Input:
    name: str
    location: str  # a path on the node, URL#sha256=..., or ""
    digest: str
    inside: str | None = None  # its place relative to the workdir, if it lies there


@dataclass(frozen=True, kw_only=True)
class CellTask:
    id: str
    cell: Cell
    settings: CellSettings
    command: tuple[str, ...]  # the node fills it: `settings.values`, the inputs, {device} and {out}
    snapshot: Snapshot
    environment: Environment
    placement: Placement
    inputs: tuple[Input, ...] = ()
    base_image: str | None = None
    metrics: dict[str, str | None] = field(default_factory=dict)
    steps: int | None = None
    timeout: float | None = None
    watch: dict[str, Any] | None = None  # for a replay: what the probe should record closely
    preload: tuple[str, ...] = ()  # modules that a warm process may have imported before the script starts
    is_trial: bool = field(default=False, metadata=NOT_IDENTITY)  # orch's own run, whose outputs nobody waits for

    @property
    def asked_backend(self) -> str | None:
        """None where the matrix leaves the device to the script."""
        is_implied = self.settings.accelerator or self.placement.gpus_stated
        return self.settings.backend or (self.placement.backend if is_implied else None)


@dataclass(frozen=True, kw_only=True)
class CellResult:
    status: Literal["done", "failed", "skipped"]
    failure: Failure | None = None
    reason: str | None = None  # one line: the exception, the resolver's reason, or why it was skipped
    exit_code: int | None = None
    node: str | None = None
    machine: Machine = Machine()
    node_labels: dict[str, str] = field(default_factory=dict)
    runtime: str | None = None
    started: float = 0.0  # seconds since the epoch
    seconds: float = 0.0
    command: tuple[str, ...] = ()  # as it ran
    log_tail: str = ""
    warnings: tuple[Note, ...] = ()

    def on(self, node: Node, task: CellTask) -> "CellResult":
        runtime = task.placement.runtime
        return replace(self, node=node.name, machine=node.machine, node_labels=node.labels, runtime=runtime)


@dataclass(frozen=True, kw_only=True)
class StoredCell:
    """A finished or skipped cell of a sweep."""

    id: str
    cell: Cell
    folder: Path  # holds log.txt, the traces and out/; a skipped cell has none on disk
    result: CellResult
    task: CellTask | None = None  # without its archive and secrets; None if skipped
    reused: bool = False

    @property
    def watch(self) -> dict[str, Any]:
        """The orders that the probe had in a replay. A plain run has none."""
        return (self.task and self.task.watch) or {}

    @property
    def is_recorded(self) -> bool:
        """It came in a recording, from a stranger for all that orch knows, and must never be run."""
        return bool(self.task and self.task.environment.kind == "recorded")
