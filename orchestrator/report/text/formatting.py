"""Numbers, durations and full stops, as every report writes them."""

import math
import re
import time
from collections.abc import Sequence


def number(value: float | None, digits: int = 3) -> str:
    if value is None:
        return ""
    if math.isnan(value):
        return "NaN"
    if 10**digits - 0.5 <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def numbers(values: Sequence[float | None]) -> list[str]:
    """With enough digits to tell the smallest from the largest."""
    finite = [value for value in values if value is not None and math.isfinite(value)]
    low, high = min(finite, default=0.0), max(finite, default=0.0)
    digits = next((digits for digits in range(3, 10) if number(low, digits) != number(high, digits)), 3)
    return [number(value, digits) for value in values]


def percent(share: float | None) -> str:
    if share is None or not math.isfinite(share):
        return ""
    share = abs(round(share, 12))
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))


def told_apart(labels: Sequence[str], most: int = 32) -> dict[str, str]:
    """Long labels such as `image=...`, each less the start and the end that all of them share."""
    parts = [re.findall(r"[\w.]+|.", label, re.DOTALL) for label in labels]
    if len(labels) < 2 or max(map(len, labels)) <= most:
        return {label: label for label in labels}
    start = _shared(parts)
    end = _shared([words[start:][::-1] for words in parts])
    axis, equals, _ = "".join(parts[0][:start]).rpartition("=")
    lead = axis + equals + "…" * bool(_)
    return {
        label: lead + "".join(words[start : len(words) - end]) + "…" * bool(end)
        for label, words in zip(labels, parts, strict=True)
    }


def _shared(rows: list[list[str]]) -> int:
    """How many items all the rows start with."""
    return [*(len(set(column)) > 1 for column in zip(*rows, strict=False)), True].index(True)


def sentence(text: str) -> str:
    """Ends it with a full stop. The first letter stays as it is, since it may begin a user's name for something."""
    text = text.strip()
    return text if not text or text.endswith((".", "!", "?", ":")) else f"{text}."
