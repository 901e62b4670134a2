"""The states of the global generators, read without advancing them."""

from __future__ import annotations

import os
import sys
import zlib
from typing import Any, Callable

import torch

from ..process.imports import after_import
from .fingerprints import checksum

_untouched: dict[str, int] = {}


def note_untouched() -> None:
    """An unseeded generator differs between any two runs, which says nothing unless the script uses it."""
    if not os.environ.get("ORCH_PROBE_SEED"):
        after_import("random", lambda random: _untouched.update(Python=_python(random)))
        after_import("numpy.random", lambda random: _untouched.update(NumPy=_numpy(random)))


def _generators() -> dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]]:
    """What reads and what sets each of torch's global generators. A model needn't be on the current device."""
    found = {"torch": (torch.get_rng_state, torch.set_rng_state)}
    for number, each in enumerate(torch.cuda.default_generators):  # none until CUDA has started
        found[f"CUDA {number}" if number else "CUDA"] = each.get_state, each.set_state
    if hasattr(torch, "mps") and torch.backends.mps.is_available():
        found["MPS"] = torch.mps.get_rng_state, torch.mps.set_rng_state
    return found


def states() -> dict[str, Any]:
    return {name: read() for name, (read, _) in _generators().items()}


def set_states(wanted: dict[str, Any]) -> None:
    if "CUDA" in wanted and not torch.cuda.default_generators:
        torch.cuda.init()
    for name, (_, write) in _generators().items():
        if name in wanted:
            write(wanted[name].clone())


def positions() -> dict[str, int]:
    copy = torch.Generator()
    copy.set_state(torch.get_rng_state())
    # Small ranges: releases differ in how they sample from large ones.
    high, low = torch.randint(2**15, (2,), generator=copy, device="cpu").tolist()
    found = {"torch": high << 15 | low}
    found.update(
        {
            name: checksum(state[-16:] if "CUDA" in name else state)
            for name, state in states().items()
            if name != "torch"
        }
    )
    for name, module, read in (("Python", "random", _python), ("NumPy", "numpy.random", _numpy)):
        if module in sys.modules and (position := read(sys.modules[module])) != _untouched.get(name):
            found[name] = position
    return found


def torch_state() -> list[int]:
    """Cheaper than `positions`, and only to be compared within one run."""
    return [checksum(state) for state in states().values()]


def _python(random: Any) -> int:
    return hash(random.getstate()[1]) & 0xFFFFFFFF


def _numpy(random: Any) -> int:
    state = random.get_state()
    return zlib.crc32(state[1].tobytes(), state[2]) if isinstance(state, tuple) else zlib.crc32(repr(state).encode())
