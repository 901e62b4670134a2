"""Takes out of a recording what its maker wouldn't want to post."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import re
from pathlib import Path
from typing import Any, Sequence

from orchestrator.redaction import KNOWN_KEYS, MASK, command_secrets, redact, secret_values, spellings

# These name nobody, and stand in commands and traces as ordinary words.
_NOBODY = re.compile(r".?.?|root|admin|user|ubuntu|test|train|model|data|python|torch|app|dev|main|loss|value|self")
_TYPE = re.compile(rb'\{"type": ?"([\w-]+)"')
_NUMBERS_ONLY = (b"steps", b"marks")
_LEFT_OUT = (b"interpreter", b"capture")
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
        self._marks = [
            b"://",
            b'"rows"',
            b'"printed-line"',
            b'"access"',
            *(json.dumps(text)[1:-1].encode() for text in texts),
        ]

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

    def line(self, line: bytes) -> bytes:
        """One line of a trace, as the recording has it. It is empty for one that is left out or isn't whole."""
        kind = (_TYPE.match(line) or (b"", b""))[1]
        if not line.endswith(b"\n") or kind in _LEFT_OUT:
            return b""
        if kind in _NUMBERS_ONLY or not any(mark in line for mark in self._marks):
            return line
        try:
            record = json.loads(line)
        except ValueError:
            return b""  # a process was killed as it wrote
        for entry in record["records"] if kind == b"close" else ():
            entry.pop("rows", None)  # a checksum of each row gives a label away
        if kind == b"file" and record["path"] not in self.telling_reads:
            return b""
        if kind == b"printed-line" and not self._keeps_log:
            if "expression" not in record:
                return b""
            record.update(line=f"... {record['name']} ...", expression="REGEX")
        return json.dumps(self.data(record), separators=(",", ":")).encode() + b"\n"
