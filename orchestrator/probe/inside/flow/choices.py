"""Keeps a follower on the leader's tokens, so that one near-tie or one other sample doesn't change all that follows."""

from __future__ import annotations

import bisect
from typing import Any

from . import arrays
from .graph import Flow

_MOST_ROWS = 4096
_ALIKE = 2e-5  # between two rows of scores, and between two scores that tie


class Choices:
    """`theirs` is the leader's `made`: for each row of scores its marks, and last the place that was picked."""

    def __init__(self, flow: Flow, theirs: list[list[float]]) -> None:
        self._flow = flow
        self.made: list[list[float]] = []
        self._theirs = sorted(([*row[:-1], turn, row[-1]] for turn, row in enumerate(theirs)))
        self._taken: set[float] = set()

    def shared(self, scores: Any, picks: list[int], sources: list[int], *, is_sampled: bool) -> list[int]:
        """The picks to go on with."""
        width = scores.shape[-1]
        if len(picks) > _MOST_ROWS:
            return picks
        rows = arrays.wide(scores).reshape(-1, width)
        rows = rows.clip(-1e30, 1e30) * (rows > -1e30)  # less what is masked
        marks = zip(*(each.sum(-1).tolist() for each in (rows * rows, rows[:, ::2], rows[:, 1::3])))
        shared, margin = list(picks), None
        for place, (squares, *sums) in enumerate(marks):
            if not (norm := squares**0.5) < float("inf"):
                continue
            self.made.append([norm, *sums, width, is_sampled, picks[place]])
            pick = self._their_pick(self.made[-1])
            lead = float(scores.reshape(-1, width)[place, picks[place]] - scores.reshape(-1, width)[place, pick])
            if pick != picks[place] and (is_sampled or lead <= _ALIKE * float(abs(rows[place]).max())):
                shared[place], margin = pick, lead if margin is None else margin
        facts = {
            "picks": shared,
            "own": picks,
            "margin": margin,
            "is_drawn": is_sampled,
            "step": self._flow.calls - 1,
        }
        self._flow.note("choice", values=sources[:1], **facts)
        return shared

    def _their_pick(self, own: list[float]) -> int:
        reach = _ALIKE * own[0]
        first, last = (bisect.bisect(self._theirs, [own[0] + way * reach]) for way in (-1, 1))
        alike = [
            row
            for row in self._theirs[first:last]
            if row[3:5] == own[3:5] and all(abs(row[at] - own[at]) <= reach * own[3] ** 0.5 for at in (1, 2))
        ]
        # Several samples may be taken from the same scores, and are handed out in their order.
        row = min(alike, key=lambda row: (row[5] in self._taken, row[5]), default=own)
        self._taken.add(row[5] if alike else -1)
        return int(row[-1])
