"""What a cell prints: cut into lines, cleared of secrets, and kept within a size."""

from __future__ import annotations

import codecs
import contextlib
import json
import os
from collections import deque

from orchestrator.redaction import redact, redact_data, spellings

LOG_START = 8 * 2**20  # characters, which stream back while the cell runs
LOG_END = 2 * 2**20  # characters, which follow when it has ended
_LONGEST_LINE = 2**20
_TAIL = 2**16


class Lines:
    """Reads a pipe without waiting, and hands out whole lines, so that no secret or number is cut in two."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._open_line = ""

    def fileno(self) -> int:
        return self._descriptor

    def read(self) -> str | None:
        """None if nothing was waiting."""
        try:
            chunk = os.read(self._descriptor, 2**20)
        except BlockingIOError:
            return None
        return self.cut(chunk) if chunk else None

    def cut(self, chunk: bytes) -> str:
        text = self._open_line + self._decoder.decode(chunk)
        # A carriage return stays with the redraw that it starts.
        end = max(text.rfind("\n") + 1, text.rfind("\r", 0, -1))
        if len(text) - end > _LONGEST_LINE:
            end = text.rfind(" ", len(text) - 4096) + 1 or len(text)
        self._open_line = text[end:]
        return text[:end]

    def rest(self) -> str:
        return self._open_line + self._decoder.decode(b"", final=True)


class Log:
    """The start and the end of the output. What lies between is counted and dropped."""

    def __init__(self, secrets: list[str]) -> None:
        # A secret of several lines, such as a private key, may arrive a line at a time.
        self._secrets = secrets + [line for secret in secrets for line in secret.splitlines() if len(line) > 16]
        self._room = LOG_START
        self._unsent: list[str] = []
        self._end: deque[str] = deque()
        self._end_size = 0
        self._dropped = 0
        self.tail = ""

    def add(self, text: str) -> None:
        if not text:
            return
        if self._room > 0:
            self._room -= len(text)
            self._unsent.append(text)
            return
        self._end.append(text)
        self._end_size += len(text)
        while self._end_size - len(self._end[0]) >= LOG_END:
            size = len(self._end.popleft())
            self._end_size -= size
            self._dropped += size

    def finish(self) -> None:
        if self._dropped:
            self._unsent.append(f"\n[orch left out {self._dropped:,} characters of output here]\n")
        self._unsent.extend(self._end)

    def take(self) -> bytes:
        """What hasn't been sent yet."""
        text, self._unsent = redact("".join(self._unsent), self._secrets), []
        self.tail = (self.tail + text)[-_TAIL:]
        return text.encode()


def redact_records(data: bytes, secrets: list[str]) -> bytes:
    """Masks secrets in the texts of JSON Lines, such as a warning's. Keys and numbers stay, whatever they look like."""
    marks = [b"://", *(json.dumps(text)[1:-1].encode() for secret in secrets for text in spellings(secret))]

    def cleared(line: bytes) -> bytes:
        if any(mark in line for mark in marks):
            with contextlib.suppress(ValueError):
                return json.dumps(redact_data(json.loads(line), secrets)).encode()
        return line

    return b"\n".join(map(cleared, data.split(b"\n"))) if any(mark in data for mark in marks) else data


def last_lines(text: str, count: int = 20) -> str:
    """The end of a log as a terminal would show it: of a progress bar, only the last redraw."""
    lines = [line.rstrip("\r").rpartition("\r")[2][:1000] for line in text.rstrip().split("\n")]
    return "\n".join(lines[-count:])
