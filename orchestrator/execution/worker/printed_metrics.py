"""Finds metrics in what a script prints, and writes them as the lines of printed.jsonl."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.execution.worker.printed_values import (
    ANY_NUMBER,
    NUMBER,
    Column,
    PrintedValue,
    expression_for,
    pattern_for,
    to_float,
    values_on,
)
from orchestrator.files import FORMAT
from orchestrator.records.notes import Note
from orchestrator.redaction import redact

# Past this many lines that name it, a metric is read from ever fewer of them, and from the last.
LINES_READ_WHOLE = 1_000_000

_MOST_CURVES = 12  # of one name
_SHOWN = 160  # characters of a line
_STEP = re.compile(
    r"""(?<![\w/])(?<!per )(?:global[_ ]?)?(?:step|iter|iteration)["']?[ \t]{0,8}[:=#]?[ \t\[]{0,12}"""
    r"(\d{1,3}(?:,\d{3})+|\d{1,12})(?!\w|\.\d)",
    re.IGNORECASE,
)
_EPOCH = re.compile(r"""(?<![\w/])(?<!per )epoch["']?[ \t]{0,8}[:=#]?[ \t\['"]{0,12}(\d{1,12}(?:\.\d{1,6})?)""", re.I)
_COLOURS = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]")
# tqdm leaves its line open, so whatever is printed next follows the bar there.
_BAR = re.compile(r"(\[\d[\d:]+(?:<[\d:?]+)?, [^\[\]\n]{0,2000}\])")
# Tracebacks and warnings quote the script, as in "    loss = 1 - dice(y)".
_QUOTED_SOURCE = re.compile(rf" {{2,}}[\w.]+ = {NUMBER} ?[-+*/]+ ?[\w.]*(?:[(.\[]|$| [-+*/])")
_REDRAW = "\r"


class _Metric:
    def __init__(self, name: str, expression: str | None, secrets: list[str]) -> None:
        self.name, self._secrets = name, secrets
        self.is_usual = expression is None
        self.pattern = re.compile(expression) if expression else pattern_for(name)
        self.curves: dict[str, _Curve] = {}
        self.sources: list[dict[str, Any]] = []  # not yet taken
        self.mentions = 0
        self.passed_over: tuple[str, str] | None = None
        self.column = Column(name)
        self._is_ambiguous = False

    def read_lines(self, lines: list[str], above: str) -> None:
        lower, search, column = self.name.lower(), self.pattern.search, self.column
        for line in lines:
            if (column.is_open or lower in line.lower()) if self.is_usual else search(line):
                # The stride depends on the count alone, so equal output gives equal curves however it was cut.
                stride = 16 ** (self.mentions // LINES_READ_WHOLE).bit_length()
                self.passed_over = (line, above) if self.mentions % stride else None
                self.mentions += 1
                if not self.passed_over:
                    self.read_line(line, above)
            above = line

    def read_line(self, drawn: str, above: str) -> None:
        line = drawn.lstrip(_REDRAW)
        by_curve: dict[str, list[PrintedValue]] = {}
        for found in self._values_on(line, above):
            by_curve.setdefault(found.curve, []).append(found)
        step = _STEP.search(line) if by_curve else None
        for name, values in by_curve.items():
            first, is_new = values[0], name not in self.curves
            has_room = not is_new or len(self.curves) < _MOST_CURVES
            if is_new and has_room:
                self.curves[name] = _Curve()
                self.sources.append(self._source(name, line))
            if self.is_usual and not self._is_ambiguous and (first.ambiguous or values[1:] or not has_room):
                self._is_ambiguous = True
                expression = expression_for(redact(line[: first.start], self._secrets))
                self.sources.append({**self._source(name, line), "value": first.value, "expression": expression})
            if has_room:
                number = int(step[1].replace(",", "")) if step else first.step
                numbers = [each.value for each in (values[:1] if self.is_usual else values)]
                epoch = None if step else _epoch_of(first, line, above)
                self.curves[name].read(number, numbers, drawn.startswith(_REDRAW), epoch)

    def _source(self, curve: str, line: str) -> dict[str, Any]:
        shown = redact(line, self._secrets).strip()[:_SHOWN]  # cut last, or half a secret would stay
        return {"type": "printed-line", "name": self.name, "curve": curve, "line": shown}

    def _values_on(self, line: str, above: str) -> list[PrintedValue]:
        if not self.is_usual:
            texts = filter(None, map(_value_of, self.pattern.finditer(line)))
            return [PrintedValue(self.name, to_float(text)) for text in texts]
        if _QUOTED_SOURCE.match(line):
            return []
        values = list(values_on(line, above, self.name, self.pattern))
        return values or list(filter(None, [self.column.read(line)]))


def _epoch_of(value: PrintedValue, line: str, above: str) -> float | None:
    """The epoch that the line or its heading names, unless the value has a counter of its own."""
    found = _EPOCH.search(line) or _EPOCH.match(above)
    epoch = float(found[1]) if found and value.epoch is None else value.epoch
    return epoch if value.step in (None, epoch) else None


class _Curve:
    def __init__(self) -> None:
        self.steps: list[int] = []
        self.values: list[float] = []
        self.epochs: list[float | None] = []
        self.redrawn = False
        self._last_step = -1
        self._last_number = self._offset = 0
        self._drawn: tuple[int | None, str] | None = None
        self._previous: tuple[int | None, str] | None = None

    def read(self, number: int | None, values: list[float], is_redraw: bool, epoch: float | None) -> None:
        found = (number, repr(values))  # NaN equals itself as text
        if not (is_redraw and found in (self._drawn, self._previous)):
            for value in values:
                self._add(number, value)
                self.epochs.append(epoch)
        self._previous = found
        if is_redraw:
            self.redrawn = self.redrawn or number is None
            self._drawn = found  # a bar is drawn again after a line that is printed above it

    def _add(self, number: int | None, value: float) -> None:
        """Steps must ascend, so a counter that starts again in each epoch carries on from where it was."""
        self._last_step += 1
        if number is not None:
            if number < self._last_number:
                self._offset = self._last_step - number
            self._last_step, self._last_number = max(self._last_step, number + self._offset), number
        self.steps.append(self._last_step)
        self.values.append(value)


def _value_of(match: re.Match[str]) -> str | None:
    groups = [match["value"]] if "value" in match.re.groupindex else match.groups() or [match[0]]
    numbers = ANY_NUMBER.findall(next((group for group in groups if group is not None), ""))
    return (numbers[0] if match.re.groups else numbers[-1]) if numbers else None


class PrintedMetrics:
    def __init__(self, metrics: Mapping[str, str | None], secrets: Sequence[str] = ()) -> None:
        self._metrics = [_Metric(name, expression, list(secrets)) for name, expression in metrics.items()]
        self._header = [{"type": "header", "format": FORMAT}]
        self._above = ""

    def read(self, text: str) -> None:
        """`text` holds whole lines. One that starts with a carriage return is a progress bar's redraw."""
        if not self._metrics:
            return
        if "\x1b" in text:
            text = _COLOURS.sub("", text)
        if "\r" in text:
            text = _BAR.sub("\\1\n", text.replace("\r\n", "\n").replace("\r", f"\n{_REDRAW}"))
        lines = list(filter(None, text.split("\n")))
        lower = text.lower()
        for metric in self._metrics:
            if not metric.is_usual or metric.column.is_open or metric.name.lower() in lower:
                metric.read_lines(lines, self._above)
        self._above = lines[-1] if lines else self._above

    def finish(self) -> list[Note]:
        """Reads the last line of each thinned metric, and returns a warning for each."""
        for metric in self._metrics:
            if metric.passed_over:
                metric.read_line(*metric.passed_over)
        return [
            Note("printed-metric-sampled", metric=metric.name, limit=LINES_READ_WHOLE)
            for metric in self._metrics
            if metric.mentions > LINES_READ_WHOLE
        ]

    def take(self) -> bytes:
        """What was found since the last call."""
        records: list[dict] = []
        for metric in self._metrics:
            records, metric.sources = records + metric.sources, []
            for name, curve in metric.curves.items():
                if curve.steps:
                    record = {"type": "printed", "name": metric.name, "steps": curve.steps, "values": curve.values}
                    record.update({"curve": name} if name != metric.name else {})
                    record.update({"epochs": curve.epochs} if set(curve.epochs) != {None} else {})
                    records.append({**record, "redrawn": True} if curve.redrawn else record)
                    curve.steps, curve.values, curve.epochs = [], [], []
        if records:
            records, self._header = self._header + records, []
        return "".join(json.dumps(record) + "\n" for record in records).encode()
