"""What is kept of the weights, so that runs whose losses differ can still be shown to have learned the same."""

from __future__ import annotations

import math
from typing import Any

from ..inspection.fingerprints import fingerprint, flat, unpacked

_MOST_SKETCHED = 2**20  # values of one tensor


def sketch_of(tensor: Any) -> str:
    whole = flat(tensor)
    return str(fingerprint(whole[:: whole.numel() // _MOST_SKETCHED | 1])["sketch"])


def last_weight(tensor: Any, first_sketch: str) -> dict[str, Any]:
    """`moved` estimates how far training took it."""
    sketch = sketch_of(tensor)
    return {"size": tensor.numel(), "sketch": sketch, "moved": math.dist(unpacked(first_sketch), unpacked(sketch))}
