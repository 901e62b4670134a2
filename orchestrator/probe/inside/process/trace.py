"""Appends to the cell's trace files, and turns the probe's own faults into warnings."""

from __future__ import annotations

import fcntl
import functools
import json
import os
import sys
import time
from typing import IO, Any, Callable

_FOLDER = os.environ.get("ORCH_PROBE_FOLDER", "")
IS_PORTABLE = '"portable": true' in os.environ.get("ORCH_PROBE", "")  # under `orch record`
_MOST_WARNINGS = 20
_warned: set[str] = set()


def rank() -> int:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    named = os.environ.get("RANK", "")
    return int(named) if named.isdigit() and "WORLD_SIZE" in os.environ else 0


def path_of(stem: str, rank: int = 0) -> str:
    return os.path.join(_FOLDER, f"{stem}.rank{rank}.jsonl" if rank else f"{stem}.jsonl")


def append(path: str, *lines: dict[str, Any]) -> None:
    """One write, so that lines from several processes never mix."""
    with open(path, "ab", buffering=0) as file:
        header = [] if file.tell() else [{"type": "header", "format": 2}]
        file.write("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in [*header, *lines]).encode())


def warn(code: str, topic: str = "", **fields: Any) -> None:
    """Says each thing once. report/text/caveats.py has the words for each code."""
    topic = f"{code} {topic or fields}"
    if topic in _warned or len(_warned) >= _MOST_WARNINGS:
        return
    _warned.add(topic)
    try:
        append(path_of("trace"), {"type": "warning", "note": {"code": code, "fields": fields}})
    except OSError:
        print(f"orch: {code} {fields}", file=sys.stderr)


def cause_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"


def report_fault(doing: str, error: Exception) -> None:
    warn("probe-fault", doing, doing=doing, cause=cause_of(error))


def guarded(
    function: Callable[..., Any], on_fault: Callable[[str, Exception], None] = report_fault
) -> Callable[..., Any]:
    """A fault in `function` goes to `on_fault`, by default a warning, and gives None. It never reaches the script."""

    @functools.wraps(function)
    def guard(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            on_fault(function.__qualname__, error)
            return None

    return guard


def cell_start() -> float:
    """When the cell's first Python started."""
    with open(path_of("trace"), "rb") as file:
        return float(json.loads(file.readline()).get("started", time.time()))


def last_end(path: str) -> dict[str, Any]:
    """The last `end` line, left by an earlier process of this cell, as when a shell script trains in two stages."""
    found = b"{}"
    if os.path.exists(path):
        with open(path, "rb") as file:
            for line in file:
                found = line if line.startswith(b'{"type":"end"') else found
    return dict(json.loads(found))


def claim(path: str) -> IO[bytes] | None:
    """The trace, locked for as long as it stays open; None if another process is writing its steps there."""
    file = open(path, "ab")  # noqa: SIM115
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    except OSError:
        pass  # a file system without locks
    return file
