"""Reads what a script printed, with the parser that reads a cell's output."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.analysis.metrics import direction, is_outcome
from orchestrator.execution.worker.printed_metrics import PrintedMetrics
from orchestrator.readers.logs.logged_runs import LoggedRun, curve_of
from orchestrator.readers.parameters import is_seed
from orchestrator.readers.table_files import TEXT_LIMIT
from orchestrator.readers.table_metrics import is_named_as_outcome
from orchestrator.records.notes import Note
from orchestrator.records.runs import Curve
from orchestrator.redaction import secret_values
from orchestrator.text import read_text

_SAMPLED = 200_000  # characters at each end in which names are looked for
_MOST_NAMES = 12
_NAME = re.compile(r"(?<![\w/@-])[A-Za-z][\w/@-]{0,60}")
_SETTING = re.compile(r"(?<![\w/-])-{0,2}(\w{1,40})['\"]? ?[:= ] ?(\d{1,20})\b(?!\.\d)")
_CRASH = re.compile(r"^(\[\w+\]: ?)?Traceback \(most recent call last\)|CANCELLED AT|^Killed$|Segmentation fault", re.M)


def read_text_log(path: Path, metric: str | None) -> LoggedRun:
    """With no `metric`, the words that are named like outcomes are looked for. It has no curves if none is found."""
    text = read_text(path, limit=TEXT_LIMIT, what="a training log")
    sample = text if len(text) < 2 * _SAMPLED else f"{text[:_SAMPLED]}\n{text[-_SAMPLED:]}"
    spelt = Counter(
        word.lower() for word in _NAME.findall(sample) if not word.endswith(("Error", "Loss")) or word == "Loss"
    )
    names = [
        name for name, _ in spelt.most_common() if is_outcome(name) and direction(name) and is_named_as_outcome(name)
    ]
    names = [name for name in names if name not in ("f", "top", "error", "precision", "ap")][:_MOST_NAMES]
    parser = PrintedMetrics(dict.fromkeys([*filter(None, [metric]), *names]), secret_values())
    parser.read(text)
    warnings = parser.finish()
    printed: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    lines = {}
    for record in map(json.loads, parser.take().splitlines()):
        name = record.get("curve", record.get("name", ""))
        name = name if name == metric else name.lower()
        if record["type"] == "printed":
            printed[name][record["name"]] = record
        elif "expression" in record:
            warnings.append(Note("log-line-ambiguous", metric=name, line=record["line"], value=record["value"]))
        elif "line" in record:
            lines[name] = record["line"]
    curves = {name: _curve(max(own.values(), key=lambda each: len(each["steps"]))) for name, own in printed.items()}
    seed = next((number for name, number in _SETTING.findall(sample[:_SAMPLED]) if is_seed(name)), None)
    return LoggedRun(
        place=(*path.parent.parts, path.stem),
        curves=curves,
        params={"seed": seed} if seed else {},
        failure=_failure(text[-20_000:], names),
        warnings=(
            *warnings,
            *(Note("printed-line", metric=name, line=lines[name]) for name in curves if name in lines),
        ),
    )


def _curve(record: dict[str, Any]) -> Curve:
    """Lines with no step only count up, and two logs may print at other intervals."""
    steps, epochs = record["steps"], record.get("epochs", [None])
    return replace(
        curve_of(zip(steps, record["values"], strict=True)),
        redrawn=len(steps) > 1 and steps[-1] == len(steps) - 1,
        epochs=None if None in epochs else curve_of(zip(steps, epochs, strict=True)),
    )


def _failure(ending: str, names: list[str]) -> str | None:
    """A traceback that training went on after is no crash."""
    crash = [*_CRASH.finditer(ending)][-1:]
    after = ending[crash[0].end() :].lower() if crash else ""
    goes_on = any(
        len(re.findall(rf"^\S.*{re.escape(name)}\W+\d|^{re.escape(name)}\W+\d", after, re.M)) > 1 for name in names
    )
    return None if not crash or goes_on else "out-of-memory" if "out of memory" in after else "crash"
