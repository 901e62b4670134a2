"""The formats of `orch report`, and where their text goes."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path

from orchestrator.errors import InputError, suggestion
from orchestrator.files import write_failure
from orchestrator.records.views import SweepView
from orchestrator.report.exports.markdown import render_markdown
from orchestrator.report.exports.sweep import csv_pieces, render_junit
from orchestrator.report.terminal.screen import discard_output

FORMATS = ("html", "markdown", "json", "csv", "junit")
_ALIASES = {"htm": "html", "md": "markdown", "xml": "junit"}
_CHOICES = f"{', '.join(FORMATS[:-1])} or {FORMATS[-1]}"


def choose_format(asked: str | None, output: Path | None) -> str:
    """The one asked for, or else the one that the file's name suggests, or else HTML."""
    word = (asked or (output.suffix[1:] if output else "") or "html").lower()
    chosen = _ALIASES.get(word, word)
    if chosen in FORMATS:
        return chosen
    if asked:
        raise InputError(f"--format {asked}: the formats are {_CHOICES}.{suggestion(asked, FORMATS)}")
    raise InputError(f"--output {output}: that name suggests no format. Add --format with {_CHOICES}.")


def render(view: SweepView, chosen: str) -> Iterable[str]:
    """In pieces, since a CSV file can be larger than memory."""
    if chosen == "html":
        from orchestrator.report.pages.sweep import render_html

        return [render_html(view)]
    if chosen == "json":
        return [json.dumps(view.findings.to_dict(), indent=2, allow_nan=False) + "\n"]
    if chosen == "csv":
        return csv_pieces(view.table)
    return [render_junit(view) if chosen == "junit" else render_markdown(view)]


def write_to_file(pieces: Iterable[str], path: Path) -> None:
    """Writes in place, so that the path may be a device or a named pipe."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("w", encoding="utf-8", newline="")
    except OSError as error:
        raise InputError(f"--output {path}: {error.strerror}. Name a file that you can write.") from error
    try:
        with file:
            file.writelines(pieces)
    except OSError as error:
        raise write_failure(path, error) from error


def write_to_stdout(pieces: Iterable[str]) -> None:
    """Always as UTF-8, which the HTML and the XML declare."""
    try:
        sys.stdout.buffer.writelines(piece.encode() for piece in pieces)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        discard_output(sys.stdout)
