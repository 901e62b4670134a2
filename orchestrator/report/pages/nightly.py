"""The history of every matrix as one static page, which lies at the top of the store."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

from orchestrator.records.nights import Night, NightHistory, Reading, label_of
from orchestrator.records.views import Origin
from orchestrator.report.answers.searches import night_answer
from orchestrator.report.answers.shape import Answer
from orchestrator.report.pages.charts import Chart, Line, Mark
from orchestrator.report.pages.rendering import render_page
from orchestrator.report.text import nightly as phrases

_BAND = 3  # seed deviations
_LINES_A_CHART = 4
_UNITS = {"step_time": ("ms", 1000.0), "host_memory": ("MiB", 2**-20), "device_memory": ("MiB", 2**-20)}


def render_dashboard(histories: Sequence[NightHistory], store: Path) -> str:
    gravity = ("regressed", "broken", "improved", "baseline", "ok")
    return render_page(
        "nightly.html",
        histories=sorted(histories, key=lambda history: gravity.index(history.nights[-1].status)),
        phrases=phrases,
        charts=charts,
        band=_BAND,
        link=lambda report: quote(report) if report and (store / report).is_file() else None,
        origin_of=_origin,
        answer_of=_answer,
    )


def _origin(night: Night) -> Origin:
    facts = [each.facts for each in night.configurations if each.facts]
    return Origin(
        command=facts[0].get("command", "orch nightly") if facts else "orch nightly",
        project="/".join(Path(night.source).parts[-2:]) or night.matrix,
        started=datetime.fromisoformat(night.started).timestamp(),
        machines=tuple(dict.fromkeys(node for each in facts for node in each.get("node", "").split(", ") if node)),
    )


def _answer(history: NightHistory) -> Answer:
    return night_answer(history.nights[-1], is_baseline=history.baseline == history.nights[-1].id)


def _names(nights: Sequence[Night]) -> list[str]:
    """Dates, with as much more as it takes to tell the nights apart."""
    for length in (10, 16):
        names = [night.started[5:length].replace("T", " ") for night in nights]
        if len(set(names)) == len(names):
            return names
    return [night.id for night in nights]


def charts(history: NightHistory, *, cost: bool) -> list[Chart]:
    names = _names(history.nights)
    series: dict[str, dict[str, list[Reading | None]]] = {}
    for place, night in enumerate(history.nights):
        for reading in (each for each in night.judgement.readings if each.cost == cost):
            by_label = series.setdefault(reading.metric, {})
            by_label.setdefault(label_of(reading.axes), [None] * len(names))[place] = reading
    marks = [Mark(name, text) for name, night in zip(names, history.nights, strict=True) if (text := _mark(night))]
    found = []
    for metric, by_label in series.items():
        unit, scale = _UNITS.get(metric, ("", 1.0))
        labels = sorted(by_label, key=lambda label: not any(map(_is_worse, by_label[label])))
        for start in range(0, len(labels), _LINES_A_CHART):
            chosen = enumerate(labels[start : start + _LINES_A_CHART])
            lines = [line for style, label in chosen for line in _lines(label, style, names, by_label[label], scale)]
            title = f"{metric} ({unit})" if unit else metric
            found.append(Chart(title=title, lines=lines, x_title="night", unit=unit, marks=marks))
    return found


def _mark(night: Night) -> str:
    versions = [each for each in night.fresh_changes if each.name.startswith(("pkg.", "torch", "python", "driver"))]
    versions.sort(key=lambda each: each.name not in {culprit.name for culprit in night.culprits})
    if not versions:
        return ""
    more = f" +{len(versions) - 1}" if len(versions) > 1 else ""
    return f"{versions[0].name.removeprefix('pkg.')} {versions[0].after or 'removed'}{more}"


def _is_worse(reading: Reading | None) -> bool:
    return reading is not None and reading.verdict == "worse"


def _lines(label: str, style: int, names: list[str], readings: list[Reading | None], scale: float) -> Iterator[Line]:
    values = [None if each is None or each.tonight is None else each.tonight * scale for each in readings]
    low, high = (_edges(readings, sign, scale) for sign in (-1, 1))
    # A band one night wide would be invisible.
    ahead = 1 if sum(edge is not None for edge in low) == 1 else 0
    band = (low + low[-1:] * ahead, high + high[-1:] * ahead)
    yield Line(name=label, x=names + ["next"] * ahead, band=band, style=style, in_legend=False)
    notes = [f"{label}: {each.description or each.verdict}" if each else "" for each in readings]
    yield Line(name=label, x=names, y=values, draw="both", style=style, notes=notes, in_legend=label != label_of({}))
    if crossed := [place for place, each in enumerate(readings) if _is_worse(each)]:
        # A night that went non-finite has no value, so its cross sits on the band.
        heights = [high[place] if values[place] is None else values[place] for place in crossed]
        x, texts = [names[place] for place in crossed], [notes[place] for place in crossed]
        yield Line(name=label, x=x, y=heights, draw="crosses", style=style, notes=texts, in_legend=False)


def _edges(readings: list[Reading | None], sign: int, scale: float) -> list[float | None]:
    """One side of the band. It stays as it was over nights with no reading."""
    edges, edge = [], None
    for each in readings:
        if each and (centre := each.tonight if each.verdict == "new" else each.baseline) is not None:
            edge = (centre + sign * _BAND * (each.seed_deviation or 0)) * scale
        edges.append(edge)
    return edges
