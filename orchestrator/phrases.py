"""Counts and lists, as they stand in a sentence."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

YOUR_SCRIPT = "YOUR_SCRIPT.py"  # in a command that orch offers without knowing the script


def counted(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def listed(names: Sequence[str], word: str = "and", *, most: int = 6) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else "".join(names)


def inputs_line(path: Path) -> str:
    """What to add to a matrix so that cells can read a path."""
    name = re.sub(r"\W+", "_", path.name.lstrip(".").partition(".")[0]).strip("_")
    name = name if name.isidentifier() and name not in ("out", "seed", "device") else "data"
    return f"`inputs: {{{name}: {path}}}` to the matrix (or pass `--set inputs.{name}={path}`)"


def in_cell(file: str, cell: int | None) -> str:
    """What stands before `:LINE`. A notebook's cell is written as ruff writes it."""
    return f"{file}:cell {cell}" if cell else file
