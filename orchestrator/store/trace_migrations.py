"""Brings the lines of stored traces up to date as they are read."""

import re
from typing import Any

_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth")
_OF_MODULE = re.compile(
    rf"the (?:({'|'.join(_ORDINALS)}) input|input `(.*?)`|(output))((?:[\[.].*\])?(?:\.\w+)*) of (.*)"
)


def migrated(line: dict[str, Any], is_trace: bool) -> list[dict[str, Any]]:
    """Today's lines for one of any format. Readers pass over types that they don't know."""
    kind = line.get("type")
    if kind == "header":
        return [{"type": "summed-loss"}] if is_trace and line["format"] == 1 else []
    if kind == "warning" and "text" in line:
        return [{**line, "note": line["text"]}]
    if kind == "marks" and (summed := [name for name in line["values"] if name.startswith("summed_")]):
        kept = {name: block for name, block in line["values"].items() if name not in summed}
        return [{**line, "values": kept}, {"type": "discarded"}]
    return [line]


def location_of(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 named tensors by phrases."""
    role, where = record["role"], record["where"]
    if role in ("init", "update", "gradient", "optimizer"):
        return {
            "role": role if role == "optimizer" else "buffer" if record.get("buffer") else "parameter",
            "name": where,
        }
    if role == "random":
        return {"role": "module", "module": where}
    if role in ("loss", "graph", "skipped"):
        return {"role": "scaler" if role == "skipped" else role}
    if found := _OF_MODULE.fullmatch(where):
        ordinal, name, output, item, module = found.groups("")
        index = _ORDINALS.index(ordinal) if ordinal else None
        return {"role": output or "input", "module": module, "name": name, "index": index, "item": item}
    if found := re.fullmatch(r"the operand of `(.+)` that has no gradient", where):
        return {"role": "operand", "function": found[1]}
    name, function = where.removeprefix("the ").split(" of ")
    return {"role": "loss-argument", "name": name, "function": function}
