"""What changes when a run is recorded for another machine: its source stays here, and it says what it ran on."""

from __future__ import annotations

import atexit
import hashlib
import os
import sys
import zlib
from typing import Any, Callable

from . import faults, trace

IS_ON = trace.IS_PORTABLE
SURROUNDINGS = "surroundings"  # a file that the recorder reads, and doesn't pass on
_OUT_OF_MEMORY = ("out of memory", "outofmemory", "memoryerror", "allocate memory", "bad_alloc")
_PIECES, _PIECE = 64, 2**17  # a file of more bytes than these hold is known by its size and evenly spread pieces


def stand_in(text: str) -> str:
    """Equal for equal texts, and by it a reader who has the text can find it."""
    return "src:" + hashlib.sha256(" ".join(text.split()).encode(errors="replace")).hexdigest()[:10]


def source(text: str) -> str:
    return stand_in(text) if IS_ON else text


def code_digest(text: str) -> str:
    return hashlib.sha256("\n".join(text.splitlines()).encode(errors="replace")).hexdigest()[:16]


def note(kind: str, **facts: Any) -> None:
    if IS_ON:
        trace.append(trace.path_of(SURROUNDINGS), {"type": kind, **facts})


def note_read(path: str, **facts: Any) -> None:
    """Hashed as the run opens it, since it may be edited while a job goes on."""
    size = os.path.getsize(path)
    with open(path, "rb") as file:
        start = file.read(2**14)
        if size <= _PIECES * _PIECE:
            content = start + file.read()
            found = hashlib.sha256(content if b"\0" in start else content.replace(b"\r\n", b"\n"))
        else:
            found = hashlib.sha256(str(size).encode())
            for piece in range(_PIECES):
                file.seek((size - _PIECE) * piece // (_PIECES - 1))
                found.update(file.read(_PIECE))
    bulk = {"sampled": len(start), "packed": len(zlib.compress(start))}
    note("read", digest=found.hexdigest()[:16], process=os.getpid(), **bulk, **facts)


def note_interpreter(_torch: Any = None) -> None:
    """The one that imports torch is the one that counts."""
    paths = [os.path.abspath(entry) for entry in sys.path]
    note("python", version=sys.version.split()[0], prefix=sys.prefix, paths=paths, has_torch=_torch is not None)


def note_any_crash(own_path: Callable[[str], str | None]) -> None:
    """Without a log, the error's type and the user's lines are all that is kept. Its message may hold data."""

    @trace.guarded
    def note_crash() -> None:
        import traceback

        error = getattr(sys, "last_value", None)
        if error is not None:
            frames = [
                {"file": file, "line": frame.lineno, "function": frame.name, "code": stand_in(frame.line or "")}
                for frame in reversed(traceback.extract_tb(getattr(sys, "last_traceback", None)))
                if (file := own_path(frame.filename))
            ]
            is_short = any(words in repr(error).lower() for words in _OUT_OF_MEMORY)
            by_probe = faults.may_have_raised(error)
            note("crash", error=type(error).__name__, out_of_memory=is_short, by_probe=by_probe, frames=frames[:12])

    atexit.register(note_crash)
