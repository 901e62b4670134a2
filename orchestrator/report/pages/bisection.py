"""A bisection's page."""

import math

from orchestrator.records.bisection import Bisection
from orchestrator.records.matrix import Folders
from orchestrator.records.views import Origin
from orchestrator.report.answers.searches import bisection_answer
from orchestrator.report.pages.charts import Chart, Line, unit_of
from orchestrator.report.pages.rendering import render_page
from orchestrator.report.text import bisection as phrases

_OUTCOMES = ("good", "bad", "unclear")


def render_bisection(result: Bisection, origin: Origin | None = None) -> str:
    answer = bisection_answer(result, origin.folders if origin else Folders())
    return render_page("bisect.html", result=result, answer=answer, where=origin, chart=_chart(result), phrases=phrases)


def _chart(result: Bisection) -> Chart | None:
    lines = []
    unit, factor = unit_of(result.metric or "")
    for style, outcome in enumerate(_OUTCOMES):
        dots = [
            (number, value * factor, phrases.changes_of(trial))
            for number, trial in enumerate(result.trials, 1)
            for value in trial.values
            if trial.outcome == outcome and trial.metric == result.metric and math.isfinite(value)
        ]
        if dots:
            x, y, notes = zip(*dots, strict=True)
            lines.append(Line(name=outcome, x=x, y=y, notes=notes, draw="points", style=style))
    return (
        Chart(title=f"{result.metric} by trial", lines=lines, x_title="trial", unit=unit, note="A dot is a run.")
        if lines
        else None
    )
