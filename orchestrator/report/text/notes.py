"""Puts notes into words. Each module of this folder that has a `SENTENCES` table adds to the catalogue.

An entry is a function of the note's fields, or a template in which `{axes:and}` and `{axes:or}` list names,
`{axes:all}` leaves none out, `{count:#run}` counts a noun, and a field that is itself a note stands as its words.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from string import Formatter
from typing import Any, TypeVar, cast

from orchestrator.phrases import counted, listed
from orchestrator.records.notes import Note, Sentence
from orchestrator.report import text

Catalogue = dict[str, str | Callable[..., str]]
Record = TypeVar("Record")


def words(note: Note) -> Sentence:
    if isinstance(note, str):
        return cast(Sentence, note)
    entry, values = catalogue()[note.code], worded(note.fields)
    return Sentence(_Template().vformat(entry, (), values) if isinstance(entry, str) else entry(**values), note)


def worded(record: Record) -> Record:
    """The same record, with every note in it, however deep, as a sentence."""
    return _worded(record)


def _worded(value: Any) -> Any:
    if isinstance(value, Note):
        return words(value)
    if isinstance(value, list | tuple):
        return type(value)(map(_worded, value))
    if isinstance(value, dict):
        return {key: _worded(item) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{field.name: _worded(getattr(value, field.name)) for field in fields(value)})
    return value


@cache
def catalogue() -> Catalogue:
    entries: Catalogue = {}
    for module in iter_modules(text.__path__):
        table = getattr(import_module(f"{text.__name__}.{module.name}"), "SENTENCES", {})
        assert not table.keys() & entries.keys(), f"{module.name} repeats {table.keys() & entries.keys()}"
        entries |= table
    return entries


class _Template(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec == "all":
            return ", ".join(value)
        if format_spec in ("and", "or"):
            return listed(value, format_spec)
        return counted(value, format_spec[1:]) if format_spec.startswith("#") else format(value, format_spec)
