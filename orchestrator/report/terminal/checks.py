"""`orch check` on a terminal."""

from orchestrator.records.checks import CheckedRun, CheckReport, Finding
from orchestrator.records.matrix import Folders
from orchestrator.report.answers.checks import check_answer, run_answer
from orchestrator.report.terminal.answers import print_answer
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.text.checks import place
from orchestrator.report.text.notes import words


def print_checks(result: CheckReport, folders: Folders) -> None:
    screen = Screen()
    print_answer(screen, check_answer(result, folders))
    _print_details(result, screen)
    for run in result.runs:
        if run.label != result.label:
            screen.heading(run.label)
            print_answer(screen, run_answer(run))
            _print_details(run, screen)
    for warning in result.warnings:
        screen.say(words(warning), lead=("Warning: ", "bold"), indent=0, hang=2)
    if result.report:
        screen.line()
        screen.line(("Report: ", "bold"), result.report)


def _print_details(run: CheckedRun, screen: Screen) -> None:
    if run.log:
        screen.line()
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
