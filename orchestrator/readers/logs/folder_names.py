"""What the names of runs' folders and files say of their axes and seeds."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

FOLDER = "folder"  # the axis that holds what no name=value does

_EDGE = r"(?<![A-Za-z0-9])"
_SEED = re.compile(rf"{_EDGE}(?:(?:random[_-]?)?seed[=_ -]?|s(?=\d+(?:$|[_/-])))(\d+)", re.I)
_COUNTER = re.compile(
    rf"{_EDGE}(?:(?:version|run|rep|repeat|trial|slurm|job)[=_ -]?\d+|lightning_logs"
    r"|\d{4}-?\d\d-?\d\d(?:[T_ /-]?\d\d[:-]?\d\d(?:[:-]?\d\d)?)?"
    r"|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_[^/]*|\d{10,})(?![A-Za-z\d]|\.\d)",
    re.I,
)
_PAIR = re.compile(r"([A-Za-z][\w.]*?)=(.+?)(?=[,/]|[_ -][A-Za-z][A-Za-z_.]*=|$)")
_NUMBERED = re.compile(r"(?:^|[_ /-])\d{1,4}(?=$|/)")


def from_names(places: Sequence[tuple[str, ...]]) -> list[dict[str, str]]:
    """For each run, its `name=value` parts, its seed, and under FOLDER the rest of what tells it from the others."""
    paths = _telling_parts(places)
    found: list[dict[str, str]] = []
    for path in paths:
        seed = _SEED.search(path)
        rest = _COUNTER.sub("", _SEED.sub("", path))
        pairs = {name: value.strip("_- ") for name, value in _PAIR.findall(rest)}
        found.append(pairs | {FOLDER: _tidy(_PAIR.sub("", rest))} | ({"seed": seed[1]} if seed else {}))
    # "bf16_0" and "bf16_1" are runs of one kind, but "batch_32" and "batch_64" are not.
    stems = [_tidy(_NUMBERED.sub("", own[FOLDER])) for own in found]
    has_pairs = any(own.keys() - {FOLDER, "seed"} for own in found)
    if len({tuple(own.items()) for own in found}) == len(found) and not any("seed" in own for own in found):
        groups = Counter(stems)
        if (len(groups) > 1 or has_pairs) and min(groups.values()) > 1:
            return [own | {FOLDER: stem} for own, stem in zip(found, stems, strict=True)]
    return found


def _telling_parts(places: Sequence[tuple[str, ...]]) -> list[str]:
    """Less the folders that all runs share, at the start or at the end."""
    start = _shared(places)
    rests = [place[start:] for place in places]
    end = _shared([rest[::-1] for rest in rests])
    return ["/".join(rest[: len(rest) - end]) for rest in rests]


def _shared(places: Sequence[tuple[str, ...]]) -> int:
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*places, strict=False))))


def labels_of(places: Sequence[tuple[str, ...]]) -> list[str]:
    return [label or place[-1] for label, place in zip(_telling_parts(places), places, strict=True)]


def _tidy(name: str) -> str:
    return "/".join(filter(None, (re.sub(r"([_,-])[_,-]+", r"\1", part).strip("_,- .") for part in name.split("/"))))
