"""A remark as data: a code and fields. `report/text/` alone puts it into words."""

from __future__ import annotations

from typing import Any


class Note:
    """Fields are plain data, records or other notes. Code that needs to know what a note says reads its `code`."""

    def __init__(self, code: str, /, **fields: Any) -> None:
        self.code, self.fields = code, fields

    def __repr__(self) -> str:
        return f"Note({self.code!r}{''.join(f', {name}={value!r}' for name, value in self.fields.items())})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Note) and (self.code, self.fields) == (other.code, other.fields)

    def __hash__(self) -> int:
        return hash(self.code)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        from pydantic_core import core_schema  # nodes have no pydantic

        return core_schema.no_info_plain_validator_function(stored_note)


class Sentence(str, Note):
    """A note with its words. Results hold these, so to a caller they are text, and stored ones need no catalogue."""

    def __new__(cls, text: str, note: Note) -> Sentence:
        return super().__new__(cls, text)

    def __init__(self, text: str, note: Note) -> None:
        Note.__init__(self, note.code, **note.fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return Sentence, (str(self), Note(self.code, **self.fields))


def quotation(text: str) -> Sentence:
    """Words that orch has no code for: another program's, or those that format 1 stored."""
    return Sentence(text, Note("text"))


NOTHING = quotation("")


def stored_note(plain: Any) -> Note:
    if isinstance(plain, Note):
        return plain
    if isinstance(plain, str):
        return quotation(plain)
    if isinstance(plain, dict) and isinstance(plain.get("code"), str) and isinstance(plain.get("fields"), dict):
        note = Note(plain["code"], **{name: _stored_field(value) for name, value in plain["fields"].items()})
        return Sentence(plain["text"], note) if isinstance(plain.get("text"), str) else note
    raise ValueError("it should be a note")


def _stored_field(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_stored_field, value))
    return stored_note(value) if isinstance(value, dict) and {"code", "fields"} <= value.keys() else value
