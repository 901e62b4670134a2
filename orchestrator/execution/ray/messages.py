"""What passes between the driver and the bridge, its own child process."""

from typing import Any, Literal, NamedTuple

from orchestrator.records.cells import Resources


class Start(NamedTuple):
    address: str | None  # None starts a private Ray, which the other fields describe
    folder: str
    cpus: int
    gpus: int
    host: str | None  # the address by which other machines may join it; None keeps it on loopback


class Call(NamedTuple):
    ticket: int
    node: str | None  # Ray's id
    request: bytes  # opaque to the bridge, and read on the node once orch's code is there
    needs: Resources = Resources()
    archive: int = 0  # the key of one that the bridge holds


class Message(NamedTuple):
    ticket: int
    kind: Literal["ready", "gone", "events", "ended", "lost", "out-of-memory", "broken"]
    content: Any = None
