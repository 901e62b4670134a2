"""Puts the probe where a Python loads it at start-up."""

from __future__ import annotations

from pathlib import Path

from orchestrator.files import write_atomically

_HERE = Path(__file__).resolve().parent


def probe_files() -> dict[str, bytes]:
    """By their paths in a folder that goes on PYTHONPATH."""
    inside = _HERE / "inside"
    files = {f"_orch_probe/{source.relative_to(inside)}": source.read_bytes() for source in inside.rglob("*.py")}
    return {**files, "sitecustomize.py": (_HERE / "sitecustomize.py").read_bytes()}


def install_probe(folder: Path) -> None:
    """Safe while other cells use that folder."""
    for name, content in probe_files().items():
        target = folder / name
        if not target.exists() or target.read_bytes() != content:
            write_atomically(target, content)
