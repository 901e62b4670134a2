"""Turns a table's rows into runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from orchestrator.analysis.metrics import direction, is_cost, name_words
from orchestrator.errors import InputError
from orchestrator.readers.duplicates import without_duplicates
from orchestrator.readers.parameters import is_bookkeeping, is_seed, likeliest_seed
from orchestrator.readers.table_columns import Sheet
from orchestrator.readers.table_status import UNSETTLED, failure_of, is_blank, status_column
from orchestrator.records.notes import Note
from orchestrator.records.runs import Curve, Run, Table

AUTO = "auto"  # for `seed` and `step`: use the usual column if there is one
MOST_RUNS = 100_000
SEED_NAMES = ("seed", "random_seed", "manual_seed")
STEP_NAMES = (
    *("step", "global_step", "_step", "trainer/global_step", "train/global_step"),
    *("iteration", "iter", "training_iteration", "epoch", "train/epoch", "metrics.epoch"),
)

_RUN_NAMES = {
    "run": ("run", "run_id", "run_uuid", "trial_id"),
    "repeat": ("repeat",),
    "failure": ("failure",),
    "bits": ("bits",),
}
_LABELS = ("run_name", "tags.mlflow.runName", "trial_name", "name")  # which, unlike an id, several runs may share

Array = NDArray[Any]


@dataclass(frozen=True)
class Columns:
    """What each column is for."""

    axes: dict[str, str]  # the axis, as the user wrote it -> its column
    facts: dict[str, str]  # seed, run, name, repeat, failure, status or bits -> its column
    step: str | None
    rest: list[str]
    rows_are_runs: bool = False  # `step` only says how far each run got


def assign_columns(sheet: Sheet, axes: Sequence[str] | None, *, seed: str | None, step: str | None) -> Columns:
    """With `seed=None`, a seed column only tells runs apart. With `axes=None`, none are looked for."""
    chosen = {axis: sheet.require(axis) for axis in axes or ()}
    free = [name for name in sheet.names if name not in chosen.values()]
    usual_seed = likeliest_seed(free, lambda name: len(sheet.labels(name)[1])) or sheet.find(*SEED_NAMES)
    seed_column = usual_seed if seed == AUTO else seed and sheet.require(seed)
    step_column = sheet.find(*STEP_NAMES) if step == AUTO else step and sheet.require(step)
    if seed_column in chosen.values():
        raise InputError(
            f"{sheet.source}: '{seed_column}' is what the axes are measured against. Take it off the axes."
        )
    found = {fact: sheet.find(*names) for fact, names in _RUN_NAMES.items()} | {"seed": seed_column}
    found |= {"name": sheet.find(*_LABELS), "status": None if found["failure"] else status_column(sheet, free)}
    if not seed_column:
        found["replicate"] = usual_seed
    if not sheet.find("failure"):
        del found["bits"]  # on its own, that is a quantized model's setting
    facts = {fact: column for fact, column in found.items() if column and column not in chosen.values()}
    step_column = None if step_column in chosen.values() else step_column or None
    rest = [name for name in sheet.names if name not in (*chosen.values(), *facts.values(), step_column)]
    if axes is not None and not chosen:
        chosen = _exported_axes(sheet, rest, is_tracked="status" in facts)
    return Columns(chosen, facts, step_column, [name for name in rest if name not in chosen.values()])


def _exported_axes(sheet: Sheet, rest: list[str], *, is_tracked: bool) -> dict[str, str]:
    """`orch report --format csv` puts the axes between `run` and `seed`, and a tracker lists hyperparameters."""
    names = sheet.names
    if names[:1] != ["run"] or not {"seed", "repeat", "failure", "bits"} <= set(names):
        settings = [name for name in rest[:500] if not is_cost(name)]
        likely = [
            name
            for name in settings
            if not (is_bookkeeping(name) or is_seed(name) or (direction(name) and "precision" not in name.lower()))
            and 1 < len(sheet.labels(name)[1]) <= min(8, max(2, len(sheet) // 2))
            and not _marks_failures(sheet, name)
        ]
        if likely and is_tracked:
            return {name: name for name in likely}
        example = f"--axes {','.join(likely[:8])}" if likely else "--axes torch,backend"
        raise InputError(
            f"{sheet.source}: say which columns are the axes, as in {example}. "
            "If it is one run's log, give the other runs' too, or --good PATH --bad PATH."
        )
    axes = names[1 : names.index("seed")]
    return {name.removeprefix("axis."): name for name in axes}


def _marks_failures(sheet: Sheet, name: str) -> bool:
    """A result that is the same wherever it isn't missing is no axis."""
    return len([text for text in sheet.labels(name)[1] if text]) < 2


def read_runs(
    sheet: Sheet, columns: Columns, metrics: dict[str, str], doubtful: Sequence[str] = ()
) -> tuple[Table, list[Note]]:
    """The runs, with `metrics` (name -> column) and the `doubtful` columns as their curves, and warnings."""
    labels = {name: _compact(*sheet.labels(name)) for name in (*columns.axes.values(), *columns.facts.values())}
    numbers = {metric: sheet.numbers(column) for metric, column in metrics.items()}
    steps = step_numbers(sheet, columns.step) if columns.step else np.zeros(len(sheet), dtype=np.int64)
    if columns.step and not columns.rows_are_runs:
        endings = (columns.facts.get("failure"), columns.facts.get("status"))
        keys = [np.zeros(len(sheet), int), *(codes for name, (codes, _) in labels.items() if name not in endings)]
        unnamed = [name for name in columns.rest if name not in metrics.values()]
        owner, warnings = _owners(sheet, combined(keys), steps, numbers, unnamed, "seed" in columns.facts)
    else:
        owner, warnings = np.arange(len(sheet)), []
    metrics = metrics | {name: name for name in doubtful}
    numbers |= {name: sheet.numbers(name) for name in doubtful}
    if owner.max() >= MOST_RUNS:
        raise InputError(f"{sheet.source} is over the limit of {MOST_RUNS:,} runs. If rows are steps, name --step.")
    order, epochs = np.lexsort((steps, owner)), epochs_of(sheet, columns.step, steps)
    runs: list[Run] = []
    run_names: list[str] = []
    unsettled: Counter[str] = Counter()
    repeats: Counter[tuple[Any, ...]] = Counter()
    for rows in np.split(order, np.flatnonzero(np.diff(owner[order])) + 1):
        texts = {name: names[codes[rows[-1]]] for name, (codes, names) in labels.items()}
        axes = {axis: texts[column] for axis, column in columns.axes.items() if texts[column]}
        facts = {fact: texts[column] for fact, column in columns.facts.items()}
        curves = {
            metric: replace(curve, epochs=epochs)
            for metric, (values, present) in numbers.items()
            if (curve := _curve(steps, values, rows[present[rows]], sheet.nan_may_be_missing(metrics[metric])))
        }
        failure = None if is_blank(facts.get("failure", "")) else facts["failure"]
        if "status" in facts and (failure := failure_of(columns.facts["status"], facts["status"])) == UNSETTLED:
            # It stays, with no outcome, so that a level of which no run is over can't be `within-noise`.
            curves, failure = {}, None
            unsettled[facts["status"]] += 1
        # A row with neither a value nor a full set of labels is a note below the table.
        if curves or failure or (len(axes) == len(columns.axes) and facts.get("seed", "none")):
            seed = facts.get("seed") or None
            key = (*axes.items(), seed)
            repeat, bits = repeats[key] if seed else 0, facts.get("bits") or None
            runs.append(
                Run(id=str(len(runs)), axes=axes, seed=seed, repeat=repeat, curves=curves, failure=failure, bits=bits)
            )
            repeats[key] += 1
            run_names.append(facts.get("run") or facts.get("name", ""))
    warnings += [Note("runs-not-over", count=unsettled.total(), states=list(unsettled))] * bool(unsettled)
    runs, doubled = without_duplicates(runs, run_names)
    return Table(tuple(runs), tuple(columns.axes)), warnings + doubled + _blank_axes(runs, columns)


def _compact(codes: Array, names: list[str]) -> tuple[Array, list[str]]:
    """One byte a row for most columns, which matters at ten million rows."""
    return codes.astype(np.min_scalar_type(-len(names) - 1)), names


def _blank_axes(runs: Sequence[Run], columns: Columns) -> list[Note]:
    blank = {axis: sum(axis not in run.axes for run in runs) for axis in columns.axes}
    return [Note("axis-empty-in-runs", axis=axis, count=n, runs=len(runs)) for axis, n in blank.items() if n]


def step_numbers(sheet: Sheet, name: str) -> Array:
    """Fractions, such as a trainer's epochs, become their ranks. A row with no step comes after the last."""
    values, present = sheet.counts(name)
    known = present & np.isfinite(values)
    if (values[known] % 1).any() or (np.abs(values[known]) > 2**53).any():
        values = np.searchsorted(np.unique(values[known]), values)
    return np.where(known, values, values[known].max(initial=-1) + 1).astype(np.int64)


def epochs_of(sheet: Sheet, name: str | None, steps: Array) -> Curve | None:
    """If the column that gave `steps` counts epochs, the epoch for each of them."""
    if name is None or not {"epoch", "epochs"} & set(name_words(name)[-1:]):
        return None
    values, present = sheet.counts(name)
    known = present & np.isfinite(values)
    distinct, rows = np.unique(steps[known], return_index=True)
    return Curve(distinct, values[known][rows].astype(float))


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
