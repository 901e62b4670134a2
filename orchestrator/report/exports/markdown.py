"""The findings as text to paste into a bug report. It names no log file or report, which only the sender could open."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from orchestrator import __version__
from orchestrator.records.findings import Findings
from orchestrator.records.matrix import Folders
from orchestrator.records.views import SweepView
from orchestrator.redaction import secret_values
from orchestrator.report import selection
from orchestrator.report.answers.sweeps import sweep_answer
from orchestrator.report.escaping import log_lines, markdown_block, markdown_text
from orchestrator.report.exports.answer_markdown import Markdown, with_headings, without_files
from orchestrator.report.text import comparisons, rankings
from orchestrator.report.text.formatting import percent
from orchestrator.report.text.notes import words

# An issue tracker takes about 65,000 characters.
_ITEMS = 20
_FAILURES = 3
_ENVIRONMENTS = 8
_LOG_LINES = 15
_LOG_CHARACTERS = 3000


def render_markdown(view: SweepView) -> str:
    findings = view.findings
    write = Markdown(secret_values())
    found = without_files(findings.explanation)
    unnamed = Folders("the folder of your script" if view.origin is None else None)
    answer = sweep_answer(replace(view, findings=replace(findings, explanation=found), folders=unnamed))
    sections: dict[str, Iterable[str]] = {
        "The cause": write.causes(answer),
        "How sure this is": [write.bullets(answer.certainty)],
        "What to do next": write.steps(answer.next + answer.other_steps),
        "More on the cause": [write.bullets(answer.remarks)],
        f"Ranking for {rankings.outcome(findings)}": _ranking(findings),
        "First difference": _difference(findings),
        "Reproducibility": map(markdown_text, comparisons.reproducibility(findings)),
        "Symptoms": _bullets([f"{kind}: {text}" for kind, text in comparisons.symptoms(findings)]),
        "The search": _bullets([*map(words, findings.search.notes if findings.search else ())]),
        "Warnings": _bullets([*map(words, findings.warnings)]),
        "Environments": _environments(view),
        "Failed cells": _failures(view),
        "Skipped cells": _bullets(
            [f"{group.title}: {group.reason}" for group in selection.cell_groups(view, "skipped")]
        ),
        "To reproduce": [markdown_block(view.command, "sh")] if view.command else [],
    }
    blocks = [f"**{answer.verdict}**: {markdown_text(answer.summary)}", *map(markdown_text, answer.figures)]
    blocks += with_headings(sections)
    blocks.append(markdown_text(f"{rankings.extent(view)}. Made by orch {__version__}."))
    return "\n\n".join(filter(None, blocks)) + "\n"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Escapes every cell."""
    lines = [[*map(markdown_text, header)], ["---"] * len(header), *([*map(markdown_text, row)] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _bullets(items: Sequence[str]) -> list[str]:
    return [Markdown(secret_values()).bullets(items)]


def _ranking(findings: Findings) -> Iterator[str]:
    if rows := selection.ranking_rows(findings, 10):
        cells = [[row.name + " (culprit)" * row.culprit, percent(row.share), row.effect, row.p] for row in rows]
        yield markdown_table(["Axis or pair", "Share", selection.effect_title(rows).capitalize(), "p"], cells)
    yield from (markdown_text(f"By {row.name}: {row.levels}.") for row in rows if row.levels)
    yield from map(markdown_text, rankings.metric_lines(findings))
    for title, outcomes in selection.also_differing(findings).items():
        yield markdown_text(f"{title}: {rankings.affected(outcomes)}.")


def _difference(findings: Findings) -> Iterator[str]:
    comparison = selection.comparison_of(findings)
    if comparison is None:
        return
    between = f"between {' and '.join(comparison.labels)}"
    if difference := comparison.first_difference or comparison.first_bit_difference:
        yield markdown_text(f"At {comparisons.place(difference)} ({comparisons.kind(difference)}), {between}:")
        yield markdown_text(comparisons.detail(difference))
        if table := comparisons.tensor_table(difference, comparison.labels):
            yield markdown_table(table[0], table[1:])
    elif comparison.differ:
        yield markdown_text(f"{' and '.join(comparison.labels)} differ, but orch can't tell where first.")
    else:
        yield markdown_text(f"None was found {between}.")
    yield from map(markdown_text, comparisons.comparison_notes(comparison))
    for label, printed in comparison.one_sided_warnings.items():
        if printed:
            yield markdown_text(f"Only {label} printed:")
            yield markdown_block("\n".join(printed)[:_LOG_CHARACTERS])


def _environments(view: SweepView) -> Iterator[str]:
    if differences := selection.environment_differences(view):
        rows = [[name, *values[:_ENVIRONMENTS]] for name, values in differences.items()]
        yield markdown_table(["", *list(view.environments)[:_ENVIRONMENTS]], rows[: 3 * _ITEMS])
        if len(view.environments) > _ENVIRONMENTS or len(rows) > 3 * _ITEMS:
            yield "This is a part of the table. The HTML report has more."
    if shared := selection.environment_in_common(view):
        listing = markdown_block("\n".join(f"{name} {value}" for name, value in shared.items())[: 3 * _LOG_CHARACTERS])
        yield f"<details><summary>The same in every cell</summary>\n\n{listing}\n\n</details>"


def _failures(view: SweepView) -> Iterator[str]:
    groups = selection.cell_groups(view, "failed")
    for group in groups[:_FAILURES]:
        yield markdown_text(f"{group.title}: {group.reason}")
        if lines := log_lines(group.cells[0].log_tail, _LOG_LINES):
            yield markdown_block("\n".join(lines)[-_LOG_CHARACTERS:])
    yield from _bullets([f"{group.title}: {group.reason}" for group in groups[_FAILURES:]])
