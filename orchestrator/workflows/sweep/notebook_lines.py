"""Gives an answer's lines as the notebook has them. The analysis knows only the notebook's script."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, TypeVar

from orchestrator.errors import OrchError
from orchestrator.execution.workdir.archives import archived_files
from orchestrator.notebooks import SCRIPT_ENDING, as_written, cell_and_line, cell_starts, notebook_name, script_name
from orchestrator.phrases import in_cell
from orchestrator.records.explanations import Explanation
from orchestrator.records.notes import Note
from orchestrator.records.tasks import CellTask
from orchestrator.store.sweeps import Sweep
from orchestrator.workflows.sweep.session import Session

Record = TypeVar("Record")


class NotebookLines:
    """`tasks` are the two sides, whose notebooks may be of two revisions."""

    def __init__(self, session: Session, sweep: Sweep, tasks: Sequence[CellTask | None]) -> None:
        @cache
        def scripts(side: int) -> dict[str, str]:
            with suppress(OrchError):  # the code is gone, so the script's own lines must do
                if task := tasks[side]:
                    files = archived_files(session.with_code(sweep, task).snapshot.archive, SCRIPT_ENDING)
                    return {name: content.decode() for name, content in files.items()}
            return {}

        self._scripts: Callable[[int], dict[str, str]] = scripts
        self._is_needed = bool(sweep.matrix.notebooks)

    def in_cells(self, record: Record) -> Record:
        """Notes that name a line lose their words, so `worded` comes after this."""
        return self._moved(record, 1, "") if self._is_needed else record

    def in_script(self, found: Explanation) -> Explanation:
        """The way back, for a trial on the line that was named."""
        file = script_name(found.file)
        if not (found.cell and (script := self._scripts(1).get(file))):
            return found
        return replace(found, file=file, line=cell_starts(script)[found.cell - 1] + found.line, cell=None)

    def _moved(self, value: Any, side: int, first_label: str) -> Any:
        if isinstance(value, Note):
            side = 0 if value.fields.get("label") == first_label else side
            moved = self._fields(value.fields, side, first_label, has_cell=False)
            return value if moved == value.fields else Note(value.code, **moved)
        if is_dataclass(value) and not isinstance(value, type):
            own = {field.name: getattr(value, field.name) for field in fields(value)}
            first_label = (own.get("labels") or [first_label])[0]
            return replace(value, **self._fields(own, side, first_label, has_cell="cell" in own))
        if isinstance(value, list | tuple):
            return type(value)(self._moved(item, side, first_label) for item in value)
        return self._text(value, side) if isinstance(value, str) else value

    def _fields(self, own: dict[str, Any], side: int, first_label: str, *, has_cell: bool) -> dict[str, Any]:
        moved = {key: self._moved(item, 0 if key == "other_line" else side, first_label) for key, item in own.items()}
        key = "file" if "file" in own else "script"
        file, line = own.get(key), own.get("line")
        if isinstance(file, str) and file.endswith(SCRIPT_ENDING):
            moved[key] = notebook_name(file)
            if isinstance(line, int) and (script := self._script(file, side, line, own.get("code", ""))):
                cell, moved["line"] = cell_and_line(script, line)
                moved |= {"cell": cell} if has_cell else {key: in_cell(moved[key], cell)}
        return moved

    def _script(self, file: str, side: int, line: int, code: str = "") -> str | None:
        """That of the other side if only it has this code there."""
        scripts = [script for each in (side, 1 - side) if (script := self._scripts(each).get(file))]
        start = code.strip().partition("\n")[0]
        fitting = [script for script in scripts if start in "".join(script.split("\n")[line - 1 : line])]
        return next(iter([*fitting, *scripts]), None)

    def _text(self, text: str, side: int) -> str:
        def place(found: re.Match[str]) -> str:
            cell, line = cell_and_line(self._script(found[1], side, int(found[2])) or "", int(found[2]))
            return f"{in_cell(notebook_name(found[1]), cell)}:{line}"

        for file in sorted({*self._scripts(0), *self._scripts(1)}, key=len)[::-1] if SCRIPT_ENDING in text else ():
            text = re.sub(rf"({re.escape(file)}):(\d+)", place, text).replace(file, notebook_name(file))
        return as_written(text)
