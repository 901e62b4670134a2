"""Python's warnings, and torch's word on nondeterministic operations, as a log shows them."""

import re

_WARNING = re.compile(r"([^\s/\\:]{1,200}\.py):(\d+): (\w{0,60}Warning): ([^\n\r]{1,2000})")
_NONDETERMINISTIC = re.compile(r"(?:Warning|Error): ([^\n:]{1,120}?) does not have a deterministic implementation")
_VARYING = re.compile(r"\(Triggered internally at.*|0x[0-9a-f]+|/\S+|\d+")
_LONGEST = 300
_MOST = 10


def _warnings(log: str) -> dict[str, str]:
    """By their gist, as paths, line numbers and counts differ between installations."""
    found: dict[str, str] = {}
    for file, line, category, text in _WARNING.findall(log):
        shown = text.partition(" (Triggered internally")[0][:_LONGEST]
        found.setdefault(_VARYING.sub("", f"{category} {text}").strip(), f"{file}:{line}: {category}: {shown}")
    return found


def one_sided_warnings(logs: tuple[str, str], labels: tuple[str, str]) -> dict[str, tuple[str, ...]]:
    """Deprecation notices come last, since they seldom name the line at fault."""
    sides = [_warnings(log) for log in logs]
    found = {}
    for label, own, other in ((labels[0], sides[0], sides[1]), (labels[1], sides[1], sides[0])):
        if lone := [text for gist, text in own.items() if gist not in other]:
            found[label] = tuple(sorted(lone, key=lambda text: "deprecat" in text.lower())[:_MOST])
    return found


def nondeterministic_operations(log: str) -> list[str]:
    found = _NONDETERMINISTIC.findall(log)
    if "is not deterministic because it uses CuBLAS" in log:
        found.append("cuBLAS")
    found += re.findall(r"Warning: ([\w ]{1,60}) defaults to a non-deterministic algorithm", log)
    return list(dict.fromkeys(found))
