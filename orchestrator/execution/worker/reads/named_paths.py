"""Finds the paths that a command and its files name. Code that isn't Python opens those unseen."""

import os
import re
import string
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

_PATH = re.compile(r"""(?<![\w/.~$}-])(?:[\w.~${}@%+-]*/[\w.~${}@%+/-]+|[\w.-]+\.(?:sh|bash|env|R|jl|js|lua|pl)\b)""")
_QUOTED = re.compile(r"""["'](~?/[^"'\n]+)["']""")
_LARGEST_TEXT = 2**19
_MOST_TEXT = 2 * 2**20  # bytes, in all files together


def named_paths(words: Iterable[str], files: Iterable[str], folder: str, variables: Mapping[str, str]) -> Iterator[str]:
    """Those in the words, in the files, and in any small text that these name in turn. `folder` is the current one."""
    texts = deque(f"{word} '{word.rpartition('=')[2]}'" for word in words)
    unread, seen, room = deque(files), set(files), _MOST_TEXT
    while texts or (unread and room > 0):
        text = texts.popleft() if texts else _text_of(unread.popleft())
        room -= len(text)
        for found in {*_PATH.findall(text), *_QUOTED.findall(text)}:
            expanded = string.Template(re.sub(r"^~(?=/)", "$HOME", found)).safe_substitute(variables)
            if (path := os.path.normpath(os.path.join(folder, expanded))) not in seen and not path.startswith("//"):
                seen.add(path)
                if os.path.lexists(path):
                    unread.append(path)
                    yield path


def _text_of(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_TEXT and not path.startswith(("/proc/", "/sys/")):
            with open(path, "rb") as file:
                content = file.read()
            return "" if b"\0" in content else os.fsdecode(content)
    return ""
