"""Nights as Markdown, for a CI job's summary."""

from collections.abc import Iterator, Sequence

from orchestrator.records.nights import Night
from orchestrator.records.notes import Note
from orchestrator.report.escaping import markdown_text
from orchestrator.report.text import nightly as phrases

_MOST_LINES = 60  # GitHub drops a summary over 1 MiB


def render_markdown(nights: Sequence[Night]) -> str:
    return "\n\n".join(block for night in nights for block in _blocks(night) if block) + "\n"


def _blocks(night: Night) -> Iterator[str]:
    yield f"## {markdown_text(night.matrix)} {night.status}"
    yield f"**{markdown_text(phrases.gist(night))}**"
    yield _list("", phrases.details(night))
    yield _list("Cause", phrases.causes(night))
    if night.baseline and night.configurations:
        changes = [phrases.change(each) for each in night.changes]
        yield _list(f"Changed since the baseline of {night.baseline}", changes or ["nothing"])
    yield _list("Warnings", night.judgement.warnings)
    yield _table("Metrics", phrases.rows(night))
    yield _table("Time and memory", phrases.rows(night, cost=True))


def _list(title: str, lines: Sequence[str | Note]) -> str:
    items = "\n".join(f"- {markdown_text(line)}" for line in phrases.shortened(lines, _MOST_LINES))
    return f"{title}:\n\n{items}" if title and items else items


def _table(title: str, rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    header, *lines = (f"| {' | '.join(map(markdown_text, row))} |" for row in [phrases.COLUMNS, *rows[:_MOST_LINES]])
    table = "\n".join([header, f"|{'---|' * len(phrases.COLUMNS)}", *lines])
    shown = f" ({_MOST_LINES} of {len(rows)})" if len(rows) > _MOST_LINES else ""
    return f"<details><summary>{title}{shown}</summary>\n\n{table}\n\n</details>"
