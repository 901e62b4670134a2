"""Finds metrics in what a script prints, and writes them as the lines of printed.jsonl."""

import json
import re
from collections.abc import Mapping

from orchestrator.files import FORMAT
from orchestrator.records.notes import Note

# Past this many lines that name it, a metric is read from ever fewer of them, and from the last.
LINES_READ_WHOLE = 1_000_000

_NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?)\b)"
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+\.\d+"
_WRAPPER = r"""(?:(?:tensor|[aA]rray|(?:np|numpy)\.(?:float|int)\d*)\(|[\[ "']){0,6}"""
_VALUE = rf"""["']?[ \t]{{0,40}}[:=]?[ \t]{{0,40}}{_WRAPPER}({_GROUPED}|{_NUMBER})(?![\d_]|\.\d|(?:st|nd|rd|th)\b)"""
_ANY_NUMBER = re.compile(f"{_GROUPED}|{_NUMBER}")
_STEP = re.compile(
    r"""(?<![\w/])(?<!per )(?:global[_ ]?)?(?:step|iter|iteration)["']?[ \t]{0,8}[:=#]?[ \t\[]{0,12}"""
    r"(\d{1,3}(?:,\d{3})+|\d{1,12})(?!\w|\.\d)",
    re.IGNORECASE,
)
_COLOURS = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]")
# tqdm leaves its line open, so whatever is printed next follows the bar there.
_BAR = re.compile(r"(\[\d[\d:]+(?:<[\d:?]+)?, [^\[\]\n]{0,2000}\])")
# Tracebacks and warnings quote the script, as in "    loss = 1 - dice(y)".
_QUOTED_SOURCE = re.compile(rf" {{2,}}[\w.]+ = {_NUMBER} ?[-+*/]+ ?[\w.]*(?:[(.\[]|$| [-+*/])")
_REDRAW = "\r"


class _Metric:
    def __init__(self, name: str, expression: str | None) -> None:
        self.name = name
        self.is_usual = expression is None
        # Neither `val_loss`, `val/loss` nor `val-loss` is `loss`.
        self.pattern = re.compile(expression or rf"(?<!\w)(?<!\w[/-]){re.escape(name)}(?![\w-]){_VALUE}")
        self.steps: list[int] = []
        self.values: list[float] = []
        self.mentions = 0
        self.redrawn = False
        self.passed_over: str | None = None
        self._last_step = -1
        self._last_number = self._offset = 0
        self._drawn: tuple[int | None, list[str]] | None = None
        self._previous: tuple[int | None, list[str]] | None = None

    def read_lines(self, lines: list[str]) -> None:
        name, search = self.name, self.pattern.search
        lines = [line for line in lines if name in line] if self.is_usual else list(filter(search, lines))
        position = 0
        while position < len(lines):
            # The stride depends on the count alone, so equal output gives equal curves however it was cut into chunks.
            stride = 16 ** ((self.mentions + position) // LINES_READ_WHOLE).bit_length()
            room = LINES_READ_WHOLE - (self.mentions + position) % LINES_READ_WHOLE
            end = min(len(lines), position + room)
            for line in lines[position + -(self.mentions + position) % stride : end : stride]:
                self.read_line(line)
            self.passed_over = lines[end - 1] if (self.mentions + end - 1) % stride else None
            position = end
        self.mentions += len(lines)

    def read_line(self, line: str) -> None:
        texts = [text for match in self.pattern.finditer(line.removeprefix(_REDRAW)) if (text := _value_of(match))]
        if not texts or (self.is_usual and _QUOTED_SOURCE.match(line)):
            return
        if self.is_usual:
            texts = texts[:1]  # in "loss 0.4 (best loss 0.3)", the first is the metric
        step = _STEP.search(line)
        number = int(step[1].replace(",", "")) if step else None
        found, is_redraw = (number, texts), line.startswith(_REDRAW)
        if not (is_redraw and found in (self._drawn, self._previous)):
            for text in texts:
                self._add(number, float(text.replace(",", "")))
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
    numbers = _ANY_NUMBER.findall(next((group for group in groups if group is not None), ""))
    return (numbers[0] if match.re.groups else numbers[-1]) if numbers else None


class PrintedMetrics:
    def __init__(self, metrics: Mapping[str, str | None]) -> None:
        self._metrics = [_Metric(name, expression) for name, expression in metrics.items()]
        self._header = [{"type": "header", "format": FORMAT}]

    def read(self, text: str) -> None:
        """`text` holds whole lines. One that starts with a carriage return is a progress bar's redraw."""
        wanted = [metric for metric in self._metrics if not metric.is_usual or metric.name in text]
        if not wanted:
            return
        if "\x1b" in text:
            text = _COLOURS.sub("", text)
        if "\r" in text:
            text = _BAR.sub("\\1\n", text.replace("\r\n", "\n").replace("\r", f"\n{_REDRAW}"))
        lines = text.split("\n")
        for metric in wanted:
            metric.read_lines(lines)

    def finish(self) -> list[Note]:
        """Reads the last line of each thinned metric, and returns a warning for each."""
        for metric in self._metrics:
            if metric.passed_over:
                metric.read_line(metric.passed_over)
        return [
            Note("printed-metric-sampled", metric=metric.name, limit=LINES_READ_WHOLE)
            for metric in self._metrics
            if metric.mentions > LINES_READ_WHOLE
        ]

    def take(self) -> bytes:
        """What was found since the last call."""
        records: list[dict] = []
        for metric in self._metrics:
            if metric.steps:
                record = {"type": "printed", "name": metric.name, "steps": metric.steps, "values": metric.values}
                records.append(record | ({"redrawn": True} if metric.redrawn else {}))
                metric.steps, metric.values = [], []
        if records:
            records, self._header = self._header + records, []
        return "".join(json.dumps(record) + "\n" for record in records).encode()
