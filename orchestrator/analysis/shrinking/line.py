"""Finds where good turns to bad along a line of points, some of which can't be judged."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from orchestrator.records.bisection import Outcome

Judge = Callable[[Sequence[int]], Sequence[Outcome]]


def search_line(
    length: int,
    judge: Judge,
    *,
    width: int = 1,
    patience: int = 30,
    known: Mapping[int, Outcome] | None = None,
    closing: Callable[[int, int], None] = lambda low, high: None,
) -> tuple[int, int]:
    """The places of a good point and a later bad one, with no point between them that was judged to be either.

    The first point is taken as good and the last as bad. `judge` gets up to `width` places at once. The search gives
    up on what is left after `patience` points that were neither. `closing` hears of each range before it is split.
    """
    outcomes: dict[int, Outcome] = {**(known or {}), 0: "good", length - 1: "bad"}
    while True:
        high = min(place for place, outcome in outcomes.items() if outcome == "bad")
        low = max(place for place, outcome in outcomes.items() if outcome == "good" and place < high)
        skipped = sorted(place for place in outcomes if low < place < high)
        places = _next_places([low, *skipped, high], width)
        if not places or len(skipped) >= patience:
            return low, high
        closing(low, high)
        outcomes.update(zip(places, judge(places), strict=True))


def _next_places(tried: Sequence[int], width: int) -> list[int]:
    """Splits the gaps beside the two ends first: broken points come in stretches, so the others promise less."""
    gaps = [(start, stop) for start, stop in pairwise(tried) if stop - start > 1]
    gaps.sort(key=lambda gap: (gap[0] != tried[0] and gap[1] != tried[-1], gap[0] - gap[1]))
    places: set[int] = set()
    for start, stop in gaps[:width]:
        parts = min(max(1, width // len(gaps)) + 1, stop - start)
        places |= {start + (stop - start) * part // parts for part in range(1, parts)}
    return sorted(places)
