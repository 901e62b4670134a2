"""The ways in which one axis, or two, can divide runs into two sides."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, product

import numpy as np

from orchestrator.analysis.verdict.contrasts import MOST_PAIR_CELLS
from orchestrator.analysis.verdict.layout import UNSET, Array

Values = tuple[tuple[str, tuple[str, ...]], ...]  # each axis that varies, with its values in the matrix's order

_FOR_SINGLE_AXES = 0.55  # of the chance to be suspected; pairs have the rest
_FEW_VALUES = 5
# Whether a run is inside, by whether it has one of the chosen values on the first axis, and on the second.
_ALONE = ((False, False), (True, True))
_CORNERS = [tuple(tuple((i, j) == at for j in range(2)) for i in range(2)) for at in product(range(2), repeat=2)]
_CANCELLING = ((False, True), (True, False))


@dataclass(frozen=True)
class Split:
    chosen: tuple[tuple[str, frozenset[str]], ...]  # some values of one axis, or of each of two
    rule: tuple[tuple[bool, ...], ...]
    prior: float  # sums to 1 over all splits

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(axis for axis, _ in self.chosen)

    def holds(self, combination: Mapping[str, str]) -> bool:
        has = [combination.get(axis, UNSET) in values for axis, values in self.chosen]
        return self.rule[has[0]][has[-1]]


@lru_cache(maxsize=32)
def splits_of(values: Values) -> tuple[Split, ...]:
    halves = {axis: [(axis, part) for part in _parts(own)] for axis, own in values}
    pairs = [(a, b) for (a, own), (b, other) in combinations(values, 2) if len(own) * len(other) <= MOST_PAIR_CELLS]
    found = [
        Split((half,), _ALONE, _FOR_SINGLE_AXES / len(halves) / len(own)) for own in halves.values() for half in own
    ]
    for one, other in pairs:
        ways = list(product(product(halves[one], halves[other]), [*_CORNERS, _CANCELLING]))
        found += [Split(chosen, rule, (1 - _FOR_SINGLE_AXES) / len(pairs) / len(ways)) for chosen, rule in ways]
    return tuple(found)


def _parts(values: Sequence[str]) -> Iterator[frozenset[str]]:
    """Of a few values, any division. Of many, one against the rest, or all from some release on."""
    if len(values) <= _FEW_VALUES:
        yield from (frozenset(part) for size in range(1, len(values)) for part in combinations(values[1:], size))
    else:
        yield from (frozenset([value]) for value in values)
        yield from (frozenset(values[start:]) for start in range(2, len(values) - 1))


def sides_by_run(splits: Sequence[Split], runs: Sequence[Mapping[str, str]]) -> Array:
    """A row for each run and a column for each split, with 1 where the run is inside."""
    halves = {half: place for place, half in enumerate({half: None for split in splits for half in split.chosen})}
    has = np.array([[run.get(axis, UNSET) in values for axis, values in halves] for run in runs], dtype=np.intp)
    first, last = (has[:, [halves[split.chosen[at]] for split in splits]] for at in (0, -1))
    return np.array([split.rule for split in splits], dtype=float)[np.arange(len(splits)), first, last]
