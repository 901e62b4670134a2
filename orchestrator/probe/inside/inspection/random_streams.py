"""Where the global random streams stand, read without moving them."""

from __future__ import annotations

import os
import sys
import zlib
from typing import Any

import torch

from ..process.imports import after_import
from .fingerprints import checksum

_untouched: dict[str, int] = {}


def note_untouched() -> None:
    """An unseeded stream differs between any two runs, which says nothing unless the script draws from it."""
    if not os.environ.get("ORCH_PROBE_SEED"):
        after_import("random", lambda random: _untouched.update(Python=_python(random)))
        after_import("numpy.random", lambda random: _untouched.update(NumPy=_numpy(random)))


def positions() -> dict[str, int]:
    copy = torch.Generator()
    copy.set_state(torch.get_rng_state())
    # Small ranges: releases differ in how they draw from large ones.
    high, low = torch.randint(2**15, (2,), generator=copy, device="cpu").tolist()
    found = {"torch": high << 15 | low}
    if torch.cuda.is_initialized():
        found["CUDA"] = checksum(torch.cuda.get_rng_state()[-16:])
    for name, module, read in (("Python", "random", _python), ("NumPy", "numpy.random", _numpy)):
        if module in sys.modules and (position := read(sys.modules[module])) != _untouched.get(name):
            found[name] = position
    return found


def torch_state() -> list[int]:
    """Cheaper than `positions`, and only to be compared within one run."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    return [checksum(state) for state in states]


def _python(random: Any) -> int:
    return hash(random.getstate()[1]) & 0xFFFFFFFF


def _numpy(random: Any) -> int:
    state = random.get_state()
    return zlib.crc32(state[1].tobytes(), state[2]) if isinstance(state, tuple) else zlib.crc32(repr(state).encode())
