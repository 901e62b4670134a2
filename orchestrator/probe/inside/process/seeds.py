"""For a command with no {seed}: seeds the global generators, and shifts the seeds that the script sets."""

from __future__ import annotations

import os
import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# A large odd stride keeps a script's `seed + epoch` or `seed + rank` from meeting another cell's seed.
_STRIDE = 0x9E3779B1
_LOW_BITS = 2**32 - 1
_SMALL = 2**20  # people choose such seeds, so one that equals a stand-in does so by chance
_MOST_REMEMBERED = 4096  # seeds in memory, and bytes on disk
_has_room = True
_busy: set[int] = set()  # threads that are within a seeding call
_given: set[str] = set()  # the seeds that stood in for the script's
_seeded: set[str] = set()  # the libraries whose global generator the script has seeded


def shift(value: Any, seed: int) -> Any:
    """The seed that stands in for `value`. It stays in the range that NumPy and torch accept."""
    if isinstance(value, str):
        return f"{value}/{seed}"
    if isinstance(value, bytes):
        return value + b"/%d" % seed
    if isinstance(value, (list, tuple)):
        items = [shift(item, seed) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, float):
        return value + (seed * _STRIDE & _LOW_BITS)
    if getattr(value, "ndim", 0) == 1:
        return shift(value.tolist(), seed)
    try:
        number = value.__index__()
    except (AttributeError, TypeError):
        return value
    return (number & ~_LOW_BITS) | ((number + seed * _STRIDE) & _LOW_BITS)


def take_over_python(random: Any) -> None:
    _seed_first("random", random.seed, random.getstate)
    _shift_calls(random, "seed", "random")


def take_over_numpy(random: Any) -> None:
    def state() -> list[Any]:
        """NumPy 1 imports this module before it can print an array."""
        return [part.tobytes() if hasattr(part, "tobytes") else part for part in random.get_state()]

    _seed_first("numpy", random.seed, state)
    _shift_calls(random, "seed", "numpy")
    _shift_calls(random, "default_rng", None)


def take_over_torch(torch: Any) -> None:
    _seed_first("torch", torch.manual_seed, lambda: torch.get_rng_state().tolist())
    for owner in (torch, torch.random, torch.cuda, getattr(torch, "mps", None)):
        _shift_calls(owner, "manual_seed", "torch")
        _unshift_result(owner, "initial_seed")
        _unshift_result(owner, "seed")
    _shift_calls(torch.cuda, "manual_seed_all", "torch")


def _cell_seed() -> int:
    return int(os.environ["ORCH_PROBE_SEED"])


def _seed_first(library: str, seed: Callable[[int], Any], state: Callable[[], Any]) -> None:
    """Without orch, ranks, spawned workers and scripts that run in turn draw different numbers. So they do with it."""
    import atexit

    rank = os.environ.get("RANK", "")
    offset = int(rank) if rank.isdigit() else 0
    current_process = getattr(sys.modules.get("multiprocessing.process"), "current_process", None)
    name = current_process().name if current_process else "MainProcess"
    name = "ForkServer" if name == "MainProcess" and _is_in_fork_server() else name
    if is_worker := name != "MainProcess":
        offset += int.from_bytes(name.encode(), "big") % 1_000_003
    offset += 1009 * _remembered().count(library)
    seed((_cell_seed() + offset * 0x85EBCA6B) & _LOW_BITS)
    untouched = state()

    def note_random_calls() -> None:
        if library not in _seeded and state() != untouched:
            _remember(library)

    if not is_worker:
        atexit.register(note_random_calls)


def _is_in_fork_server() -> bool:
    """It calls itself the main process, and imports the script for its workers, which inherit its generators."""
    frame: Any = sys._getframe()
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != ("multiprocessing.forkserver", "main"):
        frame = frame.f_back
    return frame is not None


def _memory() -> str:
    """The file through which the Pythons of a cell tell each other of their seeds."""
    return os.path.join(os.environ["ORCH_PROBE_FOLDER"], "seeds.txt")


def _remembered() -> list[str]:
    try:
        with open(_memory(), encoding="ascii") as file:
            return file.read().split()
    except OSError:
        return []


def _remember(word: str) -> bool:
    try:
        with open(_memory(), "a", encoding="ascii") as file:
            return file.tell() < _MOST_REMEMBERED and bool(file.write(f"{word}\n"))
    except OSError:
        return False


def _stand_in(value: Any, seed: int) -> Any:
    """A seed that the script dug out of a generator, as from `get_state()`, has been shifted already."""
    global _has_room
    if not hasattr(value, "__index__") or getattr(value, "ndim", 0) > 0:
        return shift(value, seed)
    shifted = shift(value, seed)
    if not isinstance(shifted, int):
        return shifted
    if int(value) >= _SMALL and str(int(value)) in _given:
        return value
    if len(_given) < _MOST_REMEMBERED and str(shifted) not in _given:
        _given.add(str(shifted))
        _has_room = _has_room and _remember(str(shifted))
    return shifted


def _shift_calls(owner: Any, name: str, library: str | None) -> None:
    """`library` is None for a call that makes a generator of its own."""
    original: Callable[..., Any] | None = getattr(owner, name, None)
    seed = _cell_seed()
    if original is None:
        return
    _given.update(_remembered())

    def stand_in(value: Any) -> Any:
        return _stand_in(int(value) if library == "torch" else value, seed) if seed else value

    def shifted(*args: Any, **kwargs: Any) -> Any:
        # torch.manual_seed calls torch.cuda's, and a library's own fixed generator is no seed of the script's.
        if get_ident() in _busy or (library is None and "-packages" in sys._getframe(1).f_code.co_filename):
            return original(*args, **kwargs)
        _seeded.add(library or "")
        args = (stand_in(args[0]), *args[1:]) if args else args
        kwargs = {key: stand_in(value) if key in ("a", "seed") else value for key, value in kwargs.items()}
        return _unwatched(original, *args, **kwargs)

    _replace(owner, name, shifted)


def _unshift_result(owner: Any, name: str) -> None:
    """The script reads back the seed that it set, so seeding with that gives the same numbers again."""
    original: Callable[..., Any] | None = getattr(owner, name, None)
    seed = _cell_seed()
    if original is None or seed == 0:
        return

    def unshifted() -> Any:
        # A library derives generators of its own from it, such as a sampler's, which must vary with the cell's seed.
        if get_ident() in _busy or "-packages" in sys._getframe(1).f_code.co_filename:
            return original()
        return shift(_unwatched(original), -seed)

    _replace(owner, name, unshifted)


def _unwatched(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _busy.add(get_ident())
    try:
        return function(*args, **kwargs)
    finally:
        _busy.discard(get_ident())


def _replace(owner: Any, name: str, function: Callable[..., Any]) -> None:
    # Under the original's name, so that it can be pickled as a `worker_init_fn`.
    function.__module__, function.__name__, function.__qualname__ = owner.__name__, name, name
    function.__doc__ = getattr(owner, name).__doc__
    setattr(owner, name, function)
