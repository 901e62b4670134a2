"""For a command with no {seed}: seeds the global generators, and shifts the seeds that the script sets."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# A large odd stride keeps a script's `seed + epoch` or `seed + rank` from meeting another cell's seed.
_STRIDE = 0x9E3779B1
_LOW_BITS = 2**32 - 1
_busy = False


def shift(value: Any, seed: int) -> Any:
    """The seed that stands in for `value`. It stays in the range that NumPy and torch accept."""
    if isinstance(value, str):
        return f"{value}/{seed}"
    if isinstance(value, (list, tuple)):
        return [shift(item, seed) for item in value]
    if isinstance(value, float):
        return value + (seed * _STRIDE & _LOW_BITS)
    try:
        number = value.__index__()
    except (AttributeError, TypeError):
        return value
    return (number & ~_LOW_BITS) | ((number + seed * _STRIDE) & _LOW_BITS)


def take_over_python(random: Any) -> None:
    random.seed(_first_seed())
    _shift_calls(random, "seed")


def take_over_numpy(random: Any) -> None:
    random.seed(_first_seed())
    _shift_calls(random, "seed")
    _shift_calls(random, "default_rng", script_only=True)


def take_over_torch(torch: Any) -> None:
    torch.manual_seed(_first_seed())
    for owner in (torch, torch.random, torch.cuda, getattr(torch, "mps", None)):
        _shift_calls(owner, "manual_seed")
    _shift_calls(torch.cuda, "manual_seed_all")


def _cell_seed() -> int:
    return int(os.environ["ORCH_PROBE_SEED"])


def _first_seed() -> int:
    """Ranks and spawned workers would draw different numbers without orch, so each gets a stream of its own."""
    rank = os.environ.get("RANK", "")
    stream = int(rank) if rank.isdigit() else 0
    current_process = getattr(sys.modules.get("multiprocessing.process"), "current_process", None)
    if current_process and current_process().name != "MainProcess":
        stream += int.from_bytes(current_process().name.encode(), "big") % 1_000_003
    return (_cell_seed() + stream * 0x85EBCA6B) & _LOW_BITS


def _shift_calls(owner: Any, name: str, script_only: bool = False) -> None:
    original: Callable[..., Any] | None = getattr(owner, name, None)
    seed = _cell_seed()
    if original is None or seed == 0:
        return

    def shifted(*args: Any, **kwargs: Any) -> Any:
        global _busy
        # torch.manual_seed calls torch.cuda's, and a library's own fixed generator is no seed of the script's.
        if _busy or (script_only and "-packages" in sys._getframe(1).f_code.co_filename):
            return original(*args, **kwargs)
        args = (shift(args[0], seed), *args[1:]) if args else args
        kwargs = {key: shift(value, seed) if key in ("a", "seed") else value for key, value in kwargs.items()}
        _busy = True
        try:
            return original(*args, **kwargs)
        finally:
            _busy = False

    # Under the original's name, so that it can be pickled as a `worker_init_fn`.
    shifted.__module__, shifted.__name__, shifted.__qualname__ = owner.__name__, name, name
    shifted.__doc__ = original.__doc__
    setattr(owner, name, shifted)
