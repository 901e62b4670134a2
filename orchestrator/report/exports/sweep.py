"""A sweep for other programs: its runs as CSV, and its verdict and cells as JUnit XML."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from orchestrator.records.runs import Run, Table
from orchestrator.records.views import SweepView
from orchestrator.redaction import secret_values
from orchestrator.report.escaping import log_lines, spreadsheet_text
from orchestrator.report.exports.junit import Case, Result, result_of, write_junit
from orchestrator.report.exports.markdown import render_markdown

_RUN_COLUMNS = ("seed", "repeat", "failure", "bits")
_LOG_LINES = 40
_CELL_RESULTS: dict[str, Result] = {"failed": "failure", "skipped": "skipped"}


def csv_pieces(table: Table) -> Iterator[str]:
    """A header, then one piece a run, with a row for each step. Numbers read back exactly."""
    secrets = secret_values()
    metrics = list(dict.fromkeys(name for run in table.runs for name in run.curves))
    taken = {"run", *_RUN_COLUMNS, "step"}
    axes = [_unused(axis, "axis", taken) for axis in table.axes]
    header = ["run", *axes, *_RUN_COLUMNS, "step", *(_unused(name, "metric", taken) for name in metrics)]
    yield _lines([[spreadsheet_text(name, secrets) for name in header]])
    for run in table.runs:
        facts = [run.id, *(run.axes.get(axis) for axis in table.axes), run.seed, str(run.repeat), run.failure, run.bits]
        opening = [spreadsheet_text(fact or "", secrets) for fact in facts]
        yield _lines([*opening, *row] for row in _step_rows(run, metrics))


def _unused(name: str, prefix: str, taken: set[str]) -> str:
    """An axis `lr` and the metric `lr` need a column each."""
    while name.casefold() in taken:
        name = f"{prefix}.{name}"
    taken.add(name.casefold())
    return name


def _step_rows(run: Run, metrics: Sequence[str]) -> list[list[str]]:
    """A run that recorded nothing still gets a row: its failure is an outcome."""
    rows: dict[int, list[str]] = {}
    for column, name in enumerate(metrics, start=1):
        if curve := run.curves.get(name):
            for step, value in zip(curve.steps.tolist(), curve.values.tolist(), strict=True):
                if step not in rows:
                    rows[step] = [str(step), *[""] * len(metrics)]
                # A spreadsheet would take "-inf" for a formula, and any reader takes this for minus infinity.
                rows[step][column] = repr(value).replace("-inf", "-1e999")
    return [rows[step] for step in sorted(rows)] or [[""] * (len(metrics) + 1)]


def _lines(rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def render_junit(view: SweepView) -> str:
    """The verdict is one test, and so is each cell."""
    findings = view.findings
    verdict = Case(
        name="verdict",
        result=result_of(findings.verdict),
        message=f"{findings.verdict}: {findings.summary}",
        details=render_markdown(view),
    )
    cells = [
        Case(
            name=cell.label,
            result=_CELL_RESULTS.get(cell.status, "passed"),
            message=cell.reason or "",
            details="\n".join(log_lines(cell.log_tail, _LOG_LINES)) if cell.status == "failed" else "",
            seconds=cell.seconds,
        )
        for cell in view.cells
    ]
    return write_junit({view.name: [verdict, *cells]})
