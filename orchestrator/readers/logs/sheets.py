"""Reads logs that are tables: one run's steps, as Lightning and Ultralytics write, or many runs, as W&B exports."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from orchestrator.analysis.metrics import direction
from orchestrator.errors import InputError
from orchestrator.readers.logs.logged_runs import LoggedRun, curve_of
from orchestrator.readers.parameters import is_bookkeeping, is_seed
from orchestrator.readers.table_columns import Sheet
from orchestrator.readers.table_runs import AUTO, STEP_NAMES, Array, assign_columns, epochs_of, step_numbers
from orchestrator.readers.table_steps import rows_form_a_curve
from orchestrator.readers.tables import read_table
from orchestrator.records.runs import Curve

_CHART_COLUMN = re.compile(r"(.+) - (.+?)(__MIN|__MAX)?$")


def is_chart(sheet: Sheet) -> bool:
    """W&B's export of a chart has a column for each run and metric, as in "bold-owl-7 - loss"."""
    plotted = sum(bool(_CHART_COLUMN.match(name)) for name in sheet.names)
    return plotted > 1 and len(sheet.names) - plotted in (1, 2) and 2 * plotted > len(sheet.names)


def read_logged_sheet(
    sheet: Sheet, path: Path, axes: Sequence[str], *, metric: str | None, seed: str | None, step: str | None
) -> list[LoggedRun]:
    if is_chart(sheet):
        return _chart(sheet, path)
    own_axes = [axis for axis in axes if sheet.find(axis)]
    seed = seed if seed in (AUTO, None) or sheet.find(seed or "") else AUTO
    columns = assign_columns(sheet, own_axes or None, seed=seed, step=step)
    labels = {name: [text for text in sheet.labels(name)[1] if text] for name in sheet.names}
    params = {name: texts[0] for name, texts in labels.items() if len(texts) == 1 and _is_filled(sheet, name)}
    telling = [*columns.axes.values(), *(name for fact, name in columns.facts.items() if fact != "status")]
    numeric = [
        name for name in columns.rest if not (is_bookkeeping(name) or is_seed(name)) and sheet.is_mostly_numbers(name)
    ]
    if all(name in params for name in telling) and "status" not in columns.facts:
        steps = step_numbers(sheet, columns.step) if columns.step else np.arange(len(sheet))
        is_one_run = _is_in_order(steps) if columns.step else step == AUTO and rows_form_a_curve(sheet, numeric)
        if is_one_run or len(sheet) == 1:
            measured = [name for name in numeric if name not in params or direction(name) or name == metric]
            epochs = epochs_of(sheet, columns.step, steps)
            curves = {name: curve for name in measured if (curve := _curve(sheet, name, steps, epochs))}
            params = {name: text for name, text in params.items() if name not in curves and name != columns.step}
            return [LoggedRun(place=_place(path), curves=curves, params=params)]
    read = read_table(sheet, own_axes or None, metric=metric, seed=seed, step=step)
    return [
        LoggedRun(
            place=(*_place(path), f"run {run.id}"),
            curves=run.curves,
            params={name: text for name, text in params.items() if name in columns.rest and name not in run.curves}
            | run.axes
            | ({"seed": run.seed} if run.seed else {}),
            failure=run.failure,
            doubtful=tuple(read.doubtful),
            warnings=tuple(read.warnings),
        )
        for run in read.table.runs
    ]


def _place(path: Path) -> tuple[str, ...]:
    return (*path.parent.parts, path.stem)


def _is_filled(sheet: Sheet, name: str) -> bool:
    return "" not in sheet.labels(name)[1]


def _is_in_order(steps: Array) -> bool:
    """As one run writes them. Several runs in one file start over, and one row a run jumps about."""
    moves = np.diff(steps)
    return bool((moves > 0).any() and (moves < 0).mean() <= 0.05 and not (steps[1:][moves < 0] <= steps[0]).any())


def _curve(sheet: Sheet, name: str, steps: Array, epochs: Curve | None) -> Curve | None:
    values, present = sheet.numbers(name)
    curve = curve_of(zip(steps[present].tolist(), values[present].tolist(), strict=True))
    return replace(curve, epochs=epochs) if present.any() else None


def _chart(sheet: Sheet, path: Path) -> list[LoggedRun]:
    across = sheet.find(*STEP_NAMES) or next(name for name in sheet.names if not _CHART_COLUMN.match(name))
    steps = step_numbers(sheet, across)
    epochs = epochs_of(sheet, across, steps)
    curves: dict[str, dict[str, Curve]] = defaultdict(dict)
    for name in filter(_CHART_COLUMN.match, sheet.names):
        run, metric, bound = _CHART_COLUMN.findall(name)[0]
        if bound or metric == "_step" or not (curve := _curve(sheet, name, steps, epochs)):
            continue
        lowest, highest = (sheet.find(name + end) for end in ("__MIN", "__MAX"))
        if re.match(r"[\w./-]+: ", run) and lowest and highest and sheet.labels(lowest)[1] != sheet.labels(highest)[1]:
            raise InputError(
                f"{path} is W&B's export of a chart of grouped runs, whose means hide the seeds' spread. "
                "Turn grouping off, and export it again."
            )
        curves[run][metric] = curve
    return [LoggedRun(place=(*_place(path), run), curves=own) for run, own in curves.items()]
