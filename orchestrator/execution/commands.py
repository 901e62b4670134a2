"""A cell's command line, as it runs."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.notebooks import script_name
from orchestrator.placeholders import fill, placeholders
from orchestrator.records.tasks import CellTask

PYTHON = re.compile(r"python[\d.]*")
_SCRIPT_ENDINGS = (".py", ".sh", ".bash")
_LAUNCHER = re.compile(  # `deepspeed` is a common argument too, so it counts only where a command starts
    r"^[^#\n]*?(?<![\w.-])(torchrun|torch\.distributed\.(run|launch)|accelerate[ -]launch)\s"
    r"|^([^#\n]*[;&|])?\s*(\w+=\S*\s+|exec\s+|uv run\s+)*(\S*/)?deepspeed\s",
    re.MULTILINE,
)
_LONGEST_SCRIPT = 2**16
# Metrics are read from rank 0 alone, so the other ranks write to a file of their own. The words are never parsed.
_SEPARATE_RANKS = 'if [ "$RANK" = 0 ]; then exec "$@"; else exec "$@" >>"$0" 2>&1; fi'
_NOTE_START = ': >"$ORCH_PROBE_MEETING-started"'
# Where the probe has spared torchrun its port, ranks that run without the probe must open their own.
_OWN_STORE = 'if [ -e "$ORCH_PROBE_MEETING-launcher" ]; then export TORCHELASTIC_USE_AGENT_STORE=False; fi'


def script_position(command: Sequence[str], workdir: Path) -> int | None:
    """Which word names the user's script, if one does."""
    for position, word in enumerate(command):
        is_program = position == 0 and "/" in word and not PYTHON.fullmatch(os.path.basename(word))
        if (is_program or word.endswith(_SCRIPT_ENDINGS)) and os.path.isfile(workdir / word):
            return position
    return None


def cell_command(task: CellTask, values: Mapping[str, str], copy: Path) -> list[str]:
    """Fills the command, and makes it name the cell's copy of the script however the script's path was written."""
    words = list(fill(task.command, {"device": task.placement.backend or "cpu", **values, **task.settings.values}))
    workdir = task.snapshot.workdir
    if "/" in words[0] and not (copy / words[0]).exists():
        words[0] = os.path.normpath(workdir / words[0])  # as .venv/bin/python, which is never copied
    for position, word in enumerate(words):
        if position == 0 or word.endswith(_SCRIPT_ENDINGS):
            words[position] = _relocated(word, workdir, copy)
        elif word.endswith(".ipynb"):
            script = _relocated(script_name(word), workdir, copy)
            words[position] = script if os.path.isfile(copy / script) else word
    return words


def _relocated(word: str, workdir: Path, copy: Path) -> str:
    if not word.startswith(("/", "../")):
        return word
    path = Path(os.path.normpath(workdir / word))
    for spelling in (path, Path(os.path.realpath(path.parent)) / path.name):
        if spelling.is_relative_to(workdir) and (copy / spelling.relative_to(workdir)).is_file():
            return f"./{spelling.relative_to(workdir)}"
    return str(path) if path.is_file() else word


def needs_launcher(task: CellTask, copy: Path) -> bool:
    """Whether orch starts the ranks. A command that holds {world_size} starts its own, and so does a launcher in it
    or in the shell script that it runs."""
    if task.settings.world_size is None or "world_size" in placeholders(task.command):
        return False
    texts = [" ".join([*task.command[:3], ""])]
    if (at := script_position(task.command, copy)) is not None and not task.command[at].endswith(".py"):
        with (copy / task.command[at]).open(errors="replace") as script:
            texts.append(script.read(_LONGEST_SCRIPT))
    return not any(map(_LAUNCHER.search, texts))


def under_torchrun(words: Sequence[str], other_ranks: str) -> list[str]:
    """The number of ranks and their address reach torchrun through its PET_ variables."""
    python = words[0] if PYTHON.fullmatch(os.path.basename(words[0])) else "python"
    rank = ["/bin/sh", "-c", f"{_NOTE_START}; {_OWN_STORE}; {_SEPARATE_RANKS}", other_ranks, *words]
    return [python, "-m", "torch.distributed.run", "--no_python", *rank]
