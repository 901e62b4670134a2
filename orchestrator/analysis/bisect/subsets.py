"""Narrows a list of changes to a smallest set that brings the fault."""

from collections.abc import Callable, Sequence

from orchestrator.analysis.bisect.line import search_line
from orchestrator.records.bisection import Outcome

SetJudge = Callable[[Sequence[Sequence[str]]], Sequence[Outcome]]

# Mixes that can't run are better got round by dropping other changes than by trying their neighbours.
_PATIENCE = 3


def smallest_set(
    names: Sequence[str],
    judge: SetJudge,
    *,
    width: int = 1,
    closing: Callable[[Sequence[str]], None] = lambda suspects: None,
) -> list[str]:
    """Given that none of `names` is good and all of them are bad: a bad set that stops being so without any one member.

    A search for the shortest bad prefix finds one member, so k members among n cost about k log n trials.
    """
    needed: list[str] = []
    pool = list(names)
    while pool:
        low, high = _shortest_bad_prefix(pool, needed, judge, width, closing)
        needed, pool = pool[low:high] + needed, pool[:low]
        if pool and judge([needed])[0] == "bad":
            break
    return _pruned(needed, judge)


def _shortest_bad_prefix(
    pool: list[str], needed: list[str], judge: SetJudge, width: int, closing: Callable[[Sequence[str]], None]
) -> tuple[int, int]:
    return search_line(
        len(pool) + 1,
        lambda lengths: judge([pool[:length] + needed for length in lengths]),
        width=width,
        patience=_PATIENCE,
        closing=lambda low, high: closing(pool[low:high] + needed),
    )


def _pruned(needed: list[str], judge: SetJudge) -> list[str]:
    """Drops ever shorter stretches, for as long as the rest stays bad."""
    size = len(needed) // 2
    while size and len(needed) > 1:
        rests = (needed[:start] + needed[start + size :] for start in range(0, len(needed), size))
        smaller = next((rest for rest in rests if rest and judge([rest])[0] == "bad"), None)
        needed, size = (needed, size // 2) if smaller is None else (smaller, min(size, len(smaller) // 2))
    return needed
