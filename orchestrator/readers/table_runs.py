"""Turns a table's rows into runs."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from orchestrator.errors import InputError
from orchestrator.readers.table_columns import Sheet
from orchestrator.records.notes import Note
from orchestrator.records.runs import Curve, Run, Table

AUTO = "auto"  # for `seed` and `step`: use the usual column if there is one
MOST_RUNS = 100_000
SEED_NAMES = ("seed", "random_seed", "manual_seed")
STEP_NAMES = ("step", "global_step", "_step", "iteration", "iter", "epoch")

_RUN_NAMES = {"run": ("run", "run_id"), "repeat": ("repeat",), "failure": ("failure",), "bits": ("bits",)}
_NO_FAILURE = ("", "0", "false", "no", "none", "nan", "null")

Array = NDArray[Any]


@dataclass(frozen=True)
class Columns:
    """What each column is for."""

    axes: dict[str, str]  # the axis, as the user wrote it -> its column
    facts: dict[str, str]  # seed, run, repeat, failure or bits -> its column
    step: str | None
    rest: list[str]


def assign_columns(sheet: Sheet, axes: Sequence[str], *, seed: str | None, step: str | None) -> Columns:
    """With `seed=None`, a seed column only tells runs apart."""
    chosen = {axis: sheet.require(axis) for axis in axes}
    seed_column, step_column = (
        sheet.find(*usual) if asked == AUTO else asked and sheet.require(asked)
        for asked, usual in ((seed, SEED_NAMES), (step, STEP_NAMES))
    )
    if seed_column in chosen.values():
        raise InputError(
            f"{sheet.source}: '{seed_column}' is what the axes are measured against. Take it off the axes."
        )
    found = {fact: sheet.find(*names) for fact, names in _RUN_NAMES.items()} | {"seed": seed_column}
    if not seed_column:
        found["replicate"] = sheet.find(*SEED_NAMES)
    if not sheet.find("failure"):
        del found["bits"]  # on its own, that is a quantized model's setting
    facts = {fact: column for fact, column in found.items() if column and column not in chosen.values()}
    step_column = None if step_column in chosen.values() else step_column or None
    rest = [name for name in sheet.names if name not in (*chosen.values(), *facts.values(), step_column)]
    return Columns(chosen or _exported_axes(sheet, rest), facts, step_column, rest)


def _exported_axes(sheet: Sheet, rest: list[str]) -> dict[str, str]:
    """`orch report --format csv` puts the axes between `run` and `seed`. Any other table must name them."""
    names = sheet.names
    if names[:1] != ["run"] or not {"seed", "repeat", "failure", "bits"} <= set(names):
        likely = [name for name in rest[:50] if 1 < len(sheet.labels(name)[1]) <= min(8, max(2, len(sheet) // 2))]
        example = f"--axes {','.join(likely)}" if likely else "--axes torch,backend"
        raise InputError(f"{sheet.source}: say which columns are the axes, as in {example}.")
    axes = names[1 : names.index("seed")]
    rest[:] = [name for name in rest if name not in axes]
    return {name.removeprefix("axis."): name for name in axes}


def read_runs(sheet: Sheet, columns: Columns, metrics: dict[str, str]) -> tuple[Table, list[Note]]:
    """The runs, with `metrics` (name -> column) as their curves, and warnings."""
    labels = {name: _compact(*sheet.labels(name)) for name in (*columns.axes.values(), *columns.facts.values())}
    if "seed" in columns.facts:
        labels[columns.facts["seed"]] = _whole_seeds(*labels[columns.facts["seed"]])
    numbers = {metric: sheet.numbers(column) for metric, column in metrics.items()}
    if columns.step:
        steps = _steps(sheet, columns.step)
        keys = [codes for name, (codes, _) in labels.items() if name != columns.facts.get("failure")]
        unnamed = [name for name in columns.rest if name not in metrics.values()]
        owner, warnings = _owners(sheet, combined(keys), steps, numbers, unnamed, "seed" in columns.facts)
    else:
        steps, owner, warnings = np.zeros(len(sheet), dtype=np.int64), np.arange(len(sheet)), []
    if owner.max() >= MOST_RUNS:
        raise InputError(f"{sheet.source} is over the limit of {MOST_RUNS:,} runs. If rows are steps, name --step.")
    order = np.lexsort((steps, owner))
    runs: list[Run] = []
    repeats: Counter[tuple[Any, ...]] = Counter()
    for rows in np.split(order, np.flatnonzero(np.diff(owner[order])) + 1):
        texts = {name: names[codes[rows[-1]]] for name, (codes, names) in labels.items()}
        axes = {axis: texts[column] for axis, column in columns.axes.items() if texts[column]}
        facts = {fact: texts[column] for fact, column in columns.facts.items()}
        curves = {
            metric: curve
            for metric, (values, present) in numbers.items()
            if (curve := _curve(steps, values, rows[present[rows]], sheet.nan_may_be_missing(metrics[metric])))
        }
        failure = None if facts.get("failure", "").lower() in _NO_FAILURE else facts["failure"]
        # A row with neither a value nor a full set of labels is a note below the table.
        if curves or failure or (len(axes) == len(columns.axes) and facts.get("seed", "none")):
            seed = facts.get("seed") or None
            key = (*axes.items(), seed)
            repeat, bits = repeats[key] if seed else 0, facts.get("bits") or None
            runs.append(
                Run(id=str(len(runs)), axes=axes, seed=seed, repeat=repeat, curves=curves, failure=failure, bits=bits)
            )
            repeats[key] += 1
    return Table(tuple(runs), tuple(columns.axes)), warnings + _blank_axes(runs, columns)


def _compact(codes: Array, names: list[str]) -> tuple[Array, list[str]]:
    """One byte a row for most columns, which matters at ten million rows."""
    return codes.astype(np.min_scalar_type(-len(names) - 1)), names


def _whole_seeds(codes: Array, names: list[str]) -> tuple[Array, list[str]]:
    """Seeds 1 and 1.0 are one."""
    merged, distinct = pd.factorize(pd.Series([re.sub(r"^(\d+)[.,]0+$", r"\1", name) for name in names]))
    return merged.astype(codes.dtype)[codes], list(distinct)


def _blank_axes(runs: Sequence[Run], columns: Columns) -> list[Note]:
    blank = {axis: sum(axis not in run.axes for run in runs) for axis in columns.axes}
    return [Note("axis-empty-in-runs", axis=axis, count=n, runs=len(runs)) for axis, n in blank.items() if n]


def _steps(sheet: Sheet, name: str) -> Array:
    """Fractions, such as a trainer's epochs, become their ranks. A row with no step comes after the last."""
    values, present = sheet.counts(name)
    known = present & np.isfinite(values)
    if (values[known] % 1).any() or (np.abs(values[known]) > 2**53).any():
        values = np.searchsorted(np.unique(values[known]), values)
    return np.where(known, values, values[known].max(initial=-1) + 1).astype(np.int64)


def combined(keys: Sequence[Array]) -> Array:
    """One code for each combination of the keys' codes."""
    codes = keys[0].astype(np.int64, copy=False)
    for key in keys[1:]:
        codes = pd.factorize(codes * (int(key.max()) + 1) + key)[0]
    return codes


def _owners(
    sheet: Sheet, owner: Array, steps: Array, numbers: dict[str, tuple[Array, Array]], unnamed: list[str], seeded: bool
) -> tuple[Array, list[Note]]:
    """Each row's run. Rows that give one step two values belong to different runs, or are an error."""
    step_codes = pd.factorize(steps)[0]
    doubled = _doubled(combined([owner, step_codes]), numbers)
    telling = []
    for name in unnamed[:100] if doubled.any() else ():
        finer = combined([owner, sheet.labels(name)[0]])
        # A setting is the same for a run's many steps. A time stamp tells any two rows apart.
        if 2 * (finer.max() + 1) <= len(owner) or step_codes.max() == 0:
            remaining = _doubled(combined([finer, step_codes]), numbers)
            if remaining.sum() < doubled.sum():
                owner, doubled = finer, remaining
                telling.append(name)
    clashing = _doubled(combined([owner, step_codes]), numbers, differently=True) if doubled.any() else doubled
    if clashing.any() and seeded:
        raise InputError(
            f"{sheet.where(int(np.argmax(clashing)))}: a second value for step {steps[np.argmax(clashing)]} of one "
            "run. Add a `run` column that tells the runs apart, remove one row, or name another --step."
        )
    if clashing.any():
        slots = pd.Series(combined([owner, step_codes]))
        owner = combined([owner, slots.groupby(slots).cumcount().to_numpy()])
    return owner, [Note("column-counts-as-noise", column=name) for name in telling]


def _doubled(slots: Array, numbers: dict[str, tuple[Array, Array]], *, differently: bool = False) -> Array:
    """The rows that give a metric a value where an earlier row of the same slot did."""
    doubled = np.zeros(len(slots), dtype=bool)
    if slots.max() + 1 < len(slots):
        for values, present in numbers.values():
            rows = np.flatnonzero(present & ~np.isnan(values))
            given = pd.DataFrame({"slot": slots[rows], "value": values[rows]})
            doubled[rows] |= (given.duplicated("slot") & ~(given.duplicated() & differently)).to_numpy()
    return doubled


def _curve(steps: Array, values: Array, rows: Array, nan_may_be_missing: bool) -> Curve | None:
    if nan_may_be_missing:
        rows = _without_gaps(rows, values)
    rows = rows[np.append(np.diff(steps[rows]) > 0, True)] if len(rows) else rows
    return Curve(steps[rows], values[rows]) if len(rows) else None


def _without_gaps(rows: Array, values: Array) -> Array:
    """NaN between two values is a step that wasn't logged. At the end it is an outcome, if a value was overdue."""
    logged = np.flatnonzero(~np.isnan(values[rows]))
    if not len(logged):
        return rows
    interval = int(np.diff(logged, prepend=-1).max())
    overdue = np.arange(logged[-1] + interval, len(rows), interval)
    return rows[np.concatenate([logged, overdue])]
