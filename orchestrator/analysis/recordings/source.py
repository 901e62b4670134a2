"""A recording has a hash in place of each piece of source. This puts back those whose text is at hand."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from typing import Any

from orchestrator.records.explanations import Explanation
from orchestrator.records.notes import Note

_HASH = re.compile(r"src:[0-9a-f]{10}")
_LONGEST_NAME = 48


def pieces_of(text: str) -> Iterator[str]:
    """Its lines, expressions and statements. Parsing runs nothing."""
    lines = text.split("\n")
    yield from (line.strip() for line in lines)
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.expr | ast.Assign | ast.AugAssign | ast.AnnAssign) and node.end_lineno:
                own = [line.encode() for line in lines[node.lineno - 1 : node.end_lineno]] or [b""]
                own[-1] = own[-1][: node.end_col_offset]
                own[0] = own[0][node.col_offset :]
                yield " ".join(b" ".join(own).decode(errors="replace").split())


def files_named(found: Explanation) -> set[str]:
    return {found.file, *(line.file for line in (*found.stack, found.other_line) if line)}


def with_source(found: Explanation, texts: Mapping[str, str]) -> Explanation:
    """`texts` are by their hashes. A line that isn't among them is left empty."""

    def named(place: int, name: str) -> str:
        text = texts.get(name, "an input" if place else "the result") if _HASH.fullmatch(name) else name
        return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 3]}..."

    values = tuple(replace(value, name=named(place, value.name)) for place, value in enumerate(found.values))
    shown = _each_text(
        replace(found, values=values), lambda key, text: texts.get(text, "" if key == "code" else "a value")
    )
    return shown if shown.code else replace(shown, notes=(*shown.notes, Note("no-source-recorded", file=found.file)))


def _each_text(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    if isinstance(value, str):
        return change(key, value) if _HASH.fullmatch(value) else value
    if isinstance(value, Note):
        return Note(value.code, **{name: _each_text(item, change, name) for name, item in value.fields.items()})
    if isinstance(value, tuple):
        return tuple(_each_text(item, change, key) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{f.name: _each_text(getattr(value, f.name), change, f.name) for f in fields(value)})
    return value
