"""The files that a replay sends back to the store, and those that it was handed from another replay."""

from __future__ import annotations

import os

MOST_BYTES = 2 * 2**30
_FOLDER = os.environ.get("ORCH_PROBE_FOLDER", "")
_sent = 0


def outgoing(name: str, size: int = 0, *, is_needed: bool = False) -> str | None:
    """Where to write a file of that size, or None if this rank's share of the limit leaves no room."""
    global _sent
    ranks = os.environ.get("WORLD_SIZE", "")
    if not is_needed and _sent + size > MOST_BYTES // (max(int(ranks), 1) if ranks.isdigit() else 1):
        return None
    _sent += size
    path = os.path.join(_FOLDER, "files", name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return path


def handed(name: str) -> str | None:
    path = os.path.join(_FOLDER, "handed", name)
    return path if os.path.exists(path) else None
