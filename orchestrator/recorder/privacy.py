"""Takes out of a recording what its maker wouldn't want to post."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import re
from pathlib import Path
from typing import Any, Sequence

from orchestrator.recorder.withholding import Withholder
from orchestrator.redaction import KNOWN_KEYS, MASK, command_secrets, redact, secret_values, spellings

# These name nobody, and stand in commands and traces as ordinary words.
_NOBODY = re.compile(r".?.?|root|admin|user|ubuntu|test|train|model|data|python|torch|app|dev|main|loss|value|self")
_STEPS, _MARKS = b'{"type":"steps"', b'{"type":"marks"'
_LEFT_OUT = ("interpreter", "capture")
_PACKED = ("sketch", "bits", "key", "site")  # hashes and numbers as text, which may spell a short name by chance


def _own_names() -> tuple[set[str], set[str]]:
    """The user's names, and home folders."""
    users = {os.environ.get(name, "") for name in ("USER", "LOGNAME", "SUDO_USER", "SLURM_JOB_USER")}
    homes = {os.environ.get("HOME", "")}
    with contextlib.suppress(KeyError):  # a container may have no entry
        entry = pwd.getpwuid(os.getuid())
        users, homes = users | {entry.pw_name}, homes | {entry.pw_dir}
    homes |= {os.path.realpath(home) for home in homes if home}
    return {user for user in users if not _NOBODY.fullmatch(user)}, {home.rstrip("/") for home in homes} - {""}


def filled(word: str) -> str:
    """Undoes the masks, so that a recorded command can be run again as orch printed it."""
    word = word.replace("{home}", os.path.expanduser("~"))
    return word.replace("{user}", os.environ.get("USER") or os.environ.get("LOGNAME") or "{user}")


class Scrubber:
    def __init__(self, command: Sequence[str], workdir: Path, *, keeps_log: bool) -> None:
        parts = [part.strip("'\"") for word in command for part in word.split()]  # as within `sh -c`
        found = [*secret_values(), *command_secrets(command), *command_secrets(parts)]
        self.secrets = sorted(set(found), key=len, reverse=True)
        self.telling_reads: set[str] = set()
        self._keeps_log = keeps_log
        users, homes = _own_names()
        places = dict.fromkeys(homes, "{home}")
        places.update({path: "." for path in (str(workdir), os.path.realpath(workdir)) if path != "/"})
        self._masks = [
            (re.compile(rf"(?<![\w.}}]){re.escape(path)}(?![\w.-])"), places[path])
            for path in sorted(places, key=len, reverse=True)
        ]
        self._masks += [(re.compile(rf"(?<![^\W_]){re.escape(user)}(?![^\W_])"), "{user}") for user in users]
        self._masks += [(key, MASK) for key in KNOWN_KEYS]
        texts = [*places, *users, *(text for secret in self.secrets for text in spellings(secret))]
        self._marks = [b"://", b'"printed-line"', b'"access"', *(json.dumps(text)[1:-1].encode() for text in texts)]

    def text(self, text: str) -> str:
        text = redact(text, self.secrets)
        for pattern, mask in self._masks:
            text = pattern.sub(mask, text)
        return text

    def data(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: item if key in _PACKED else self.data(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.data(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def line(self, line: bytes, withholder: Withholder | None) -> bytes:
        """One whole line of a trace, as the recording has it."""
        if line.startswith(_STEPS) or (line.startswith(_MARKS) and (not withholder or withholder.keeps_marks(line))):
            return line
        if not (record := self._wanted(line)):
            return b""
        return b"".join(map(self._masked, withholder.passed(record) if withholder else [record]))

    def _masked(self, record: dict[str, Any]) -> bytes:
        line = _encoded(record)
        return _encoded(self.data(record)) if any(mark in line for mark in self._marks) else line

    def _wanted(self, line: bytes) -> dict[str, Any] | None:
        try:
            record: dict[str, Any] = json.loads(line)
        except ValueError:
            return None  # a process was killed as it wrote
        kind = record["type"]
        if kind in _LEFT_OUT or (kind == "file" and record["path"] not in self.telling_reads):
            return None
        for entry in record["records"] if kind == "close" else ():
            entry.pop("rows", None)  # a checksum of each row gives every sample away
        if kind == "printed-line" and not self._keeps_log:
            if "expression" not in record:
                return None
            record.update(line=f"... {record['name']} ...", expression="REGEX")
        return record


def _encoded(record: dict[str, Any]) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"
