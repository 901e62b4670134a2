"""A sweep's report: one HTML file that works offline."""

from dataclasses import dataclass
from itertools import islice

from orchestrator.analysis.metrics import final_value
from orchestrator.records.views import CellView, SweepView
from orchestrator.report import selection
from orchestrator.report.answers.sweeps import sweep_answer
from orchestrator.report.escaping import log_lines
from orchestrator.report.pages import figures
from orchestrator.report.pages.charts import unit_of, with_unit
from orchestrator.report.pages.rendering import render_page
from orchestrator.report.text import formatting, recordings

_MOST_CELLS = 2000
_MOST_ENVIRONMENTS = 64
_UNFOLDED_ROWS = 6
_LOG_LINES = 40
_LOG_CHARACTERS_IN_ALL = 1_000_000


@dataclass(frozen=True)
class _Row:
    cell: CellView
    value: str
    log: str
    link: str | None


def render_html(view: SweepView) -> str:
    findings = view.findings
    comparison = selection.comparison_of(findings)
    recorded = figures.recorded_metrics(view)
    metrics = list(recorded)
    differences, folded = _environment_rows(view)
    return render_page(
        "report.html",
        view=view,
        findings=findings,
        selection=selection,
        describe=recordings.describe,
        tabs=figures.curve_tabs(view),
        metrics=dict(islice(recorded.items(), figures.MOST_METRICS)),
        answer=sweep_answer(view),
        mlflow=_link(view.mlflow_url),
        short_names=formatting.told_apart(list(view.environments)),
        metrics_left_out=metrics[figures.MOST_METRICS :],
        pair=comparison,
        heat_maps=figures.heat_maps(comparison, view.cells),
        gap=figures.gap_chart(findings),
        environments=list(view.environments)[:_MOST_ENVIRONMENTS],
        differences=differences,
        folded=folded,
        metric=with_unit(metrics[0]) if metrics else "",
        rows=_rows(view, metrics[0] if metrics else ""),
    )


def _environment_rows(view: SweepView) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The rows on show, and the tail of a long table that is folded away."""
    shown, folded = {}, {}
    for place, (name, values) in enumerate(selection.environment_differences(view).items()):
        if place >= _UNFOLDED_ROWS and selection.is_only_absent(values):
            folded[name] = values[:_MOST_ENVIRONMENTS]
        else:
            shown[name] = values[:_MOST_ENVIRONMENTS]
    return shown, folded


def _rows(view: SweepView, metric: str) -> list[_Row]:
    listed = sorted(view.cells, key=lambda cell: (cell.status != "failed", cell.status == "skipped"))[:_MOST_CELLS]
    factor = unit_of(metric)[1]
    finals = {run.id: final_value(run.curves[metric]) * factor for run in view.table.runs if metric in run.curves}
    room = _LOG_CHARACTERS_IN_ALL // max(1, sum(bool(cell.log_tail) for cell in listed))
    return [
        _Row(
            cell=cell,
            value=formatting.number(finals.get(cell.id), 4),
            log="\n".join(log_lines(cell.log_tail, _LOG_LINES))[-room:],
            link=_link(cell.mlflow_url),
        )
        for cell in listed
    ]


def _link(address: str | None) -> str | None:
    return address if (address or "").startswith(("http://", "https://", "/#/")) else None
