"""Narrows a difference between eager and compiled code to the smallest module whose compilation shows it."""

from collections.abc import Callable, Collection, Sequence

MOST_TRIALS = 16


def smallest_module(modules: Collection[str], shows: Callable[[Sequence[str]], bool | None]) -> tuple[str | None, bool]:
    """The module, and whether each of its parts was cleared. None where no single outermost module shows it.

    `modules` are dotted paths. `shows` compiles only those that it is given, and is None where it can't tell.
    """
    trials, is_settled = 0, True

    def trial(chosen: Sequence[str]) -> bool:
        nonlocal trials, is_settled
        trials += 1
        answer = shows(chosen) if trials <= MOST_TRIALS else None
        is_settled = is_settled and answer is not None
        return bool(answer)

    def one_of(candidates: Sequence[str]) -> str | None:
        if len(candidates) <= 1:
            return next(iter(candidates), None)
        halves = (candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :])
        return next((one_of(half) for half in halves if trial(half)), None)

    found = one_of(_parts_of("", modules))
    while found and (parts := _parts_of(found, modules)):
        if (part := one_of(parts) if len(parts) > 1 or trial(parts) else None) is None:
            break
        found = part
    return found, is_settled


def _parts_of(whole: str, modules: Collection[str]) -> list[str]:
    """The largest ones. A list or a dictionary of modules is never called, so its entries stand for it."""
    within = dict.fromkeys(name for name in modules if not whole or name.startswith(f"{whole}."))
    return [name for name in within if not any(name[:end] in within for end, mark in enumerate(name) if mark == ".")]
