"""Known changes of default that lie between a good and a bad environment. They are leads, never findings."""

import re
from collections.abc import Mapping, Sequence

from orchestrator.environments.interpreters import numbers

Values = Mapping[str, str]

_CHANGES = (
    ("torch", "1.7", "TF32 is on by default for matmul and cuDNN, on GPUs that have it"),
    ("torch", "1.12", "TF32 is off by default for matmul; for cuDNN it stays on"),
    ("torch", "2.0", "zero_grad sets gradients to None, so idle parameters get no momentum or weight decay"),
    ("torch", "2.9", "TF32 is also set through fp32_precision, and mixing that with allow_tf32 raises"),
    ("numpy", "2.0", "arithmetic with a Python scalar keeps a small dtype such as uint8, and may wrap"),
    ("imageio", "2.28", "a 1-bit PNG is read as bool, where it was uint8 from 0 to 255"),
    ("pillow", "10.3", "a 16-bit grey PNG opens as uint16, where it was int32"),
)
_WITH_TF32 = re.compile(
    r"\b(A(2|10|16|30|40|100|800)G?|[HB][128]00|G[HB]\d+|H20|L40?S?|RTX ?(A\d+|[345]0[5-9]0|PRO)|Ada)\b"
)
_WITHOUT_TF32 = re.compile(r"\b(V100\w?|T4|P4|P40|P100|K80|GTX|RTX ?20[6-8]0|Quadro RTX|TITAN)\b", re.IGNORECASE)


def known_changes(good: Sequence[Values], bad: Sequence[Values]) -> tuple[str, ...]:
    hints = _tf32(good, bad)
    for name, since, change in _CHANGES:
        on_good, on_bad = (_past(side, name, since) for side in (good, bad))
        if on_good and on_bad - on_good:
            hints.append(
                f"From {name} {since}, {change}. The {'bad' if True in on_bad - on_good else 'good'} side has this."
            )
    return tuple(hints)


def has_tf32(gpu: str) -> bool | None:
    return True if _WITH_TF32.search(gpu) else False if _WITHOUT_TF32.search(gpu) else None


def _past(side: Sequence[Values], name: str, since: str) -> set[bool]:
    versions = (numbers(values.get(name, "")) for values in side)
    return {(*version, 0) >= numbers(since) for version in versions if version}


def _tf32(good: Sequence[Values], bad: Sequence[Values]) -> list[str]:
    def gpus(side: Sequence[Values], wanted: bool) -> str:
        return " and ".join(dict.fromkeys(one["gpu"] for one in side if has_tf32(one.get("gpu", "")) is wanted))

    for having, lacking, which in ((bad, good, "bad"), (good, bad, "good")):
        if gpus(having, True) and gpus(lacking, False):
            hint = (
                f"The {which} side's {gpus(having, True)} has TF32, and {gpus(lacking, False)} has not. "
                "torch uses it by default for cuDNN, and from 1.7 to 1.11 for matmul too."
            )
            return [hint + (f" But {also} has it too, on the other side." if (also := gpus(lacking, True)) else "")]
    return []
