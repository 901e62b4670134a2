"""The charts of a sweep's report, within a size that can be mailed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.records.differences import Comparison, LayerMap
from orchestrator.records.findings import Findings
from orchestrator.records.runs import Run
from orchestrator.records.views import CellView, SweepView
from orchestrator.report import curves, selection
from orchestrator.report.curves import Band, Summary
from orchestrator.report.pages.charts import Chart, HeatMap, Line, Mark, unit_of, with_unit
from orchestrator.report.text import formatting

MOST_METRICS = 48
_OPEN_METRICS = 12
MOST_GROUPINGS = 12
_MOST_LINES = 8
_MOST_DOTS = 50  # for each value of an axis
_MOST_LAYERS = 60
_MOST_LAYER_STEPS = 100
_POINTS_A_LINE = 300
_POINTS_IN_ALL = 70_000  # each takes about 60 bytes


@dataclass(frozen=True)
class Tab:
    """Every metric, with the runs grouped in one way."""

    title: str
    charts: list[Chart]


def recorded_metrics(view: SweepView) -> dict[str, bool]:
    """Every metric, and whether it is on show when the page opens."""
    telling = curves.plotted_metrics(view)
    others = sorted({name for run in view.table.runs for name, curve in run.curves.items() if len(curve.values)})
    return {name: name in telling[:_OPEN_METRICS] for name in [*telling, *others]}


def curve_tabs(view: SweepView) -> list[Tab]:
    runs, metrics = view.table.runs, list(recorded_metrics(view))[:MOST_METRICS]
    if not metrics:
        return []
    groupings = curves.groupings(view)[:MOST_GROUPINGS]
    lines = len(metrics) * sum(min(len(curves.levels(runs, axes)), _MOST_LINES) for axes in groupings)
    tabs = [Tab(" and ".join(axes) or "all runs", []) for axes in groupings]
    for metric in metrics:
        summary = Summary(_in_shown_unit(runs, metric), metric, min(_POINTS_A_LINE, _POINTS_IN_ALL // lines))
        for tab, axes in zip(tabs, groupings, strict=True):
            separation = view.findings.separation_step if tab is tabs[0] and metric == view.findings.metric else None
            tab.charts.append(_chart(metric, summary, summary.bands(axes), separation))
    return tabs


def _in_shown_unit(runs: Sequence[Run], metric: str) -> Sequence[Run]:
    if (factor := unit_of(metric)[1]) == 1:
        return runs
    scaled = {run.id: replace(found, values=found.values * factor) for run in runs if (found := run.curves.get(metric))}
    return [replace(run, curves={metric: scaled[run.id]} if run.id in scaled else {}) for run in runs]


def _chart(metric: str, summary: Summary, every: list[Band], separation: int | None) -> Chart:
    bands = curves.most_apart(every, _MOST_LINES)
    short = formatting.told_apart([band.label for band in bands])
    bands = [replace(band, label=short[band.label]) for band in bands]
    notes = [f"{band.label}: {band.trouble}." for band in bands if band.trouble]
    if len(bands) < len(every):
        notes.append(f"These are the {len(bands)} of {len(every)} that stand out most.")
    log = curves.suits_log(np.concatenate([edge for band in bands for edge in band.extremes]))
    chart = Chart(title=with_unit(metric), lines=(), unit=unit_of(metric)[0], log=log)
    if summary.is_single:
        lines = [_dots(band, style) for style, band in enumerate(bands)]
        return replace(chart, lines=lines, x_title="one mark a run", x_labels=False, note=" ".join(notes))
    lines = [line for style, band in enumerate(bands) for line in _lines(band, style, summary)]
    marks = [] if separation is None else [Mark(summary.x(separation), "")]
    notes += [f"The curves separate at {summary.x_name} {mark.x:,} (dotted)." for mark in marks]
    return replace(chart, lines=lines, x_title=summary.x_name, marks=marks, note=" ".join(notes))


def _lines(band: Band, style: int, summary: Summary) -> list[Line]:
    line = Line(
        name=band.label,
        x=[summary.x(step) for step in band.steps],
        y=band.mean.tolist(),
        band=(band.spread[0].tolist(), band.spread[1].tolist()),
        extremes=(band.extremes[0].tolist(), band.extremes[1].tolist()) if summary.is_thinned else None,
        style=style,
    )
    known = np.isfinite(band.mean)
    if band.lost_at is None or not known.any():
        return [line]
    height = float(np.interp(band.lost_at, band.steps[known], band.mean[known]))
    lost_at = summary.x(band.lost_at)
    note = f"first NaN or infinity, {summary.x_name} {lost_at:,}"
    cross = Line(name=band.label, x=[lost_at], y=[height], draw="crosses", style=style, notes=[note], in_legend=False)
    return [line, cross]


def _dots(band: Band, style: int) -> Line:
    """Each run's one value. Of very many, an even spread that keeps the lowest and the highest."""
    finals = sorted((pair for pair in band.finals if math.isfinite(pair[1])), key=lambda pair: pair[1])
    if len(finals) > _MOST_DOTS:
        finals = [finals[round(place)] for place in np.linspace(0, len(finals) - 1, _MOST_DOTS)]
    return Line(
        name=band.label,
        x=[band.label] * max(1, len(finals)),
        y=[value for _, value in finals] or [None],
        notes=[_run_label(run) for run, _ in finals],
        draw="points",
        style=style,
    )


def _run_label(run: Run) -> str:
    return f"run {run.id}" if run.seed is None else f"seed {run.seed}, run {run.id}"


def heat_maps(comparison: Comparison | None, cells: Sequence[CellView]) -> list[HeatMap]:
    if comparison is None:
        return []
    # The comparison's own labels hold only what differs, which fits many runs.
    labels = {cell.id: cell.label for cell in cells}
    one, other = (labels.get(cell, label) for cell, label in zip(comparison.cells, comparison.labels, strict=True))
    sides = comparison.labels if one == other else (one, other)
    return [_heat_map(layers, sides) for layers in comparison.layers if layers.layers and layers.steps]


def _heat_map(layers: LayerMap, sides: tuple[str, str]) -> HeatMap:
    rows = selection.furthest_layers(layers, _MOST_LAYERS)
    columns = range(0, len(layers.steps), math.ceil(len(layers.steps) / _MOST_LAYER_STEPS))

    def norms(row: int, column: int) -> str:
        sides = [text or "None" for text in formatting.numbers([side[row][column] for side in layers.norms])]
        return f"norms {' and '.join(sides)}" if sides else ""

    note = f"These are the {len(rows)} of {len(layers.layers)} layers that lie furthest apart."
    return HeatMap(
        title=f"Relative distance of the {layers.quantity}",
        sides=sides,
        rows=[layers.layers[row] for row in rows],
        columns=[layers.steps[column] for column in columns],
        values=[[layers.distances[row][column] for column in columns] for row in rows],
        notes=[[norms(row, column) for column in columns] for row in rows],
        note=note if len(rows) < len(layers.layers) else "",
    )


def gap_chart(findings: Findings) -> Chart | None:
    """How the gap between repeats of one seed grows."""
    gap = findings.reproducibility.gap if findings.reproducibility else ()
    if sum(value > 0 for _, value in gap) < 2:
        return None
    line = Line(name="gap", x=[step for step, _ in gap], y=[value for _, value in gap], in_legend=False)
    return Chart(title="Gap between repeats of one seed", lines=[line], log=True)
