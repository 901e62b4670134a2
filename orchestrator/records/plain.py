"""Records as plain data."""

import math
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

from orchestrator.records.notes import Note, Sentence


def encode(value: Any) -> Any:
    """As the store keeps it: whole, with each note's code, fields and words."""
    if isinstance(value, Note):
        words = {"text": str(value)} if isinstance(value, Sentence) else {}
        return {"code": value.code, "fields": encode(value.fields), **words}
    if is_dataclass(value):
        return {field.name: encode(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def strict_json(value: Any) -> Any:
    """As a JSON result shows it, once it is worded. NaN and the infinities, which other parsers refuse, are null.

    A record's `summary` comes with `summary_code`, its `warnings` with `warning_codes`, and so on.
    """
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if is_dataclass(value):
        return {
            key: strict_json(item) for field in fields(value) for key, item in _entries(value, field.name, field.type)
        }
    if isinstance(value, dict):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return str(value) if isinstance(value, Note | Path) else value


def _entries(record: Any, name: str, kind: Any) -> list[tuple[str, Any]]:
    value = getattr(record, name)
    if Note not in (kind, *get_args(kind)):
        return [(name, value)]
    if get_origin(kind) is tuple:
        return [(name, value), (f"{name.removesuffix('s')}_codes", [_code(note) for note in value])]
    return [(name, value), (f"{name}_code", _code(value) if value else None)]


def _code(note: Note | str) -> str:
    return note.code if isinstance(note, Note) else "text"
