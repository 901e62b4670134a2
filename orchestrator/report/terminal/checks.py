"""`orch check` on a terminal."""

from orchestrator.records.checks import CheckedRun, CheckReport, Finding
from orchestrator.report.terminal.next_steps import print_next_steps
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.text.checks import place
from orchestrator.report.text.notes import words

_STYLES = {"passed": "bold green", "failed": "bold red", "inconclusive": "bold yellow"}


def print_checks(result: CheckReport, screen: Screen | None = None) -> None:
    screen = screen or Screen()
    for number, run in enumerate(result.runs):
        if result.runs[1:]:
            screen.heading(run.label) if number else screen.line((run.label, "bold"))
        _print_run(run, screen)
    for warning in result.warnings:
        screen.say(words(warning), lead=("Warning: ", "bold"), indent=0, hang=2)
    print_next_steps(screen, result.next_steps)
    if result.report:
        screen.line()
        screen.line(("Report: ", "bold"), result.report)


def _print_run(run: CheckedRun, screen: Screen) -> None:
    screen.say(f": {words(run.summary)}", lead=(run.verdict, _STYLES[run.verdict]), style="bold", indent=0)
    for failure in run.failures:
        screen.heading(failure.name, f", at {place(failure)}" * bool(failure.file or failure.library))
        if failure.code:
            screen.command(failure.code)
        screen.say(words(failure.summary))
    if run.log:
        screen.line(("Log: ", "bold"), run.log)
    passed, skipped = ([each for each in run.checks if each.result == result] for result in ("passed", "skipped"))
    groups: dict[str, list[Finding]] = {
        "Remarks": [*run.remarks],
        "Passed": [*passed],
        "Skipped": [*skipped] * bool(run.steps),
    }
    for title, findings in groups.items():
        if findings:
            screen.heading(title)
        for each in findings:
            screen.say(
                f"{words(each.summary)}" + f" ({place(each)})" * bool(each.file),
                lead=(f"{each.name}: ", "bold"),
                hang=2,
            )
