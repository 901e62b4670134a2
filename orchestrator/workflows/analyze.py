"""`orch analyze` and `orchestrator.analyze`: the verdict on runs that already exist."""

import glob
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd

from orchestrator.analysis.metrics import MetricRules
from orchestrator.analysis.verdict.imported.doubts import judge_with_doubts, keeping
from orchestrator.analysis.verdict.imported.single_runs import CurveSeparation, separation_of
from orchestrator.errors import InputError, suggestion
from orchestrator.files import digest, home_folder, write_atomically
from orchestrator.owned_folders import OwnedFolder
from orchestrator.readers.logs.finding import Wanted, kind_of_file, refuse_unusable
from orchestrator.readers.logs.gathering import read_logs, read_sides
from orchestrator.readers.logs.sheets import is_chart
from orchestrator.readers.mlflow_experiments import read_experiment
from orchestrator.readers.table_files import read_sheet, sheet_of
from orchestrator.readers.table_runs import AUTO
from orchestrator.readers.tables import ReadRuns, read_table
from orchestrator.records.findings import Findings
from orchestrator.records.matrix import Folders
from orchestrator.records.notes import Note
from orchestrator.records.runs import Table
from orchestrator.records.views import SweepView
from orchestrator.redaction import redact
from orchestrator.report.pages.notebook import shown
from orchestrator.report.text.notes import worded
from orchestrator.store.mlflow.client import tracking_uri
from orchestrator.store.sweeps import Store
from orchestrator.workflows.recordings.gathering import recordings_among
from orchestrator.workflows.sweep.imported_runs import steps_after_logs
from orchestrator.workflows.sweep.next_commands import run_command

MOST_AXES = 64
MOST_LEVELS = 1000  # of all axes together
MOST_CONFIGURATIONS = 20_000

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def analyze(
    frame: pd.DataFrame | Paths = (),
    axes: Sequence[str] | str = (),
    metric: str | None = None,
    seed: str | None = AUTO,
    *,
    step: str | None = AUTO,
    tolerance: Mapping[str, float] | float | None = None,
    good: Paths = (),
    bad: Paths = (),
) -> Findings:
    """The verdict on runs: a data frame with a row for each run or step, or the paths of tables, logs or recordings.

    `good` and `bad` take the place of `frame` where there are just two sides.
    `axes`, `metric`, `seed` and `step` name columns. With no `metric`, every outcome is judged. Seed and step
    columns are used where present; with `seed=None`, runs are independent replicates. `tolerance` is the gap that
    doesn't matter, for all metrics or by name. Nothing is written. Raises `InputError` for a table that can't be read.
    """
    names = [name.strip() for name in axes.split(",")] if isinstance(axes, str) else [str(axis) for axis in axes]
    gaps = tolerance if isinstance(tolerance, Mapping) else {} if tolerance is None else {"*": tolerance}
    if isinstance(frame, pd.DataFrame) and not (good or bad):
        return shown(view_table(frame, names, metric=metric, seed=seed, step=step, tolerance=gaps))
    wanted = Wanted(axes=names, metric=metric, seed=seed, step=step)
    return shown(view_files(_paths(frame), _paths(good), _paths(bad), wanted, gaps))


def _paths(given: object) -> list[str]:
    paths = list(given) if isinstance(given, list | tuple) else [given]
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"Give a pandas DataFrame or a file's path, not a {type(path).__name__}.")
    return list(map(str, paths))


def view_files(
    paths: Sequence[str], good: Sequence[str], bad: Sequence[str], wanted: Wanted, tolerance: Mapping[str, float]
) -> SweepView:
    if (good or bad or not paths) and (paths or not (good and bad)):
        raise InputError(
            "Give the runs' paths, or both --good PATH and --bad PATH. Each flag takes one path: "
            "repeat it, or put quotes round a glob."
        )
    if recordings := recordings_among([*paths, *good, *bad]):
        with OwnedFolder() as folder:  # this function leaves nothing behind
            view = view_of_recordings(recordings, wanted, tolerance, store=Store(folder))
        return replace(view, findings=replace(view.findings, sweep=None, report=None))
    if good:
        return _judged("good-and-bad", "The runs", read_sides(good, bad, wanted), wanted.metric, tolerance)
    path = Path(paths[0])
    if len(paths) == 1 and _is_one_table(path):
        refuse_unusable(path)
        if not is_chart(sheet := read_sheet(path, wanted.columns)):
            read = read_table(sheet, wanted.axes, metric=wanted.metric, seed=wanted.seed, step=wanted.step)
            return _judged(path.stem, sheet.source, read, wanted.metric, tolerance)
    name = path.stem if len(paths) == 1 and path.exists() else "logs"
    return _judged(name or "logs", paths[0], read_logs(paths, wanted), wanted.metric, tolerance)


def view_of_recordings(
    names: Sequence[str],
    wanted: Wanted,
    tolerance: Mapping[str, float],
    uri: str | None = None,
    store: Store | None = None,
) -> SweepView:
    """With a `store` other than the usual one, nothing goes to MLflow."""
    from orchestrator.workflows.recordings.verdict import view_recordings

    if set(wanted.axes) - {"recording"} or (wanted.seed, wanted.step) != (AUTO, AUTO):
        raise InputError("--axes, --seed and --step are for tables. A recording knows its own, so leave them out.")
    _check_gaps(tolerance)
    view = view_recordings(
        names, metric=wanted.metric, tolerance=tolerance, tracking_uri=uri, store=store, tracks=not store
    )
    _check_tolerance(tolerance, view.table)
    return view


def _is_one_table(path: Path) -> bool:
    is_log = kind_of_file(path) in ("events", "trainer-state") or path.suffix.lower() in (".log", ".out")
    return not (is_log or path.is_dir() or (not path.exists() and glob.escape(str(path)) != str(path)))


def names_a_sweep(text: str) -> bool:
    """By its id, name, folder or matrix file. What is no path at all can only be meant as one."""
    path = Path(text)
    if path.is_dir():
        try:
            return bool(Store().find(text))
        except InputError:
            return False
    if path.suffix.lower() in (".yaml", ".yml"):
        return path.name not in ("hparams.yaml", "args.yaml")
    return not (path.exists() or kind_of_file(path) or path.suffix == ".json" or re.search(r"[*?/\[]", text))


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
        return view_files([str(given)], (), (), Wanted(axes=axes, metric=metric, seed=seed, step=step), tolerance)
    name, sheet = "frame", sheet_of(given, "The frame")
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
    if sweep.manifest.kind == "recordings" and (metric or tolerance or not sweep.findings()):
        raise InputError(f"{sweep.id} was read from recordings. To judge them anew, name their files.")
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
    rules = MetricRules(tolerance=tolerance)
    separation = separation_of(table, metric, rules)
    rules = replace(rules, own=(separation.metric,)) if separation else rules
    findings = judge_with_doubts(read.table, read.doubtful, metric, rules)
    findings = _with_separation(findings, separation) if separation else findings
    findings = replace(
        findings,
        next_steps=steps_after_logs(findings, table),
        warnings=(*read.warnings, *findings.warnings),
        printed_lines=tuple(read.printed_lines),
        reproducible=findings.reproducible if read.has_repeats else None,
    )
    return SweepView(name=name, findings=worded(findings), table=table, folders=Folders("the folder of your script"))


def _with_separation(findings: Findings, separation: CurveSeparation) -> Findings:
    if findings.verdict != "inconclusive" or findings.aspect != "final":
        return findings
    return replace(
        findings,
        evidence=Note("curves-of-two-runs", before=findings.evidence, **asdict(separation)),
        separation_step=separation.step if findings.metric == separation.metric else None,
    )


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
    for metric in tolerance:
        if metric != "*" and metric not in known:
            raise InputError(f"The tolerance names '{metric}', which isn't a metric here.{suggestion(metric, known)}")
    _check_gaps(tolerance)


def _check_gaps(tolerance: Mapping[str, float]) -> None:
    for gap in tolerance.values():
        if not isinstance(gap, int | float) or not 0 <= gap < math.inf:
            raise InputError(f"The tolerance is {gap!r}. Give a number of 0 or more, in the metric's unit.")
