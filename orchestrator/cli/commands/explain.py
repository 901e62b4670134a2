from dataclasses import replace
from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.errors import InputError
from orchestrator.records.explanations import EXPLAIN_BUDGET

_WHAT = "A sweep (default: the last one), two cells as `orch compare` takes them, or two recordings."


def register(app: typer.Typer) -> None:
    app.command()(explain)


def explain(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[SWEEP | CELL CELL | RECORDING RECORDING]", help=_WHAT)
    ] = None,
    prove: Annotated[
        bool, typer.Option("--prove", help="Try a change, and say how much of the gap it closes.")
    ] = False,
    explain_budget: options.ExplainBudget = EXPLAIN_BUDGET,
    as_json: options.Json = False,
    jobs: options.Jobs = None,
    address: options.Address = None,
) -> None:
    """Find the line, setting or library function that makes two runs differ."""
    names = names or []
    if len(names) > 2:
        raise InputError(f"orch explain takes one sweep, or two cells or recordings, and got {len(names)} names.")

    from orchestrator.report.terminal.explanations import print_explanation
    from orchestrator.report.terminal.screen import Screen
    from orchestrator.workflows.explain import command
    from orchestrator.workflows.recordings.gathering import recordings_among
    from orchestrator.workflows.sweep.session import Session

    if recordings := recordings_among(names):
        if prove:
            raise InputError("--prove runs your script, which no recording can. Use it on a sweep of `orch run`.")
        _explain_recordings(recordings, as_json)
        return
    with Session(address, jobs, explain_budget=explain_budget) as session:
        if len(names) == 2:
            answer = command.explain_cells(session, names[0], names[1], prove=prove)
        else:
            answer = command.explain_sweep(session, names[0] if names else None, prove=prove)
    if as_json:
        options.print_json(command.to_json(answer))
    else:
        print_explanation(Screen(), answer.explanation, answer.notes)


def _explain_recordings(names: list[str], as_json: bool) -> None:
    from orchestrator.report.terminal.explanations import print_explanation
    from orchestrator.report.terminal.findings import print_comparison
    from orchestrator.report.terminal.recordings import print_about
    from orchestrator.report.terminal.screen import Screen
    from orchestrator.workflows.explain.command import to_json
    from orchestrator.workflows.recordings.pairs import explain_recordings, with_about

    answer, comparison, about = explain_recordings(names)
    if as_json:
        options.print_json(with_about(to_json(answer) | {"first_difference": comparison.first_difference}, about))
        return
    print_explanation(Screen(), answer.explanation, answer.notes)
    if comparison.differ and not answer.explanation:
        Screen().line()
        print_comparison(replace(comparison, layers=()))
    print_about(about)
