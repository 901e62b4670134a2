"""The user's line at which two runs first differ. Field names are the keys of `explanation` in the JSON result."""

from dataclasses import dataclass
from typing import Literal

from orchestrator.records.differences import Stage
from orchestrator.records.notes import NOTHING, Note

Cause = Literal["result-differs", "code-differs", "precision-lost", "nondeterministic"]
EXPLAIN_BUDGET = 900.0  # seconds
ChangeKind = Literal["code", "setting", "file", "variable", "library", "value"]


@dataclass(frozen=True, kw_only=True)
class SourceLine:
    file: str  # relative to the workdir
    line: int
    code: str = ""
    function: str = ""
    cell: int | None = None  # of a notebook, among those that hold code, from 1; `line` then counts within it


@dataclass(frozen=True, kw_only=True)
class ShownValue:
    """One value, as each side had it."""

    name: str  # a variable, an argument or a result
    sides: tuple[str, str]  # such as "uint8[28, 28], 0 to 255"


@dataclass(frozen=True, kw_only=True)
class Proof:
    change: Note
    gap_closed: float | None = None
    paste: str | None = None  # lines that make the change in the user's script
    modules: tuple[str, ...] = ()  # the fewest that close the gap by staying in float32


@dataclass(frozen=True, kw_only=True)
class Change:
    """One thing in which the two sides differ, and which a trial can undo on the second."""

    kind: ChangeKind
    package: str | None = None
    versions: tuple[str, str] | None = None  # of that package
    file: str | None = None  # relative to the workdir, or to where the package is installed
    line: int | None = None  # on the second side; for a deleted line, where it would stand
    cell: int | None = None  # as in SourceLine
    function: str | None = None
    key: str | None = None  # of a setting, a variable or a default
    good: str | None = None  # its values; None on a side that lacks it
    bad: str | None = None
    commit: str | None = None
    subject: str | None = None  # that commit's
    diff: str | None = None  # from the first side's code to the second's


@dataclass(frozen=True, kw_only=True)
class Explanation:
    file: str  # the user's innermost line, on the second side; for a backward pass, the line that made the node
    line: int
    code: str
    step: int
    stage: Stage
    cause: Cause
    summary: Note = NOTHING  # what happens on the line, in a sentence
    cell: int | None = None  # as in SourceLine
    call: str | None = None  # the library function to blame
    operator: str | None = None  # such as aten.cumsum
    node: str | None = None  # of an ONNX model
    backward: bool = False  # the operator ran in the backward pass
    module: str | None = None  # its path in the model
    module_class: str | None = None
    stack: tuple[SourceLine, ...] = ()  # the callers, innermost first
    other_line: SourceLine | None = None  # what the first side ran instead
    values: tuple[ShownValue, ...] = ()
    cells: tuple[str, str] = ("", "")  # ids
    labels: tuple[str, str] = ("", "")
    closer_to_float64: str | None = None  # one of the labels
    stepped_over: tuple[Note, ...] = ()
    reproducer: str | None = None  # the path of repro.py
    proof: Proof | None = None
    confirmed: bool = False  # a trial with exactly `changes` undone ended the difference
    changes: tuple[Change, ...] = ()
    trials: int = 0
    patch: str | None = None  # the path of one that undoes the changes to the user's files
    bug_report: str | None = None  # the path of one for a library's maintainers
    notes: tuple[Note, ...] = ()
