"""Known changes of default that lie between a good and a bad environment. They are leads, never findings."""

import re
from collections.abc import Mapping, Sequence

from orchestrator.environments.interpreters import numbers
from orchestrator.records.notes import Note

Values = Mapping[str, str]

_CHANGES = {"torch": ("1.7", "1.12", "2.0", "2.9"), "numpy": ("2.0",), "imageio": ("2.28",), "pillow": ("10.3",)}
_WITH_TF32 = re.compile(
    r"\b(A(2|10|16|30|40|100|800)G?|[HB][128]00|G[HB]\d+|H20|L40?S?|RTX ?(A\d+|[345]0[5-9]0|PRO)|Ada)\b"
)
_WITHOUT_TF32 = re.compile(r"\b(V100\w?|T4|P4|P40|P100|K80|GTX|RTX ?20[6-8]0|Quadro RTX|TITAN)\b", re.IGNORECASE)


def known_changes(good: Sequence[Values], bad: Sequence[Values]) -> tuple[Note, ...]:
    hints = _tf32(good, bad)
    for name, since in ((name, since) for name, releases in _CHANGES.items() for since in releases):
        on_good, on_bad = _past(good, name, since), _past(bad, name, since)
        if on_good and on_bad - on_good:
            side = "bad" if True in on_bad - on_good else "good"
            hints.append(Note("default-changed", package=name, since=since, side=side))
    return tuple(hints)


def has_tf32(gpu: str) -> bool | None:
    return True if _WITH_TF32.search(gpu) else False if _WITHOUT_TF32.search(gpu) else None


def _past(side: Sequence[Values], name: str, since: str) -> set[bool]:
    versions = (numbers(values.get(name, "")) for values in side)
    return {(*version, 0) >= numbers(since) for version in versions if version}


def _tf32(good: Sequence[Values], bad: Sequence[Values]) -> list[Note]:
    def gpus(side: Sequence[Values], wanted: bool) -> tuple[str, ...]:
        return tuple(dict.fromkeys(one["gpu"] for one in side if has_tf32(one.get("gpu", "")) is wanted))

    for own, other, side in ((bad, good, "bad"), (good, bad, "good")):
        if (having := gpus(own, True)) and (lacking := gpus(other, False)):
            return [Note("tf32-on-one-side", side=side, having=having, lacking=lacking, also_having=gpus(other, True))]
    return []
