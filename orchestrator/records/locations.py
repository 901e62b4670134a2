"""A place in a model, as data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

Role = Literal[
    "parameter",
    "buffer",
    "parameters",  # all that are trained, as one tensor
    "saved",
    "copy",
    "input",
    "output",
    "loss-argument",
    "operand",
    "loss",
    "module",
    "optimizer",
    "graph",
    "scaler",
]
Identity = tuple[object, ...]


@dataclass(frozen=True, kw_only=True)
class Location:
    role: Role
    module: str = ""  # its path in the model
    module_class: str = ""
    name: str = ""  # a parameter's full name, a keyword, an argument's name or an optimizer's class
    index: int | None = None  # among the positional inputs
    item: str = ""  # within a nested value, such as [0]['mask']
    function: str = ""  # a loss function or an operator
    call: int = 0  # how often its step had met it before
    file: str | None = None
    line: int | None = None
    cell: int | None = None  # of a notebook, in a result; `line` then counts within it

    @cached_property
    def identity(self) -> Identity:
        """What pairs it with another run's: no class or line, which a refactoring changes and format 1 lacks."""
        if self.role in ("parameter", "buffer"):
            return (self.name,)
        if self.role == "saved":
            return self.role, self.file, self.name
        return self.role, self.module, self.name, self.index, self.item, self.function
