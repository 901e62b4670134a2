"""What a cell's result depends on, beyond its identity."""

from dataclasses import dataclass, field
from typing import Literal

READS_FILE = "reads.json"
UNSETTLED = "unsettled"  # the state of something that changed after the cell had read it; no later state equals it

Kind = Literal[
    "file",  # its content; of a large one, its size and time of change; of a folder, that it is there
    "folder",  # the names, sizes and times of what is in it
    "tree",  # the same, with the folders below it
    "modules",  # FOLDER/NAME NAME ...: which of these can be imported from the folder
    "variable",  # an inherited one
    "variables",  # the names of all inherited ones that start so
    "secret",  # a variable of the matrix that its cell's identity leaves out
]


@dataclass(frozen=True, kw_only=True)
class Reads:
    node: str
    key: str  # tells whether the hashes have today's key
    states: dict[str, str] = field(default_factory=dict)  # by "KIND NAME"; ${NAME} stands for a private value
    unknown: str = ""  # why the cell may depend on something that can't be looked at


def entry(kind: Kind, name: str) -> str:
    return f"{kind} {name}"
