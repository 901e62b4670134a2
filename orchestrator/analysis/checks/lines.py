"""Reads what a run's checks wrote."""

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.records.checks import Finding
from orchestrator.records.notes import Note

Line = Mapping[str, Any]
Ranks = Sequence[Sequence[Line]]


def of_type(lines: Sequence[Line], kind: str) -> list[Line]:
    return [line for line in lines if line["type"] == kind]


def finding(name: str, result: Any, summary: Note, place: Line | None = None) -> Finding:
    known = {key: value for key, value in (place or {}).items() if key in ("file", "line", "code", "library")}
    return Finding(name=name, result=result, summary=summary, **known)
