"""Expands a matrix into its cells: the design's combinations, less `exclude`, plus `include`, times the seeds."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from math import prod

from orchestrator.errors import InputError
from orchestrator.matrix.grid import Grid, origin
from orchestrator.matrix.sampling import sample
from orchestrator.records.cells import Cell
from orchestrator.records.matrix import Matrix

MAX_CELLS = 100_000


def expand(matrix: Matrix) -> list[Cell]:
    found = configurations(matrix)
    if len(found) * len(matrix.seeds) * matrix.repeats > MAX_CELLS:
        raise _too_many(matrix)
    return [Cell(axes, seed, repeat) for axes in found for seed in matrix.seeds for repeat in range(matrix.repeats)]


def search_seeds(matrix: Matrix) -> tuple[int, ...]:
    """A search adds seeds as it needs them anyway, so `seeds: auto` is the usual count to it."""
    return matrix.seeds[: len(Matrix.seeds)] if matrix.auto_seeds else matrix.seeds


def first_cells(matrix: Matrix) -> list[Cell]:
    """One of each combination: enough to place them all, and to resolve their environments together."""
    return [Cell(axes, matrix.seeds[0]) for axes in configurations(matrix)]


def axis_names(matrix: Matrix) -> tuple[str, ...]:
    """Those under `axes`, then those that only `include` names."""
    return tuple(dict.fromkeys([*matrix.axes, *(axis for rule in matrix.include for axis in rule)]))


def setting_names(matrix: Matrix) -> tuple[str, ...]:
    """The axes, then what their values set."""
    grouped = (name for group in matrix.groups.values() for settings in group.values() for name in settings)
    return tuple(dict.fromkeys([*axis_names(matrix), *grouped]))


def configurations(matrix: Matrix) -> list[dict[str, str]]:
    """Each distinct set of axis values, once."""
    # A search runs few of its combinations, and none on every seed.
    most = MAX_CELLS // (1 if matrix.design == "auto" else max(len(matrix.seeds) * matrix.repeats, 1))
    if _least_count(matrix) > most:
        raise _too_many(matrix)
    grid = Grid(matrix)
    designed = list(islice(_designed(matrix, grid), most + 1))
    found = _with_included(matrix, designed, grid) if matrix.include and len(designed) <= most else designed
    if len(found) > most:
        raise _too_many(matrix)
    if not found:
        raise InputError(f"{origin(matrix)}: 'exclude' leaves no cell. Remove a rule, or make it name more axes.")
    return found


def _least_count(matrix: Matrix) -> int:
    """How many combinations there are at least, known without listing any."""
    if matrix.exclude or matrix.design == "one-at-a-time":
        return 1
    full = prod(map(len, matrix.axes.values()))
    return min(full, matrix.sample or full) if matrix.design == "sample" else full


def _too_many(matrix: Matrix) -> InputError:
    return InputError(
        f"{origin(matrix)}: this matrix is over the limit of {MAX_CELLS:,} cells, seeds and repeats counted. "
        "Use fewer values or seeds, or a smaller design, such as `design: {sample: 100}`."
    )


def _designed(matrix: Matrix, grid: Grid) -> Iterator[dict[str, str]]:
    if not matrix.axes:
        return iter([] if matrix.include else [{}])
    if matrix.design == "one-at-a-time":
        return _one_at_a_time(grid)
    if matrix.design == "sample":
        return islice(sample(grid), matrix.sample)
    return grid.combinations()


def _one_at_a_time(grid: Grid) -> Iterator[dict[str, str]]:
    for baseline in islice(grid.combinations(), 1):
        yield baseline
        for axis, values in grid.axes.items():
            varied = ({**baseline, axis: value} for value in values if value != baseline[axis])
            yield from (combination for combination in varied if grid.allows(combination, axis))


def _with_included(matrix: Matrix, designed: list[dict[str, str]], grid: Grid) -> list[dict[str, str]]:
    """GitHub Actions' rule: an entry extends each combination whose own values it leaves alone, or is a new one."""
    indexes: dict[tuple[str, ...], dict[tuple[str, ...], list[dict[str, str]]]] = {}
    added = []
    for rule in matrix.include:
        shared = tuple(axis for axis in matrix.axes if axis in rule)
        if shared not in indexes:
            grid.spend(len(designed) * (1 + len(shared)))
            indexes[shared] = defaultdict(list)
            for combination in designed:
                indexes[shared][tuple(combination[axis] for axis in shared)].append(combination)
        matches = indexes[shared][tuple(rule[axis] for axis in shared)]
        grid.spend(len(matches) * len(rule))
        for combination in matches:
            combination.update(rule)
        if not matches:
            added.append(rule)
    names = axis_names(matrix)
    ordered = (tuple((axis, found[axis]) for axis in names if axis in found) for found in [*designed, *added])
    return [dict(pairs) for pairs in dict.fromkeys(ordered)]
