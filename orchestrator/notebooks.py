"""A notebook runs as a script that holds its code cells line for line. This leads from one to the other."""

import re

SCRIPT_ENDING = ".ipynb.py"
CELL_START = "# %% the notebook's next cell"
SHOWN = "_notebook.shown = "  # stands before a cell's last expression
_ADDED = re.compile(rf'(?m)^.?({re.escape(CELL_START)}|.*, "<notebook>", "exec"\).*)$\n?|{re.escape(SHOWN)}')


def script_name(path: str) -> str:
    """Any other file keeps its name."""
    return f"{path}.py" if path.endswith(".ipynb") else path


def notebook_name(path: str) -> str:
    return path.removesuffix(".py") if path.endswith(SCRIPT_ENDING) else path


def cell_starts(script: str) -> list[int]:
    """The number of the line before each cell."""
    return [number for number, line in enumerate(script.split("\n"), 1) if line == CELL_START]


def cell_and_line(script: str, line: int) -> tuple[int, int]:
    starts = [start for start in cell_starts(script) if start < line] or [line - 1]
    return len(starts), line - starts[-1]


def as_written(code: str) -> str:
    """Some lines of the script, or a diff of them, without what orch added."""
    return _ADDED.sub("", code)
