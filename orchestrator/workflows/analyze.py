"""`orch analyze` and `orchestrator.analyze`: the verdict on runs that already exist."""

import math
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from orchestrator.analysis.metrics import MetricRules
from orchestrator.analysis.verdict.imported.doubts import judge_with_doubts, keeping
from orchestrator.errors import InputError, suggestion
from orchestrator.files import digest, home_folder, write_atomically
from orchestrator.matrix.axes import PLACEHOLDER, kind_of
from orchestrator.readers.mlflow_experiments import read_experiment
from orchestrator.readers.table_files import read_sheet, sheet_of
from orchestrator.readers.table_runs import AUTO, SEED_NAMES, STEP_NAMES
from orchestrator.readers.tables import ReadRuns, read_table
from orchestrator.records.findings import Findings, NextStep
from orchestrator.records.runs import Table
from orchestrator.records.views import SweepView
from orchestrator.redaction import redact
from orchestrator.report.pages.notebook import shown
from orchestrator.report.text.notes import worded
from orchestrator.store.mlflow.client import tracking_uri
from orchestrator.store.sweeps import Store
from orchestrator.workflows.sweep.next_commands import run_command

MOST_AXES = 64
MOST_LEVELS = 1000  # of all axes together
MOST_CONFIGURATIONS = 20_000


def analyze(
    frame: pd.DataFrame | str | os.PathLike[str],
    axes: Sequence[str] | str = (),
    metric: str | None = None,
    seed: str | None = AUTO,
    *,
    step: str | None = AUTO,
    tolerance: Mapping[str, float] | float | None = None,
) -> Findings:
    """The verdict on a table of runs: a data frame or a file, with a row for each run or for each step.

    `axes`, `metric`, `seed` and `step` name columns. With no `metric`, every outcome is judged. Seed and step
    columns are used where present; with `seed=None`, runs are independent replicates. `tolerance` is the gap that
    doesn't matter, for all metrics or by name. Nothing is written. Raises `InputError` for a table that can't be read.
    """
    names = [name.strip() for name in axes.split(",")] if isinstance(axes, str) else [str(axis) for axis in axes]
    gaps = tolerance if isinstance(tolerance, Mapping) else {} if tolerance is None else {"*": tolerance}
    return shown(view_table(frame, names, metric=metric, seed=seed, step=step, tolerance=gaps))


def view_table(
    given: pd.DataFrame | str | os.PathLike[str],
    axes: Sequence[str],
    *,
    metric: str | None,
    seed: str | None,
    step: str | None,
    tolerance: Mapping[str, float],
) -> SweepView:
    if isinstance(given, str | os.PathLike):
        expected = [*axes, *filter(None, (metric, seed, step)), *SEED_NAMES, *STEP_NAMES]
        name, sheet = Path(given).stem, read_sheet(Path(given), expected)
    elif isinstance(given, pd.DataFrame):
        name, sheet = "frame", sheet_of(given, "The frame")
    else:
        raise InputError(f"Give a pandas DataFrame or a file's path, not a {type(given).__name__}.")
    return _judged(name, sheet.source, read_table(sheet, axes, metric=metric, seed=seed, step=step), metric, tolerance)


def view_experiment(
    name: str,
    chosen_uri: str | None,
    axes: Sequence[str],
    *,
    metric: str | None,
    seed: str | None,
    tolerance: Mapping[str, float],
) -> SweepView:
    uri = tracking_uri(chosen_uri, home_folder())
    table, warnings = read_experiment(uri, name, axes=list(dict.fromkeys(axes)), metric=metric, seed=seed)
    view = _judged(name, f"Experiment '{name}'", ReadRuns(table, warnings), metric, tolerance)
    return replace(view, findings=replace(view.findings, tracking_uri=redact(uri), experiment=name))


def view_sweep(text: str | None, *, metric: str | None, tolerance: Mapping[str, float]) -> SweepView:
    from orchestrator.workflows.sweep.run import reanalyze
    from orchestrator.workflows.sweep.session import Session

    sweep = Store().find(text)
    if tolerance:
        keys = [f"tolerance{'' if name == '*' else f'.{name}'}={gap}" for name, gap in tolerance.items()]
        command = run_command(sweep.matrix, [word for key in keys for word in ("--set", key)])
        raise InputError(f"A sweep's tolerance is part of its matrix. This judges the stored cells by it: {command}")
    with Session() as session:
        return reanalyze(session, sweep, metric=metric)


def with_report(view: SweepView, path: Path | None) -> SweepView:
    """Writes the page, by default into the store, under a name that the same runs and verdict always get."""
    from orchestrator.report.pages.sweep import render_html

    if path is None:
        store = Store()
        store.create()
        stem = re.sub(r"[^\w.-]+", "-", view.name).strip(".-")[:40] or "runs"
        path = store.folder / "analyses" / f"{stem}-{digest(view.findings.to_dict(), 8)}.html"
    view = replace(view, findings=replace(view.findings, report=str(path.absolute())))
    write_atomically(path, render_html(view))
    return view


def _judged(name: str, source: str, read: ReadRuns, metric: str | None, tolerance: Mapping[str, float]) -> SweepView:
    table = keeping(read.table, read.doubtful, False)
    _check_design(table, source)
    _check_tolerance(tolerance, read.table)
    findings = judge_with_doubts(read.table, read.doubtful, metric, MetricRules(tolerance=tolerance))
    findings = replace(
        findings,
        next_steps=tuple(_with_command(step, table) for step in findings.next_steps),
        warnings=(*read.warnings, *findings.warnings),
        reproducible=findings.reproducible if read.has_repeats else None,
    )
    return SweepView(name=name, findings=worded(findings), table=table)


def _check_design(table: Table, source: str) -> None:
    levels = {axis: len({run.axes.get(axis) for run in table.runs}) for axis in table.axes}
    sizes = {
        "axes": (len(levels), MOST_AXES),
        "axis values": (sum(levels.values()), MOST_LEVELS),
        "configurations": (len({tuple(run.axes.items()) for run in table.runs}), MOST_CONFIGURATIONS),
    }
    for what, (size, limit) in sizes.items():
        if size > limit:
            widest = max(levels, key=levels.__getitem__)
            raise InputError(
                f"{source} has {size:,} {what}, over the limit of {limit:,}. "
                f"Name fewer axes with --axes: '{widest}' alone has {levels[widest]:,} values."
            )


def _check_tolerance(tolerance: Mapping[str, float], table: Table) -> None:
    known = {name for run in table.runs for name in run.curves}
    for metric, gap in tolerance.items():
        if metric != "*" and metric not in known:
            raise InputError(f"The tolerance names '{metric}', which isn't a metric here.{suggestion(metric, known)}")
        if not isinstance(gap, int | float) or not 0 <= gap < math.inf:
            raise InputError(f"The tolerance is {gap!r}. Give a number of 0 or more, in the metric's unit.")


def _with_command(step: NextStep, table: Table) -> NextStep:
    """The full grid over the same values. orch never saw the command behind these runs, so that part is a blank."""
    if not (step.seeds or step.cells):
        return step
    words, script = ["orch", "run"], ["python", "YOUR_SCRIPT.py", "--seed", "{seed}"]
    for axis in table.axes:
        values = dict.fromkeys(run.axes[axis] for run in table.runs if axis in run.axes)
        if len(values) > 1:
            words += ["--axis", f"{axis}={','.join(values)}"]
            script += [f"--{axis}", f"{{{axis}}}"] if kind_of(axis) is PLACEHOLDER else []
    seeds = ["--seeds", str(step.seeds)] if step.seeds else []
    return replace(step, command=shlex.join([*words, *seeds, "--", *script]))
