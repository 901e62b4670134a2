"""Follows a result that differs back to the first value that has no counterpart although its inputs have."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from orchestrator.analysis.lockstep.gaps import LEAST
from orchestrator.analysis.programs.findings import Flows, Values
from orchestrator.analysis.programs.flows import Value
from orchestrator.analysis.programs.matching import MASKED, Match, Pool, gap_in_order

_LOOK_AHEAD = 48  # values
_COPIES = ("view", "output", "saved", "part")
_MOVES = (*_COPIES, "_to_copy", "copy_", "clone", "leaf", "cat")
_LOOKUPS = ("index", "embedding", "index_select", "take", "Gather")
_MOST_RIVALS = 200


class Origins:
    def __init__(self, flows: Flows, tolerance: float) -> None:
        self._flows, self._tolerance = flows, tolerance
        self._pools = [Pool(flow.values, drops_masks=True) for flow in flows]
        self._match = cache(self._find)

    def _find(self, value: Value, side: int) -> Match:
        pool = self._pools[1 - side]
        if value.is_float and value.array is not None and value.size > 8 and value.array.max() < MASKED:
            return Match(np.ones(1), ())  # nothing of it is left to compare
        if twins := pool.wholes(value, self._tolerance):
            return Match(np.zeros(1), tuple(twins))
        places = [each for each in value.inputs if value.op in _LOOKUPS and each.dtype.startswith("int")]
        is_batched_alike = places and any(each.op in _LOOKUPS for each in pool.of_size(value.size))
        if is_batched_alike and any(each.size > 8 and not self.is_found(each, side) for each in places):
            return Match(np.ones(1), ())  # any rows of a table are found in the other side's table
        return pool.rows(value, self._tolerance, any_layout=True)

    def is_found(self, value: Value, side: int) -> bool:
        return self._match(value, side).share(self._tolerance) == 1

    def roots(self, known: Values) -> Values:
        """A side with no tensor to start from starts at the first thing that left it and has no counterpart."""

        def root(side: int) -> Value | None:
            flow = self._flows[side]
            results = sorted([*(each.value for each in flow.outputs), *flow.leaving], key=lambda each: each.number)
            lone = [each for each in results[:2000] if each.inputs and not self.is_found(each, side)]
            least = min(max((each.depth for each in lone), default=0) / 2, 12)
            return next((each for each in lone if each.depth >= least and not self._is_innocent(each, side)), None)

        return known[0] or root(0), known[1] or root(1)

    def of(self, roots: Values) -> Values:
        """Each side's origin, which lies no earlier than the last values on which the other side still agrees."""
        paths = [self._main_path(root, side) if root else [] for side, root in enumerate(roots)]
        agreeing = [self._last_agreeing(paths[1 - side], 1 - side) for side in (0, 1)]
        for side, path in enumerate(paths):
            cut = next((at for at, each in enumerate(path) if at and each in agreeing[side]), None)
            paths[side] = path = path[:cut]
            # Programs apply a factor at different steps, so what counts is the value once it has been scaled.
            if path[1:] and _scales(path[-2]) and self._pools[1 - side].has_multiple_of(path[-1], self._tolerance):
                path.pop()
        ends = [path[-1] if path else None for path in paths]
        one, other = (end and self._within_inputs(end, side, ends[1 - side]) for side, end in enumerate(ends))
        is_backward = any(each and "forward" in each.facts for each in (one, other))
        return one, self._in_forward_pass(other, one) if other and is_backward else other

    def _last_agreeing(self, path: Sequence[Value], side: int) -> set[Value]:
        found = [each for each in path[-1].inputs if each.is_float and self.is_found(each, side)] if path else []
        twins = set(self._match(max(found, key=_weight), side).twins if found else ())
        for _ in range(3):  # the same numbers, as the program passes them on
            twins |= {user for each in twins for user in each.users if user.op in _COPIES or user.op == "clone"}
        return twins

    def _main_path(self, root: Value, side: int) -> list[Value]:
        """Along the main path of the computation. Weights, masks and tables feed it from the side."""
        path = [root]
        while True:
            inputs = path[-1].inputs or self._earlier_copy(path[-1], side)
            inputs = [each for each in inputs if path[-1].call is None or each not in self._flows[side].weights]
            floats = [each for each in inputs if each.is_float] or inputs
            heaviest = max(floats, key=_weight, default=None)
            main = [
                each for each in floats if heaviest and 2 * each.depth > heaviest.depth and _is_like(each, heaviest)
            ]
            lone = (each for each in sorted(main, key=_weight, reverse=True) if self._is_suspect(each, side))
            if (step := next(lone, None)) is None:
                return path
            path.append(step)

    def _earlier_copy(self, leaf: Value, side: int) -> list[Value]:
        """What was read from a file may have been computed by the same program."""
        if leaf.op not in ("leaf", "copy_") or not leaf.is_float or leaf.size < 8:
            return []
        twins = [each for each in self._pools[side].wholes(leaf, 1e-9) if each.number < leaf.number]
        return sorted(twins, key=lambda each: each.number)[:1]

    def _is_suspect(self, value: Value, side: int) -> bool:
        return not self.is_found(value, side) and not self._is_innocent(value, side)

    def _is_innocent(self, value: Value, side: int) -> bool:
        """Whether it is only this program's way to a value that the other has too."""
        waiting, seen = [value], {value}
        for each in waiting:
            if len(seen) > _LOOK_AHEAD:
                break
            if each is not value and each.op not in _COPIES and self._tells(each, value) and self.is_found(each, side):
                return True
            new = [user for user in each.users if user not in seen and user.is_float and user.op not in _COPIES]
            new = [user for user in new if ("forward" in user.facts) == ("forward" in value.facts)]
            waiting += new
            seen.update(new)
        return False

    @staticmethod
    def _tells(later: Value, value: Value) -> bool:
        """A few numbers, or the same ones over and over, may agree whatever they came from."""
        is_varied = later.array is None or len(np.unique(later.array.ravel()[:4096])) > 8
        return is_varied and 2 * later.size >= min(value.size, 256) and later.op not in ("index", "cat", "concatenate")

    def _within_inputs(self, end: Value, side: int, other_end: Value | None) -> Value:
        """Goes on into a weight or a table, if the other side has one like it or the user's line only calls a layer.

        The steps of a merge have no counterparts even where they are right, so there it stops at the last.
        """
        for _ in range(8):
            lone = [each for each in end.inputs if self._is_suspect(each, side)]
            rivalled = [each for each in lone if other_end and self._has_rival(each, side, other_end)]
            fed = rivalled or [each for each in lone if not end.site.is_direct and _is_varied(each)]
            if not fed:
                break
            path = self._main_path(max(fed, key=_weight), side)
            is_merge = path[0].call is None and end.call is not None
            deeper = next((each for each in path if is_merge and each.op not in _MOVES), path[-1])
            if deeper.op == "leaf" and "node" not in deeper.facts:  # it has no line of its own
                break
            if is_merge:
                return deeper
            end = deeper
        return end

    def _has_rival(self, value: Value, side: int, other_end: Value) -> bool:
        alike = (
            each
            for each in self._lone_before(other_end, 1 - side)
            if (each.size, each.is_float) == (value.size, value.is_float)
        )
        return any(
            not self.is_found(each, 1 - side) and (each.shape == value.shape or gap_in_order(value, each) < 1)
            for each in alike
        )

    def _lone_before(self, end: Value, side: int) -> list[Value]:
        """What goes into it, back to the values that have counterparts."""
        found = list(dict.fromkeys(end.inputs))
        for each in found:
            if len(found) < _MOST_RIVALS and not self.is_found(each, side):
                found += [source for source in dict.fromkeys(each.inputs) if source not in found]
        return found

    def _in_forward_pass(self, own: Value, theirs: Value | None) -> Value:
        """A gradient that was cut off shows on the other side, in the step that this one no longer takes."""
        made = [
            self._flows[side].values[each.facts["forward"]] if each and each.facts.get("forward", -1) >= 0 else None
            for side, each in enumerate((theirs, own))
        ]
        if any(line.function == "backward" for line in own.site.lines):
            return own
        twins = [each for each in (self._match(made[0], 0).twins if made[0] else ()) if "forward" not in each.facts]
        real = [each for each in twins if not each.facts.get("is_shadow") and each.op not in _COPIES]
        last = max(filter(None, [made[1], *sorted(real, key=_number)[:1]]), key=_number, default=None)
        return replace(last, facts={**last.facts, "forward": -1}) if last else own


def tolerance_for(gap: float | None) -> float:
    """Within which a value has a counterpart, on the way to a result that is off by `gap`."""
    return min(max((gap or 1) / 10, LEAST / 8), LEAST)


def _number(value: Value) -> int:
    return value.number


def _scales(value: Value) -> bool:
    return value.op.rstrip("_") in ("mul", "div", "*", "/") and sum(each.size > 1 for each in value.inputs) == 1


def _is_varied(value: Value) -> bool:
    """Unlike a mask, which every program makes in its own way."""
    return value.array is None or len(np.unique(value.array.ravel()[:4096])) > 2


def _is_like(value: Value, heaviest: Value) -> bool:
    return (value.call is None) == (heaviest.call is None)


def _weight(value: Value) -> tuple[bool, int]:
    return value.call is not None and value.op != "leaf", value.depth
