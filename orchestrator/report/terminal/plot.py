"""The small plot in the terminal. Each line has a mark of its own, so it reads without colour."""

import numpy as np

from orchestrator.records.views import SweepView
from orchestrator.report import curves
from orchestrator.report.curves import Band, Floats
from orchestrator.report.terminal.screen import Screen, Span
from orchestrator.report.text import formatting

_HEIGHT = 7
_MARGIN = 14  # the indent, the scale's numbers and its rule
_STRIP = 32
_COLOURS = ("blue", "yellow", "green", "magenta")
_UNICODE = {"marks": "●○+\u00d7", "upright": "│", "tick": "┤", "corner": "└", "level": "─", "dot": "·"}
_ASCII = {"marks": "*o+x", "upright": "|", "tick": "|", "corner": "+", "level": "-", "dot": "."}
_OVERLAP = "="


def print_curves(screen: Screen, view: SweepView) -> None:
    metrics = curves.plotted_metrics(view)
    if not metrics:
        return
    axes = curves.groupings(view)[0]
    columns = min(screen.width - _MARGIN, 64)
    summary = curves.Summary(view.table.runs, metrics[0], columns)
    every = summary.bands(axes)
    bands = curves.most_apart(every, len(_COLOURS))
    glyphs = _UNICODE if screen.unicode else _ASCII
    if summary.is_single:
        screen.heading(metrics[0], ", one mark a run")
        _print_strips(screen, bands, glyphs)
    else:
        means = np.stack([band.mean for band in bands])
        log = curves.suits_log(means)
        screen.heading(metrics[0], f" by {summary.x_name}, mean of the runs{', log scale' if log else ''}")
        first, last = map(summary.x, summary.span)
        overlap = _print_lines(screen, bands, (first, last), columns, log, glyphs)
        _print_legend(screen, bands, glyphs, overlap)
    if len(bands) < len(every):
        screen.say(f"These are the {len(bands)} of {len(every)} that stand out most.", style="dim")


def _places(values: Floats, size: int, log: bool) -> Floats:
    """Each value's place from 0 to `size - 1`, or NaN."""
    scaled = np.log(values) if log else values / 2  # halved, so that the range can't overflow
    low, high = np.nanmin(scaled), np.nanmax(scaled)
    return np.round((scaled - low) / (high - low) * (size - 1) if high > low else scaled * 0)


def _print_lines(
    screen: Screen, bands: list[Band], span: tuple[float, float], columns: int, log: bool, glyphs: dict[str, str]
) -> bool:
    """Says whether any lines overlap."""
    steps = bands[0].steps
    means = np.stack([np.interp(np.linspace(steps[0], steps[-1], columns), steps, band.mean) for band in bands])
    if np.isnan(means).all():
        return False
    ends = np.nanmin(means), np.nanmax(means)
    height = _HEIGHT if ends[0] < ends[1] else 1
    rows = _places(means, height, log)
    scale = dict(zip((0, height - 1), formatting.numbers(ends), strict=True))
    margin = max(map(len, scale.values()))
    overlap = False
    for row in reversed(range(height)):
        present = [np.flatnonzero(column == row) for column in rows.T]
        overlap |= any(len(indices) > 1 for indices in present)
        marks = [_OVERLAP if len(at) > 1 else _mark(at[0], glyphs) if len(at) else " " for at in present]
        rule = f"{scale.get(row, ''):>{margin}} {glyphs['tick' if row in scale else 'upright']}"
        screen.line((rule, "dim"), *marks, indent=2)
    first, last = (f"{step:,}" for step in span)
    screen.line((glyphs["corner"] + glyphs["level"] * columns, "dim"), indent=margin + 3)
    screen.line((first + last.rjust(columns - len(first)), "dim"), indent=margin + 4)
    return overlap


def _mark(index: int, glyphs: dict[str, str]) -> tuple[str, str]:
    return glyphs["marks"][index], _COLOURS[index]


def _print_legend(screen: Screen, bands: list[Band], glyphs: dict[str, str], overlap: bool) -> None:
    finals = formatting.numbers([band.final for band in bands])
    widest = max(screen.length(band.label) for band in bands)
    for index, (band, final) in enumerate(zip(bands, finals, strict=True)):
        ending = "; ".join(filter(None, (final and f"ends at {final}", band.trouble)))
        gap = " " * (widest - screen.length(band.label))
        screen.say(f" {band.label}{gap}  {ending}", lead=_mark(index, glyphs), hang=2)
    if overlap:
        screen.line((f"{_OVERLAP} where they overlap", "dim"), indent=2)


def _print_strips(screen: Screen, bands: list[Band], glyphs: dict[str, str]) -> None:
    """For a metric with no curve: each run's value on a scale that all rows share."""
    owners = np.array([index for index, band in enumerate(bands) for _ in band.finals])
    values = np.array([value for band in bands for _, value in band.finals], dtype=float)
    if np.isfinite(values).any():
        width = min(_STRIP, screen.width - 16)
        places = _places(values, width, log=False)
        means = formatting.numbers([band.final for band in bands])
        rows: list[list[Span]] = []
        for index, (band, mean) in enumerate(zip(bands, means, strict=True)):
            taken = set(places[owners == index])
            strip = "".join(glyphs["marks"][0] if place in taken else glyphs["dot"] for place in range(width))
            rows.append([band.label, (strip, _COLOURS[index]), mean])
        low, high = formatting.numbers([np.nanmin(values), np.nanmax(values)])
        screen.table(rows, header=["", low + (high * (high != low)).rjust(width - len(low)), "mean"], right=[2])
    for band in bands:
        if band.trouble:
            screen.say(f"{band.label}: {band.trouble}", hang=2)
