"""Whether a tensor holds so much that its sums give none of its values away. Only such a one's go into a recording."""

from __future__ import annotations

import zlib
from typing import Any

LEAST = 128  # values, and bytes that they take when packed
SAMPLED = 16384
_MOST_WRAPPING = 2048
_LEVELS = 255
_MASKS = (-1, 0, 1, 255)


def is_bulky(data: bytes) -> bool:
    return len(zlib.compress(data)) >= LEAST


def are_large_bytes(data: bytes | bytearray) -> bool:
    """A format such as torch's wraps one number in hundreds of bytes. Those can be packed, unlike a small image's."""
    sample = data[:SAMPLED]
    return len(zlib.compress(sample)) >= max(LEAST, min(0.9 * len(sample), _MOST_WRAPPING))


def is_large(library: Any, whole: Any, low: float, high: float, squares: float) -> bool:
    """`whole` is a flat array of torch's or NumPy's, and the numbers are of its finite values.

    Its length alone says little. A few numbers that are repeated, padded, counted up from or laid over a mask can be
    solved for, and so can one that dwarfs the rest.
    """
    if len(whole) < LEAST or not low < high:
        return len(whole) >= LEAST and not squares
    if not 4 * max(low * low, high * high) <= squares < float("inf"):
        return False
    for most in (2 * LEAST, SAMPLED):  # the first settles most tensors
        sample = whole[:: len(whole) // most | 1]
        sample = sample.cpu().double() if library.__name__ == "torch" else sample.astype("float64")
        scaled = (library.nan_to_num(sample).clip(low, high) - low) / (high - low) * _LEVELS
        levels, steps = scaled.round(), (scaled[1:] - scaled[:-1]).round() % (_LEVELS + 1)
        if ((levels == 0) | (levels == _LEVELS)).all() and not (low in _MASKS and high in _MASKS):
            continue
        if all(is_bulky(bytes(map(int, each.tolist()))) for each in (levels, steps)):
            return True
    return False
