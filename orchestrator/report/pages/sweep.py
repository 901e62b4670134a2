"""A sweep's report: one HTML file that works offline."""

from dataclasses import dataclass

from orchestrator.analysis.metrics import final_value
from orchestrator.records.views import CellView, SweepView
from orchestrator.report import curves, selection
from orchestrator.report.escaping import log_lines
from orchestrator.report.pages import figures
from orchestrator.report.pages.rendering import render_page
from orchestrator.report.text import formatting

_MOST_CELLS = 2000
_MOST_ENVIRONMENTS = 64
_UNFOLDED_ROWS = 6
_LOG_LINES = 40
_LOG_CHARACTERS = 4000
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
    metrics = curves.plotted_metrics(view)
    ran = [cell for cell in view.cells if cell.status != "skipped"]
    differences, folded = _environment_rows(view)
    return render_page(
        "report.html",
        view=view,
        findings=findings,
        selection=selection,
        tabs=figures.curve_tabs(view),
        metrics_left_out=metrics[figures.MOST_METRICS :],
        pair=comparison,
        heat_maps=figures.heat_maps(comparison),
        gap=figures.gap_chart(findings),
        environments=list(view.environments)[:_MOST_ENVIRONMENTS],
        differences=differences,
        folded=folded,
        metric=metrics[0] if metrics else "",
        rows=_rows(view, ran, metrics[0] if metrics else ""),
        ran=len(ran),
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


def _rows(view: SweepView, ran: list[CellView], metric: str) -> list[_Row]:
    listed = sorted(ran, key=lambda cell: cell.status != "failed")[:_MOST_CELLS]
    curves_by_id = {run.id: run.curves[metric] for run in view.table.runs if metric in run.curves}
    room = min(_LOG_CHARACTERS, _LOG_CHARACTERS_IN_ALL // max(1, len(listed)))
    return [
        _Row(
            cell=cell,
            value=formatting.number(final_value(curves_by_id[cell.id]), 4) if cell.id in curves_by_id else "",
            log="\n".join(log_lines(cell.log_tail, _LOG_LINES))[-room:],
            link=cell.mlflow_url if (cell.mlflow_url or "").startswith(("http://", "https://")) else None,
        )
        for cell in listed
    ]
