"""Explains a cell that failed for want of a file that its copy of the workdir lacks."""

import os
import re
from pathlib import Path

from orchestrator.records.notes import Note
from orchestrator.records.tasks import CellTask

_ABSENCE = re.compile(
    r"No such file|not ?found|not exist|(can't|cannot|could not|unable to) (open|find)|No module", re.I
)
_PATH = re.compile(r"""'([^'\n]+)'|"([^"\n]+)"|([^\s'":,()\[\]]+)""")
_MODULE = re.compile(r"No module named '([\w.]+)'")


def missed_file_hint(task: CellTask, log_tail: str) -> Note | None:
    """Runs on the driver, where the user's own workdir is. A node writes paths in the copy as ./PATH."""
    workdir = task.snapshot.workdir
    for name in _missed_names(log_tail):
        path = Path(os.path.normpath(workdir / name))
        for left_out in task.snapshot.left_out:
            if path.is_relative_to(workdir / left_out):
                return Note("missed-ignored-file", name=name, ignored=left_out, workdir=str(workdir))
        if name.startswith("../") and os.path.exists(path):
            return Note("missed-outside-file", name=name, path=str(path))
    return None


def _missed_names(log_tail: str) -> list[str]:
    names = []
    for line in filter(_ABSENCE.search, reversed(log_tail.split("\n"))):
        names += ["".join(groups).rstrip(".") for groups in _PATH.findall(line)]
        for module in _MODULE.findall(line):
            names += [module.replace(".", "/"), module.replace(".", "/") + ".py"]
    return [name for name in names if name and "\0" not in name]
