"""A short script that makes one library call on the inputs that it had in the run."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from orchestrator.analysis.explain.replaying import Reproducer
from orchestrator.redaction import is_secret_name

_SYMBOLS = {
    "Add": "+",
    "Sub": "-",
    "Mult": "*",
    "Div": "/",
    "FloorDiv": "//",
    "Mod": "%",
    "Pow": "**",
    "MatMult": "@",
    "LShift": "<<",
    "RShift": ">>",
    "BitAnd": "&",
    "BitOr": "|",
    "BitXor": "^",
    "USub": "-",
    "Invert": "~",
    "Eq": "==",
    "NotEq": "!=",
    "Lt": "<",
    "LtE": "<=",
    "Gt": ">",
    "GtE": ">=",
}
_SCRIPT = '''"""Exits with 0 if this gives what it gave with {good}, and with 1 if not, as with {bad}."""

import math
import sys
from pathlib import Path

{imports}

HERE = Path(__file__).resolve().parent

got = {call}
expected = {expected}


def flat(value):
    if hasattr(value, "tolist"):
        return flat(value.tolist())
    if hasattr(value, "to_numpy"):
        return flat(value.to_numpy())
    if hasattr(value, "getpixel"):
        return flat([value.getpixel((x, y)) for y in range(value.height) for x in range(value.width)])
    if isinstance(value, dict):
        return flat(sorted(value.items()))
    return [item for part in value for item in flat(part)] if isinstance(value, (list, tuple)) else [value]


def close(one, other):
    if isinstance(one, (int, float)) and isinstance(other, (int, float)):
        return math.isclose(one, other, rel_tol=1e-4, abs_tol=1e-9) or (one != one and other != other)
    return one == other


for name, value in (("expected", expected), ("got", got)):
    print(name, getattr(value, "dtype", type(value).__name__), list(getattr(value, "shape", ())), flat(value)[:8])
same = len(flat(got)) == len(flat(expected)) and all(map(close, flat(got), flat(expected)))
print("The same." if same else "Different.")
sys.exit(0 if same else 1)
'''


def call_reproducer(
    capture: Mapping[str, Any], site: Mapping[str, Any], call: str | None, labels: tuple[str, str]
) -> Reproducer | None:
    """None where an argument can't be written down, or may be a secret."""
    operands = dict(capture["operands"])
    if None in operands.values() or any(label[-1] == "=" and is_secret_name(label[:-1]) for label in operands):
        return None
    expected = operands.pop("result")
    expression = _call(operands, call) if call else _operation(operands, _SYMBOLS.get(site["operator"]))
    if expression is None:
        return None
    good, bad = (re.sub(r'["\\]', "", label) for label in labels)
    imports = "\n".join(f"import {name}" for name in capture["imports"])
    script = _SCRIPT.format(good=good, bad=bad, imports=imports, call=expression, expected=expected)
    return Reproducer(script, {name: base64.b64decode(data) for name, data in capture["files"].items()})


def _call(operands: dict[str, str], call: str) -> str:
    callee = operands.pop("callee", None) or f"{operands.pop('self')}.{call.rpartition('.')[2]}"
    prefixes = [
        label if label[-1] == "=" else "**" if label[0] == "*" else "*" if "Starred" in label else ""
        for label in operands
    ]
    return f"{callee}({', '.join(prefix + text for prefix, text in zip(prefixes, operands.values(), strict=True))})"


def _operation(operands: dict[str, str], symbol: str | None) -> str | None:
    match symbol, [f"({text})" if text[0] == "-" else text for text in operands.values()]:
        case str(), [only]:
            return f"{symbol}{only}"
        case str(), [left, right]:
            return f"{left} {symbol} {right}"
    return None
