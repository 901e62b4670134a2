"""What `orch doctor` found."""

from dataclasses import dataclass, field
from typing import Literal

from orchestrator.records.notes import Note


@dataclass(frozen=True, kw_only=True)
class Checkup:
    """One node, backend, precision and runtime."""

    status: Literal["ok", "failed", "skipped"]
    node: str | None  # None: no node can run it
    accelerator: str | None = None
    backend: str | None = None
    precision: str | None = None
    runtime: str | None = None
    axes: dict[str, str] = field(default_factory=dict)  # those of a matrix that choose the environment
    torch: str | None = None
    error: float | None = None  # the losses' largest relative distance from the known ones
    problem: Note | None = None
    fix: Note | None = None
