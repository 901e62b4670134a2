"""Finds a value among another program's, whatever its layout: transposed, reshaped, split, fused or padded."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from orchestrator.analysis.programs.flows import Value

_TELLING_WIDTH = 8  # narrower rows would match by chance if wider ones were cut into them
_PROJECTIONS, _NEIGHBOURS = 10, 3
_MOST_IN_AN_INDEX = 2**27
MASKED, _ASTRAY = -9e3, 1.2345e9


def numbers(value: Value, *, drops_masks: bool = False) -> np.ndarray:
    """Programs mask a score with any large negative number. Beside that, NaN and infinity stand out."""
    array = value.array
    assert array is not None
    if not value.is_float:
        return array.astype(float)
    is_kept = np.isfinite(array) & (array > (MASKED if drops_masks else -1e30)) & (array < 1e30)
    return array if is_kept.all() else np.where(is_kept, array, _ASTRAY * (drops_masks & ~(array < 0)))


def distance(one: np.ndarray, other: np.ndarray) -> float:
    one, other = one.ravel().astype(float), other.ravel().astype(float)
    gap = float(np.linalg.norm(one - other))
    return gap and gap / float(max(np.linalg.norm(one), np.linalg.norm(other)))


def row_gaps(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A small row is measured by the usual size of its neighbours."""
    norms = np.linalg.norm(rows.astype(float), axis=-1)
    return np.linalg.norm(rows.astype(float) - others, axis=-1) / np.maximum(norms, max(np.median(norms), 1e-300))


def gap_in_order(one: Value, other: Value) -> float:
    """Between two of one size, under the best order of their axes."""
    if one.array is None or other.array is None:
        return _gap_of_sums(_sums(one), _sums(other)[None]).item()
    mine, theirs = np.squeeze(numbers(one)), np.squeeze(numbers(other))
    turned = (theirs.transpose(axes) for axes in permutations(range(theirs.ndim))) if theirs.ndim < 6 else ()
    layouts = [theirs] if one.shape == other.shape else [each for each in turned if each.shape == mine.shape]
    return min(distance(mine, each) for each in [theirs, *layouts])


def _sums(value: Value, drops_masks: bool = False) -> np.ndarray:
    if value.array is None:
        return np.nan_to_num(np.array(value.facts["sums"]))
    array = numbers(value, drops_masks=drops_masks).ravel().astype(float)
    return np.array([array.sum(), np.abs(array).sum(), array @ array])


def _gap_of_sums(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    scales = np.array([abs(own[0]) + own[2] ** 0.5, own[1], 2 * own[2]])
    return np.asarray((np.abs(others - own) / np.maximum(scales, 1e-100)).max(axis=-1))


@dataclass(frozen=True)
class Match:
    gaps: np.ndarray  # for each row, to the nearest of the other program's; one number for a whole value
    twins: tuple[Value, ...]  # where those lie

    def share(self, tolerance: float) -> float:
        return float(np.mean(self.gaps <= tolerance))


class Pool:
    def __init__(self, values: Iterable[Value], *, drops_masks: bool = False) -> None:
        self._values, self._drops_masks = sorted(values, key=lambda value: value.number), drops_masks
        self._by_size: dict[int, list[Value]] = defaultdict(list)
        for value in self._values:
            self._by_size[value.size].append(value)
        self._widths = {value.shape[-1] for value in self._values if value.shape and value.is_float}
        self._sums: dict[int, np.ndarray] = {}
        self._indexes: dict[tuple[int, bool], _Rows] = {}

    def _numbers(self, value: Value) -> np.ndarray:
        return numbers(value, drops_masks=self._drops_masks)

    def of_size(self, size: int) -> list[Value]:
        return self._by_size[size]

    def wholes(self, value: Value, tolerance: float) -> list[Value]:
        """Those with the same numbers, in any order."""
        if not (others := self._by_size[value.size]):
            return []
        if value.size not in self._sums:
            self._sums[value.size] = np.array([_sums(each, self._drops_masks) for each in others])
        tolerance *= value.is_float
        gaps = _gap_of_sums(_sums(value, self._drops_masks), self._sums[value.size])
        near = [others[at] for at in np.argsort(gaps, kind="stable")[:16] if gaps[at] <= 4 * tolerance + 1e-12]
        return [each for each in near if self._gap_in_any_order(value, each) <= tolerance + 1e-12]

    def has_multiple_of(self, value: Value, tolerance: float) -> bool:
        def direction(each: Value) -> np.ndarray:
            array = np.sort(self._numbers(each).ravel())
            return array / max(float(np.linalg.norm(array)), 1e-30)

        others = (each for each in self._by_size[value.size][:512] if each.array is not None and each.is_float)
        own = None if value.array is None else direction(value)
        return own is not None and any(distance(own, direction(each)) <= tolerance for each in others)

    def _gap_in_any_order(self, one: Value, other: Value) -> float:
        if one.array is None or other.array is None:
            return gap_in_order(one, other)
        mine, theirs = self._numbers(one).ravel(), self._numbers(other).ravel()
        return distance(np.sort(mine), np.sort(theirs))

    def rows(self, value: Value, tolerance: float, *, any_layout: bool = False) -> Match:
        """Under the layout in which most of its rows are found."""
        best = Match(np.ones(1), ())
        for number, rows in enumerate(self._layouts(value, any_layout) if value.array is not None else ()):
            key = rows.shape[1], value.is_float
            if key not in self._indexes:
                self._indexes[key] = _Rows(list(self._rows_of_width(*key)))
            found = self._indexes[key].nearest(rows, tolerance)
            best = found if not number or found.share(tolerance) > best.share(tolerance) else best
            if best.share(tolerance) == 1:
                break
        return best

    def _layouts(self, value: Value, any_layout: bool) -> Iterator[np.ndarray]:
        array = np.atleast_1d(self._numbers(value))
        last = array.shape[-1]
        yield array.reshape(-1, last)
        if array.size == last and value.is_float and not any_layout:  # a score for each example
            yield array.reshape(-1, 1)
        if any_layout and value.is_float:
            if 1 < len(used := np.flatnonzero(array.reshape(-1, last).any(axis=0))) < last:  # a cache with room left
                yield array.reshape(-1, last)[:, used[0] : used[-1] + 1]
            widths = sorted(each for each in self._widths if _TELLING_WIDTH <= each < last and not last % each)
            yield from (array.reshape(-1, width) for width in widths[:-4:-1])
            for axis, length in enumerate(array.shape[:-1]):
                if length >= _TELLING_WIDTH and length in self._widths:
                    yield np.moveaxis(array, axis, -1).reshape(-1, length)

    def _rows_of_width(self, width: int, is_float: bool) -> Iterator[tuple[Value, np.ndarray]]:
        room = _MOST_IN_AN_INDEX
        for value in reversed(self._values):
            if value.array is None or value.is_float != is_float or value.size > room:
                continue
            shape, is_telling = value.shape or (1,), width >= _TELLING_WIDTH
            is_cut = (
                not shape[-1] % width if is_telling else shape[-1] == width or (width, value.size) == (1, shape[-1])
            )
            axes = [axis for axis, length in enumerate(shape[:-1]) if length == width > 1] + [-1] * is_cut
            for axis in axes:
                room -= value.size
                yield value, np.moveaxis(np.atleast_1d(self._numbers(value)), axis, -1).reshape(-1, width)


class _Rows:
    """Rows of one width, looked up by a few random projections and then compared in full."""

    def __init__(self, members: list[tuple[Value, np.ndarray]]) -> None:
        from scipy.spatial import cKDTree

        self._members = members
        if members:
            width = members[0][1].shape[1]
            random = np.random.default_rng(0).standard_normal((width, _PROJECTIONS))
            self._projection = np.eye(width) if width <= _PROJECTIONS else random
            self._rows = np.concatenate([rows for _, rows in members])
            self._owners = np.repeat(np.arange(len(members)), [len(rows) for _, rows in members])
            points = np.concatenate([rows @ self._projection for _, rows in members])
            points, self._firsts = np.unique(points, axis=0, return_index=True)  # copies would crowd out the rest
            self._tree = cKDTree(points, balanced_tree=False)

    def nearest(self, rows: np.ndarray, tolerance: float) -> Match:
        if not self._members:
            return Match(np.ones(len(rows)), ())
        ranks = list(range(1, min(_NEIGHBOURS, len(self._firsts)) + 1))
        places = self._firsts[self._tree.query(rows @ self._projection, ranks, eps=1.0)[1].T]
        gaps = np.array([row_gaps(rows, self._rows[each]) for each in places])
        owners = self._owners[places[gaps.argmin(axis=0), np.arange(len(rows))]][gaps.min(axis=0) <= tolerance]
        return Match(gaps.min(axis=0), tuple(self._members[at][0] for at in np.unique(owners)))
