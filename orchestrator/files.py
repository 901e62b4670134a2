"""Atomic, versioned files, and the folders that orch keeps them in."""

from __future__ import annotations

import hashlib
import json
import os
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError, OrchError

FORMAT = 2


class DamagedFile(OrchError):
    """A stored file is cut short or is not what orch wrote."""


def home_folder() -> Path:
    return Path(os.environ.get("ORCH_HOME") or ".orch").expanduser().resolve()


def cache_folder(variables: Mapping[str, str] = os.environ) -> Path:
    if chosen := variables.get("ORCH_CACHE"):
        return Path(chosen).expanduser().resolve()
    import platformdirs

    return platformdirs.user_cache_path("orch")


def digest(value: Any, length: int = 16) -> str:
    """A hash of plain data that doesn't depend on the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:length]


def safe_name(name: str) -> str:
    """As much of a user's name for something as can stand in a file's. It may be empty."""
    return re.sub(r"[^\w.-]+", "-", name).strip(".-")[:48]


def write_failure(path: Path, error: OSError) -> OrchError:
    return OrchError(
        f"Can't write {path}: {error.strerror or error}. Free some space or fix the folder's permissions, "
        "then run the same command again. What was stored before is unharmed."
    )


def write_atomically(path: Path, content: str | bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with scratch.open("wb") as file:
                file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(scratch, path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise write_failure(path, error) from error


def write_json(path: Path, content: dict[str, Any], *, indent: int | None = None) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **content}, indent=indent) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Reads what `write_json` wrote. A missing file raises FileNotFoundError."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DamagedFile(f"{path} is damaged ({error}). Restore it from a copy, or delete it.") from error
    check_format(content.get("format") if isinstance(content, dict) else None, path)
    return dict(content)


def check_format(version: object, path: Path) -> None:
    if not isinstance(version, int):
        raise DamagedFile(f"{path} has no format version, so orch didn't write it. Restore it, or delete it.")
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this orch reads up to format {FORMAT}. Upgrade orch.")
