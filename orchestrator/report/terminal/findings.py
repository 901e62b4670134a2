"""A sweep or a pair of stored runs in the terminal: the answer, and then the evidence."""

from dataclasses import replace

from orchestrator.phrases import counted
from orchestrator.records.differences import Comparison, LayerMap
from orchestrator.records.findings import Findings
from orchestrator.records.views import PairView, SweepView
from orchestrator.report import selection
from orchestrator.report.answers.pairs import pair_answer
from orchestrator.report.answers.sweeps import sweep_answer
from orchestrator.report.escaping import log_lines
from orchestrator.report.terminal.answers import print_answer
from orchestrator.report.terminal.plot import print_curves
from orchestrator.report.terminal.recordings import print_about, print_recordings
from orchestrator.report.terminal.screen import Screen, Span
from orchestrator.report.text import comparisons, formatting, rankings
from orchestrator.report.text.notes import words

_BAR = 10
_TERMS = 5
_ITEMS = 6  # of any list; the report has them all
_FAILURES = 3
_LOG_LINES = 8
_LOG_LINE_LENGTH = 300


def print_view(view: SweepView, screen: Screen | None = None) -> None:
    screen = screen or Screen()
    print_answer(screen, sweep_answer(view))
    _print_ranking(screen, view.findings)
    print_evidence(view, screen)


def print_evidence(view: SweepView, screen: Screen) -> None:
    """All that follows the ranking."""
    findings = view.findings
    _print_list(screen, "Search", [*map(words, findings.search.notes)] if findings.search else [], most=4 * _ITEMS)
    _print_list(screen, "Each metric", rankings.metric_lines(findings), most=2 * _ITEMS)
    for title, outcomes in selection.also_differing(findings).items():
        screen.say(f"{title}: {rankings.affected(outcomes)}.", hang=2)
    print_curves(screen, view)
    if comparison := selection.comparison_of(findings):
        screen.line()
        _print_difference(screen, comparison)
    print_recordings(screen, findings.recordings, findings.suspects)
    _print_reproducibility(screen, findings)
    _print_list(screen, "Symptoms", [f"{kind}: {text}" for kind, text in comparisons.symptoms(findings)])
    _print_list(screen, "Printed metrics", [*map(words, findings.printed_lines)])
    _print_list(screen, "Warnings", [*map(words, findings.warnings)], most=2 * _ITEMS)
    _print_skipped(screen, view)
    _print_failures(screen, view)
    _print_places(screen, view)


def print_pair_view(view: PairView, *, with_layers: bool) -> None:
    screen = Screen()
    print_answer(screen, pair_answer(view))
    if all(view.comparison.labels):
        screen.line()
        print_comparison(view.comparison if with_layers else replace(view.comparison, layers=()), screen)
    if view.about:
        print_about(screen, view.about)


def print_comparison(comparison: Comparison, screen: Screen | None = None) -> None:
    screen = screen or Screen()
    _print_difference(screen, comparison)
    for layers in comparison.layers:
        _print_layers(screen, layers)


def _print_ranking(screen: Screen, findings: Findings) -> None:
    if rows := selection.ranking_rows(findings, _TERMS):
        screen.heading("Ranking", f" for {rankings.outcome(findings)}")
        header = ["", "share", "", selection.effect_title(rows), "p"]
        screen.table([_ranking_cells(screen, row) for row in rows], header=header, right=[1, 4], optional=[2, 4])


def _ranking_cells(screen: Screen, row: selection.RankingRow) -> list[Span]:
    style = "bold" if row.culprit else ""
    bar = ("█" if screen.unicode else "#") * row.length(_BAR)
    return [
        (row.name + " (culprit)" * row.culprit, style),
        (formatting.percent(row.share), style),
        (bar, "red" if row.culprit else "dim"),
        row.effect,
        row.p,
    ]


def _print_difference(screen: Screen, comparison: Comparison) -> None:
    between = " and ".join(comparison.labels)
    title = ("First difference", "bold")
    if difference := comparison.first_difference or comparison.first_bit_difference:
        screen.say(f": {comparisons.place(difference)} ({comparisons.kind(difference)})", lead=title, indent=0, hang=2)
        screen.say(comparisons.detail(difference))
        if table := comparisons.tensor_table(difference, comparison.labels):
            screen.table(table[1:], header=table[0], right=range(3, len(table[0])), optional=[6, 2, 5])
        else:
            screen.say(f"Between {between}.")
    elif comparison.differ:
        screen.say(f": {between} differ, but orch can't tell where first.", lead=title, indent=0, hang=2)
    else:
        screen.say(f": none found between {between}.", lead=title, indent=0, hang=2)
    for note in comparisons.comparison_notes(comparison):
        screen.say(note)
    for label, printed in comparison.one_sided_warnings.items():
        for warning in printed[:_FAILURES]:
            screen.say(f"Only {label} printed: {warning}", hang=2)


def _print_layers(screen: Screen, layers: LayerMap) -> None:
    """The layers that lie furthest apart, at a few of the steps."""
    if not layers.layers or not layers.steps:
        return
    last = len(layers.steps) - 1
    columns = sorted({round(last * part / 4) for part in range(5)})
    shown = selection.furthest_layers(layers, 2 * _ITEMS)
    screen.heading(f"Relative distance of the {layers.quantity}", ", by layer")
    rows = [[layers.layers[row], *(formatting.number(layers.distances[row][at], 2) for at in columns)] for row in shown]
    screen.table(rows, header=["", *(f"step {layers.steps[at]}" for at in columns)], right=range(1, 6), optional=[4, 2])
    if len(shown) < len(layers.layers):
        screen.say(f"These are the {len(shown)} of {len(layers.layers)} that lie furthest apart.", style="dim")


def _print_reproducibility(screen: Screen, findings: Findings) -> None:
    if sentences := comparisons.reproducibility(findings):
        screen.heading("Reproducible", {True: ": yes", False: ": no", None: ": not known"}[findings.reproducible])
        for sentence in sentences:
            screen.say(sentence)


def _print_list(screen: Screen, title: str, items: list[str], most: int = _ITEMS) -> None:
    if items:
        screen.heading(title)
    for item in items[:most]:
        screen.say(f"- {item}", hang=2)
    if items[most:]:
        screen.say(f"And {len(items) - most} more: --json lists them all.", style="dim")


def _print_skipped(screen: Screen, view: SweepView) -> None:
    groups = selection.cell_groups(view, "skipped")
    if groups:
        screen.heading("Skipped")
    for group in groups[:_ITEMS]:
        screen.say(f"{counted(len(group.cells), 'cell')}: {group.reason}", hang=2)
    _print_remainder(screen, groups[_ITEMS:])


def _print_failures(screen: Screen, view: SweepView) -> None:
    groups = selection.cell_groups(view, "failed")
    for group in groups[:_FAILURES]:
        cell = group.cells[0]
        lines = log_lines(cell.log_tail, _LOG_LINES)
        screen.heading("Failed", f": {group.title}")
        if not any(group.reason in line[:_LOG_LINE_LENGTH] for line in lines):
            screen.say(group.reason)
        for line in lines:
            cut = line if len(line) <= _LOG_LINE_LENGTH else f"{line[:_LOG_LINE_LENGTH]}..."
            screen.line(("│ " if screen.unicode else "| ", "dim"), cut, indent=2)
        if cell.log_path:
            screen.line(f"Whole log{' of the first' * (len(group.cells) > 1)}: {cell.log_path}", indent=2)
    _print_remainder(screen, groups[_FAILURES:])


def _print_remainder(screen: Screen, groups: list[selection.CellGroup]) -> None:
    if groups:
        cells = counted(sum(len(group.cells) for group in groups), "more cell")
        screen.say(f"And {cells}, for {counted(len(groups), 'other reason')}: see the report.", style="dim")


def _print_places(screen: Screen, view: SweepView) -> None:
    findings = view.findings
    screen.line()
    screen.say(rankings.extent(view), style="dim", indent=0)
    if findings.report:
        screen.line(("Report: ", "bold"), findings.report)
