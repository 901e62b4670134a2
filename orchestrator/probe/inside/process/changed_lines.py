"""Notes which of the statements that differ between two revisions have run."""

from __future__ import annotations

import os
import sys

from . import trace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def follow(statements: dict[str, list[list[int]]], workdir: str) -> None:
    """`statements` has the first and the last line of each, by the file's path in the workdir."""
    waiting = {
        os.path.realpath(os.path.join(workdir, name)): {
            line: (name, first) for first, last in spans for line in range(first, last + 1)
        }
        for name, spans in statements.items()
    }
    by_spelling: dict[str, dict[int, tuple[str, int]]] = {}

    def on_call(frame: Any, _event: str, _argument: Any) -> Any:
        file = frame.f_code.co_filename
        if file not in by_spelling:
            by_spelling[file] = waiting.get(os.path.realpath(file), {})
        return on_line if by_spelling[file] else None

    def on_line(frame: Any, event: str, _argument: Any) -> Any:
        lines = by_spelling[frame.f_code.co_filename]
        if event == "line" and (statement := lines.get(frame.f_lineno)):
            for line in [line for line, own in lines.items() if own == statement]:
                del lines[line]
            trace.append(trace.path_of("reported"), {"type": "ran", "file": statement[0], "line": statement[1]})
            if not any(waiting.values()):
                sys.settrace(None)
        return on_line

    sys.settrace(on_call)
