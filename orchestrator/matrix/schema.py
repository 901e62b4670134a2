"""The JSON Schema of a matrix file, for completion and checks in editors."""

from typing import Any

from orchestrator.matrix.axes import KINDS, KINDS_UNLESS_IN_COMMAND, PACKAGE, PLACEHOLDER, VARIABLE, AxisKind
from orchestrator.matrix.keys import KEYS, SCALAR

_GROUP = {
    "description": "Names, each for several settings.",
    "type": "object",
    "additionalProperties": {"type": ["object", "null"], "additionalProperties": SCALAR},
}


def json_schema() -> dict[str, Any]:
    properties = {name: {"description": key.about, **key.schema} for name, key in KEYS.items()}
    properties["axes"] |= {
        "properties": {name: _axis(kind) for name, kind in (KINDS | KINDS_UNLESS_IN_COMMAND).items()},
        "patternProperties": {r"^pkg\.": _axis(PACKAGE), r"^env\.": _axis(VARIABLE)},
        "additionalProperties": {"anyOf": [_axis(PLACEHOLDER), _GROUP]},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "orch matrix",
        "type": "object",
        "anyOf": [{"required": [key]} for key in ("command", "axes", "include")],
        "properties": properties,
        "additionalProperties": False,
    }


def _axis(kind: AxisKind) -> dict[str, Any]:
    value: dict[str, Any] = dict(SCALAR)
    if kind.examples:
        value["enum" if kind.only_examples else "examples"] = list(kind.examples)
    return {"description": kind.about, "anyOf": [value, {"type": "array", "items": value, "minItems": 1}]}
