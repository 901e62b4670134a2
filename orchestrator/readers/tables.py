"""From a table's columns to its runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.errors import InputError
from orchestrator.readers.table_columns import Sheet
from orchestrator.readers.table_metrics import metric_columns
from orchestrator.readers.table_runs import AUTO, assign_columns, read_runs
from orchestrator.readers.table_steps import refuse_unnamed_steps, settle_rows
from orchestrator.records.notes import Note
from orchestrator.records.runs import Table


@dataclass(frozen=True)
class ReadRuns:
    table: Table
    warnings: Sequence[Note] = ()
    doubtful: Sequence[str] = ()  # curves of the runs that may be settings
    printed_lines: Sequence[Note] = ()
    has_repeats: bool = False  # if not, runs of one seed may differ in what the table doesn't say


def read_table(
    sheet: Sheet, axes: Sequence[str] | None, *, metric: str | None, seed: str | None, step: str | None
) -> ReadRuns:
    """With `axes=None` the runs are of one configuration. With no axes, a known export names its own."""
    columns = assign_columns(sheet, axes and list(dict.fromkeys(axes)), seed=seed, step=step)
    metrics = metric_columns(sheet, columns, metric)
    if columns.step:
        columns = settle_rows(sheet, columns, list(metrics.judged.values()))
    elif step == AUTO:
        refuse_unnamed_steps(sheet, columns, list(metrics.judged.values()))
    table, warnings = read_runs(sheet, columns, metrics.judged, metrics.doubtful)
    if not any(run.failure or (metric in run.curves if metric else run.curves) for run in table.runs):
        raise InputError(f"{sheet.source} has no value of {' or '.join(metrics.judged.values()) or 'any metric'}.")
    read = ReadRuns(table, [*warnings, *metrics.warnings], metrics.doubtful)
    return replace(read, has_repeats="repeat" in columns.facts)
