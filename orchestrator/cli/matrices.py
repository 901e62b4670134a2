"""Tells the matrix file from the training command among a command's words."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import InputError

if TYPE_CHECKING:
    from orchestrator.records.matrix import Matrix


def split_words(words: list[str] | None) -> tuple[Path | None, list[str]]:
    """The file before `--`, and the command after it. The parser drops the `--`, so it is found in `sys.argv`."""
    words = words or []
    command = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    files = words[: len(words) - len(command)]
    if len(files) > 1:
        raise InputError(f"Give one matrix file, or put `--` before the training command: -- {' '.join(files)}")
    if not (words or any(word.removeprefix("--axis=").startswith("command=") for word in sys.argv)):
        raise InputError("Give a matrix file, or axes and a command: --axis torch=1.13.1,2.0.1 -- python train.py")
    return Path(files[0]) if files else None, command


def matrix_from(
    words: list[str] | None,
    settings: list[str] | None,
    axes: list[str] | None,
    seeds: str | None,
    against: str | None = None,
) -> "Matrix":
    from orchestrator.matrix.loading import load_matrix

    if against is not None and not words:
        raise InputError('Give the other program too, as in --against "python reference.py" -- python port.py')
    path, command = split_words(words)
    return load_matrix(path, settings=settings or (), axes=axes or (), seeds=seeds, command=command, against=against)
