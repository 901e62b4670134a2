"""Reads a node as text, a number, a size, a command, a path, a list or a mapping. `what` is the key, for messages."""

import math
import os
import re
import shlex
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from orchestrator.errors import InputError, suggestion
from orchestrator.yaml_tree import YamlNode, repeated_key, shown

MAX_COMMAND = 100_000

_QUOTED_OR_CONTINUATION = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*"|\\[^\s])|(?<=\s)\\\s|\\\n""")
_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?(?:e\+?\d{1,2})?) *(?:([kmgt])i?)?(b)?", re.IGNORECASE | re.ASCII)
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def wrong(node: YamlNode, what: str, expected: str) -> InputError:
    found = shown(node.value) if isinstance(node.value, str) else "a list"
    return node.error(f"'{what}' takes {expected}, not {'a mapping' if isinstance(node.value, dict) else found}.")


def text(node: YamlNode, what: str) -> str:
    if not isinstance(node.value, str):
        raise wrong(node, what, "one value (quote it if its brackets are text)")
    return node.value


def choice(node: YamlNode, what: str, known: Collection[str]) -> str:
    word = text(node, what).strip().lower()
    if word not in known:
        raise InputError(f"{wrong(node, what, 'one of ' + ', '.join(known))}{suggestion(word, known)}")
    return word


def whole_number(node: YamlNode, what: str, least: int = 1, most: int = 10**12) -> int:
    digits = re.sub(r"(?<=\d)_(?=\d)", "", text(node, what).strip())
    if not re.fullmatch(r"[0-9]{1,18}(\.0+)?([eE]\+?[0-9])?", digits) or float(digits) < least:
        raise wrong(node, what, f"a whole number of at least {least}")
    if float(digits) > most:
        raise wrong(node, what, f"a whole number up to the limit of {most:,}")
    return int(float(digits))


def number(node: YamlNode, what: str, *, positive: bool = False) -> float:
    try:
        value = float(text(node, what))
    except ValueError:
        value = math.nan
    if not 0 <= value < 1e300 or (positive and value == 0):
        hint = ", with a decimal point and no comma" if "," in node.value else ""
        raise wrong(node, what, f"a number {'above 0' if positive else 'of 0 or more'}{hint}")
    return value


def seconds(node: YamlNode, what: str) -> float:
    if with_unit := re.fullmatch(r"([0-9.]+) *(s|m|min|h|d)", text(node, what).strip().lower()):
        return number(node.holding(with_unit[1]), what, positive=True) * _SECONDS[with_unit[2]]
    return number(node, what, positive=True)


def size(node: YamlNode, what: str) -> int:
    match = _SIZE.fullmatch(text(node, what).strip())
    count = int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower())) if match else 0
    # A bare 8 surely means gigabytes, and 8 bytes would fail every cell.
    if not match or count < (1 if match[2] or match[3] else 2**20):
        raise wrong(node, what, "a size with its unit, such as 500MB or 8GB")
    return count


def command(node: YamlNode, what: str) -> tuple[str, ...]:
    if isinstance(node.value, list):
        words = [_word(item) for item in node.value]
    else:
        line = text(node, what)
        if len(line) > MAX_COMMAND:
            raise node.error(f"the command is over the limit of {MAX_COMMAND:,} characters. Put it in a script.")
        try:
            words = shlex.split(_QUOTED_OR_CONTINUATION.sub(lambda match: match[1] or " ", line))
        except ValueError as error:
            raise node.error(f"the command can't be split ({error}). Check its quotes and backslashes.") from error
    if not words or not words[0]:
        raise node.error("the command names no program. Write it as in `python train.py --seed {seed}`.")
    return ("python", *words) if words[0].endswith(".ipynb") else tuple(words)


def _word(node: YamlNode) -> str:
    # In a list, YAML takes an unquoted {seed} for a mapping.
    if isinstance(node.value, dict) and [item.value for item in node.value.values()] == [""]:
        return f"{{{next(iter(node.value))}}}"
    return text(node, "command")


def command_line(words: Sequence[str]) -> str:
    """The text that `command` reads as these words. Braces alone need no quotes."""
    bare = (word.replace("{", "x").replace("}", "x") for word in words)
    return " ".join(word if shlex.quote(x) == x else shlex.quote(word) for word, x in zip(words, bare, strict=True))


def location(node: YamlNode, what: str) -> Path:
    """The absolute path. A link keeps its own name, since an input's place in the workdir matters."""
    return Path(os.path.normpath(node.folder / os.path.expanduser(text(node, what))))


def existing_path(node: YamlNode, what: str) -> Path:
    path = location(node, what)
    if not os.path.exists(path):
        raise node.error(f"'{what}' names {path}, which doesn't exist.{nearest_file(path) or ' Check the path.'}")
    return path


def nearest_file(path: Path) -> str:
    try:
        names = os.listdir(path.parent)[:2000]
    except (OSError, ValueError):
        return ""
    # A shared ending alone would make any two short names look alike.
    return suggestion(path.name, [name for name in names if suggestion(path.stem, [Path(name).stem])])


def environment_path(node: YamlNode, what: str) -> Path:
    """A file, an environment's folder, or the name of an environment that conda knows."""
    if not text(node, what).strip():
        raise wrong(node, what, "the path of an environment, or of a file that describes one")
    if not os.path.exists(location(node, what)):
        named = {path for path in _conda_environments() if path.name == node.value and os.path.isdir(path)}
        if len(named) == 1:
            return named.pop()
    return existing_path(node, what)


def _conda_environments() -> list[Path]:
    try:
        listing = Path(os.path.expanduser("~/.conda/environments.txt")).read_text(errors="replace")
    except OSError:
        return []
    return [Path(line) for line in listing.splitlines()]


def items(node: YamlNode, what: str) -> list[YamlNode]:
    """A list, or one text with commas."""
    if isinstance(node.value, dict):
        raise wrong(node, what, "a list")
    if isinstance(node.value, list):
        return node.value
    return [node.holding(part.strip()) for part in node.value.split(",") if part.strip()]


def entries(node: YamlNode, what: str, spelling: Callable[[str], str] = str) -> dict[str, YamlNode]:
    """A mapping, under the names that `spelling` gives its keys."""
    if node.blank:
        return {}
    if not isinstance(node.value, dict):
        raise wrong(node, what, "a mapping, as in {name: value}")
    found: dict[str, YamlNode] = {}
    for key, value in node.value.items():
        if (name := spelling(key)) in found:
            raise repeated_key(key, value, found[name])
        found[name] = value
    return found


def known_entries(node: YamlNode, what: str, known: Collection[str]) -> dict[str, YamlNode]:
    found = entries(node, what, str.lower)
    for name, value in found.items():
        if name not in known:
            fix = suggestion(name, known) or f" Its keys are {', '.join(known)}."
            raise value.error(f"'{what}' has no key {shown(name)}.{fix}")
    return {name: value for name, value in found.items() if not value.blank}
