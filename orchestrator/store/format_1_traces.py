"""Format 1 named tensors by phrases. This is the one place that parses them."""

import re
from typing import Any

_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth")
_OF_MODULE = re.compile(
    rf"the (?:({'|'.join(_ORDINALS)}) input|input `(.*?)`|(output))((?:[\[.].*\])?(?:\.\w+)*) of (.*)"
)


def location_of(record: dict[str, Any]) -> dict[str, Any]:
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
