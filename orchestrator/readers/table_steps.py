"""Whether a table's rows are steps or runs. Steps that are taken for runs would make any gap look certain."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from orchestrator.errors import InputError
from orchestrator.readers.table_columns import Sheet
from orchestrator.readers.table_runs import MOST_RUNS, Array, Columns, combined, step_numbers

_FEWEST_STEPS = 8
_MOST_COLUMNS = 100


def settle_rows(sheet: Sheet, columns: Columns, metrics: Sequence[str]) -> Columns:
    """A table with a step column may still have one row a run, which then says where that run stopped."""
    assert columns.step
    name = columns.facts.get("name")
    unnamed = replace(columns, facts={fact: column for fact, column in columns.facts.items() if fact != "name"})
    is_unique = name is not None and len(sheet.labels(name)[1]) == len(sheet)
    owner, steps = _owner(sheet, unnamed), step_numbers(sheet, columns.step)
    rows, next_rows = _neighbours(owner, np.argsort(owner, kind="stable"))
    if not len(rows) or len(sheet) > MOST_RUNS:
        return unnamed if is_unique else columns
    moves = steps[next_rows] - steps[rows]
    by_step = _neighbours(owner, np.lexsort((steps, owner)))
    strides = steps[by_step[1]] - steps[by_step[0]]
    if (strides > 0).mean() > 0.9 and np.unique(strides, return_counts=True)[1].max() >= 0.8 * len(strides):
        return unnamed if is_unique else columns  # evenly spaced, as a checkpoint's name may be
    is_in_order = max((moves >= 0).mean(), (moves <= 0).mean()) >= 0.9
    is_anonymous = not columns.facts.keys() - {"status", "failure"} and not is_in_order
    # Several curves of one configuration all start at the same step.
    if is_anonymous and (steps == steps.min()).sum() <= owner.max() + 1:
        is_unique = not any(_is_a_curve(sheet, metric, owner, *by_step) for metric in metrics)
    return replace(columns, rows_are_runs=is_unique)


def rows_form_a_curve(sheet: Sheet, metrics: Sequence[str]) -> bool:
    """For a table of one configuration that has no step column."""
    owner, rows = np.zeros(len(sheet), int), np.arange(len(sheet))
    return len(sheet) >= _FEWEST_STEPS and any(_is_a_curve(sheet, name, owner, rows[:-1], rows[1:]) for name in metrics)


def _owner(sheet: Sheet, columns: Columns) -> Array:
    telling = [column for fact, column in columns.facts.items() if fact not in ("status", "failure")]
    return combined(
        [np.zeros(len(sheet), int), *(sheet.labels(name)[0] for name in (*columns.axes.values(), *telling))]
    )


def _neighbours(owner: Array, order: Array) -> tuple[Array, Array]:
    """The rows that another of the same run follows, and those others."""
    follows = np.diff(owner[order]) == 0
    return order[:-1][follows], order[1:][follows]


def refuse_unnamed_steps(sheet: Sheet, columns: Columns, metrics: Sequence[str]) -> None:
    """Raises InputError if some column counts up alike in all runs, and rows share a run's name or form a curve."""
    if len(sheet) > MOST_RUNS:  # refused anyway, and sooner
        return
    owner = _owner(sheet, columns)
    rows, next_rows = _neighbours(owner, np.argsort(owner, kind="stable"))
    if len(rows) < _FEWEST_STEPS:
        return
    if "run" not in columns.facts and not any(_is_a_curve(sheet, name, owner, rows, next_rows) for name in metrics):
        return
    for name in [name for name in columns.rest if name not in metrics][:_MOST_COLUMNS]:
        codes = sheet.labels(name)[0]
        distinct = int(codes.max()) + 1
        shared = combined([owner, codes]).max() + 1 >= 1.5 * distinct
        if distinct >= _FEWEST_STEPS and shared and np.isin(codes[next_rows] - codes[rows], (0, 1)).mean() >= 0.8:
            raise InputError(
                f"{sheet.source}: the rows look like steps of a few runs, counted by '{name}'. "
                f"If so, give --step '{name}'. If each row is a run of its own, give --step none."
            )


def _is_a_curve(sheet: Sheet, metric: str, owner: Array, rows: Array, next_rows: Array) -> bool:
    """Whether neighbouring rows agree far more than independent runs would. Ranks, so that no spike decides it."""
    values = np.unique(np.nan_to_num(sheet.numbers(metric)[0]), return_inverse=True)[1].astype(float)
    values -= (np.bincount(owner, values) / np.maximum(np.bincount(owner), 1))[owner]
    one, other = values[rows], values[next_rows]
    return bool(one @ other > min(0.8, 4 / np.sqrt(len(rows))) * np.sqrt((one @ one) * (other @ other)))
