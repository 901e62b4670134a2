"""Stored data back to records."""

from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from orchestrator.files import DamagedFile

Record = TypeVar("Record")


def decode(kind: type[Record], plain: Any, source: Path) -> Record:
    """Fields that the data lacks take their defaults, which is how a later release opens an earlier one's files."""
    try:
        return _adapter(kind).validate_python(plain)  # type: ignore[arg-type,no-any-return,unused-ignore]
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its top level"
        raise DamagedFile(f"{source} is damaged at {place}: {first['msg']}. Restore it, or delete it.") from error


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
