"""The user's line at which a cell crashed."""

import re

_OWN_FRAME = re.compile(r'File ".*/orch-cell-[^/]+/work/[^/]+/(.+)", line (\d+)')  # in a cell's copy of the workdir


def crash_line(log: str) -> tuple[str, int] | None:
    """The innermost one of the last traceback, relative to the workdir."""
    frames = _OWN_FRAME.findall(log.rpartition("Traceback (most recent call last)")[2])
    return (frames[-1][0], int(frames[-1][1])) if frames else None
