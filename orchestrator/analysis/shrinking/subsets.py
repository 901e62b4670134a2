"""Narrows changes to the fewest that have an effect. Only trials decide, so a poor order costs time and no more."""

from collections.abc import Callable, Hashable, Sequence
from itertools import combinations
from typing import Generic, TypeVar

from orchestrator.analysis.shrinking.line import search_line
from orchestrator.records.bisection import Outcome

Item = TypeVar("Item", bound=Hashable)
# For each set of changes: whether it has the effect, or None where it can't be tried, as when it crashes.
SetJudge = Callable[[Sequence[Sequence[Item]]], Sequence[bool | None]]

# Mixes that can't run are better got round by dropping other changes than by trying their neighbours.
_PATIENCE = 3
_MOST_GROUPS = 7
_OUTCOMES: dict[bool | None, Outcome] = {True: "bad", False: "good", None: "untestable"}


class Shrinker(Generic[Item]):
    """Tries no set twice, and up to `width` side by side. `closing` hears of the suspects that are left."""

    def __init__(
        self, judge: SetJudge[Item], *, width: int = 1, closing: Callable[[Sequence[Item]], None] = lambda _: None
    ) -> None:
        self._judge, self._width, self._closing = judge, width, closing
        self.tried: dict[frozenset[Item], bool | None] = {}

    def trials(self, sets: Sequence[Sequence[Item]]) -> list[bool | None]:
        if new := {frozenset(each): each for each in sets if frozenset(each) not in self.tried}:
            self.tried.update(zip(new, self._judge(list(new.values())), strict=True))
        return [self.tried[frozenset(each)] for each in sets]

    def trial(self, items: Sequence[Item]) -> bool | None:
        return self.trials([items])[0]

    def shrink(self, items: Sequence[Item], kept: Sequence[Item] = ()) -> list[Item]:
        """Given that `items` have the effect, and `kept` alone haven't: some that lose it without any one member.

        A search for the shortest prefix finds one member, so k members among n cost about k log n trials. Of two
        answers, it gives the one that comes earlier.
        """
        needed: list[Item] = []
        pool = list(items)
        while pool:
            low, high = self._shortest_prefix(pool, needed, kept)
            needed, pool = pool[low:high] + needed, pool[:low]
            if pool and self.trial([*needed, *kept]):
                break
        return self._untangled(self._pruned(needed, kept), kept)

    def refine(self, items: Sequence[Item], parts_of: Callable[[Item], Sequence[Item]]) -> list[Item]:
        """Lets each of `items`, which have the effect together, give way to as few of its parts as will do."""
        chosen, waiting = list(items), list(items)
        for whole in waiting:
            rest, parts = [item for item in chosen if item != whole], parts_of(whole)
            if parts and self.trial([*parts, *rest]):
                needed = self.shrink(parts, rest)
                chosen = [*rest, *needed]
                waiting += needed
        return chosen

    def runnable(self, items: Sequence[Item], kept: Sequence[Item], most: int) -> list[Item]:
        """`items`, or where those can't run together, a stretch of them that has the effect. Empty if none is found."""
        waiting, limit = [list(items)] if items else [], len(self.tried) + most
        while waiting and len(self.tried) < limit:
            batch, waiting = waiting[: self._width], waiting[self._width :]
            for part, effect in zip(batch, self.trials([[*part, *kept] for part in batch]), strict=True):
                if effect:
                    return part
                if effect is None and (half := len(part) // 2):
                    waiting += [part[:half], part[half:]]
        return []

    def _shortest_prefix(self, pool: list[Item], needed: list[Item], kept: Sequence[Item]) -> tuple[int, int]:
        def judge(lengths: Sequence[int]) -> list[Outcome]:
            return [_OUTCOMES[each] for each in self.trials([[*pool[:length], *needed, *kept] for length in lengths])]

        def closing(low: int, high: int) -> None:
            self._closing(pool[low:high] + needed)

        return search_line(len(pool) + 1, judge, width=self._width, patience=_PATIENCE, closing=closing)

    def _untangled(self, needed: list[Item], kept: Sequence[Item]) -> list[Item]:
        """Members that crash or mislead without each other can't be dropped one at a time, only together."""
        tied = [each for each in needed if self.tried.get(frozenset([*needed, *kept]) - {each}, False) is None]
        groups = [tied, *combinations(tied, 2)] if len(tied) > 1 else []
        rests = [[each for each in needed if each not in group] for group in groups[:_MOST_GROUPS]]
        rests += [[each] for each in needed[:_MOST_GROUPS] if len(needed) > 2]
        smaller = next((rest for rest in rests if rest and self.trial([*rest, *kept])), None)
        if smaller is None:
            return sorted(needed, key=lambda each: each in tied)  # a crash says nothing of a member's own effect
        return self._untangled(self._pruned(smaller, kept), kept)

    def _pruned(self, needed: list[Item], kept: Sequence[Item]) -> list[Item]:
        """Drops ever shorter stretches, for as long as the rest has the effect."""
        size = len(needed) // 2
        while size and len(needed) > 1:
            self._closing(needed)
            rests = (needed[:start] + needed[start + size :] for start in range(0, len(needed), size))
            smaller = next((rest for rest in rests if rest and self.trial([*rest, *kept])), None)
            needed, size = (needed, size // 2) if smaller is None else (smaller, min(size, len(smaller) // 2))
        return needed
