"""Reads a user's text file, however it was saved or pasted."""

import logging
import re
from pathlib import Path

from orchestrator.errors import InputError

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns of every empty file

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_LAYOUT_SPACES = re.compile(r"(?:^|(?<=[:,-]))[ \xa0]+", re.MULTILINE)
_FENCE = re.compile(r"(`{3,}|~{3,})[\w+-]*[ \t]*")


def read_text(path: Path, *, limit: int, what: str) -> str:
    """The file's text with LF line ends. `limit` is in bytes; `what` names the kind of file, as in "a matrix"."""
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > limit
            raw = b"" if too_large else file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of {what}.") from error
    if too_large or len(raw) > limit:
        raise InputError(f"{path} is over the limit of {limit / 2**20:g} MiB for {what}. Check the path, or trim it.")
    return decode(raw, str(path))


def decode(raw: bytes, source: str) -> str:
    """By its byte-order mark, else as UTF-8, and only failing that as Windows-1252."""
    from bs4.dammit import UnicodeDammit  # slow to import

    text = UnicodeDammit(raw, user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{source} is a binary file, or text in an unknown encoding. Save it as UTF-8 text.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def pasted_lines(text: str) -> list[str]:
    """Undoes what pasting adds: colours, a fence, a web page's spaces and trailing blanks. No line moves."""
    spaced = _LAYOUT_SPACES.sub(lambda match: " " * len(match[0]), unfence(_COLOUR.sub("", text)))
    return [line.rstrip() for line in spaced.split("\n")]


def unfence(text: str) -> str:
    """Keeps only what stands inside Markdown fences, if there are any. Line numbers stay as they were."""
    if "```" not in text and "~~~" not in text:
        return text
    lines = text.split("\n")
    fences = [bool(_FENCE.fullmatch(line.strip())) for line in lines]
    if not any(fences):
        return text
    inside = False
    kept = []
    for line, is_fence in zip(lines, fences, strict=True):
        inside ^= is_fence
        kept.append(line if inside and not is_fence else "")
    return "\n".join(kept)
