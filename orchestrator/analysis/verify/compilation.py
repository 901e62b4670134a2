"""Narrows a difference between eager and compiled code to the smallest module whose compilation shows it."""

from collections.abc import Callable, Collection, Sequence

from orchestrator.analysis.shrinking.subsets import Shrinker

MOST_TRIALS = 24


def smallest_module(modules: Collection[str], shows: Callable[[Sequence[str]], bool | None]) -> tuple[str | None, bool]:
    """The module, and whether each of its parts was cleared. None where no single outermost module shows it.

    `modules` are dotted paths. `shows` compiles only those that it is given, and is None where it can't tell.
    """
    shrinker: Shrinker[str] = Shrinker(
        lambda sets: [shows(chosen) if len(shrinker.tried) < MOST_TRIALS else None for chosen in sets]
    )
    needed = shrinker.refine(shrinker.shrink(_parts_of("", modules)), lambda whole: _parts_of(whole, modules))
    holders = [name for name in modules if needed and all(f"{each}.".startswith(f"{name}.") for each in needed)]
    return max(holders, key=len, default=None), None not in shrinker.tried.values()


def _parts_of(whole: str, modules: Collection[str]) -> list[str]:
    """The largest ones. A list or a dictionary of modules is never called, so its entries stand for it."""
    within = dict.fromkeys(name for name in modules if not whole or name.startswith(f"{whole}."))
    return [name for name in within if not any(name[:end] in within for end, mark in enumerate(name) if mark == ".")]
