"""Notices a table whose rows are steps under an unusual name. Taken as runs, they would make any gap look certain."""

from collections.abc import Sequence

import numpy as np

from orchestrator.errors import InputError
from orchestrator.readers.table_columns import Sheet
from orchestrator.readers.table_runs import MOST_RUNS, Array, Columns, combined

_FEWEST_STEPS = 8
_MOST_COLUMNS = 100


def refuse_unnamed_steps(sheet: Sheet, columns: Columns, metrics: Sequence[str]) -> None:
    """Raises InputError if some column counts up alike in all runs, and rows share a run's name or form a curve."""
    if len(sheet) > MOST_RUNS:  # refused anyway, and sooner
        return
    owner = combined([sheet.labels(name)[0] for name in (*columns.axes.values(), *columns.facts.values())])
    order = np.argsort(owner, kind="stable")
    follows = np.diff(owner[order]) == 0
    rows, next_rows = order[:-1][follows], order[1:][follows]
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
