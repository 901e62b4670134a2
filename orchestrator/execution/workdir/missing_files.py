"""Explains a cell that failed for want of a file that its copy of the workdir lacks."""

import os
import re
from pathlib import Path

from orchestrator.execution.workdir.inputs import inputs_line
from orchestrator.records.tasks import CellTask

_ABSENCE = re.compile(
    r"No such file|not ?found|not exist|(can't|cannot|could not|unable to) (open|find)|No module", re.I
)
_PATH = re.compile(r"""'([^'\n]+)'|"([^"\n]+)"|([^\s'":,()\[\]]+)""")
_MODULE = re.compile(r"No module named '([\w.]+)'")


def missed_file_hint(task: CellTask, log_tail: str) -> str | None:
    """Runs on the driver, where the user's own workdir is. A node writes paths in the copy as ./PATH."""
    workdir = task.snapshot.workdir
    for name in _missed_names(log_tail):
        path = Path(os.path.normpath(workdir / name))
        for left_out in task.snapshot.left_out:
            if path.is_relative_to(workdir / left_out):
                return (
                    f"The cell missed {name}: {left_out} is ignored by git or is a cache, so it isn't copied to cells. "
                    f"Add {inputs_line(workdir / left_out)}."
                )
        if name.startswith("../") and os.path.exists(path):
            return (
                f"The cell missed {name}, which lies outside the workdir and so isn't copied to cells. Set `workdir` "
                f"to a folder that holds it; or add {inputs_line(path)}, and name that input in the command."
            )
    return None


def _missed_names(log_tail: str) -> list[str]:
    names = []
    for line in filter(_ABSENCE.search, reversed(log_tail.split("\n"))):
        names += ["".join(groups).rstrip(".") for groups in _PATH.findall(line)]
        for module in _MODULE.findall(line):
            names += [module.replace(".", "/"), module.replace(".", "/") + ".py"]
    return [name for name in names if name and "\0" not in name]
