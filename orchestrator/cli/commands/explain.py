from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.errors import InputError

_WHAT = "A sweep (default: the last one), or two cells as `orch compare` takes them."


def register(app: typer.Typer) -> None:
    app.command()(explain)


def explain(
    names: Annotated[list[str] | None, typer.Argument(metavar="[SWEEP | CELL CELL]", help=_WHAT)] = None,
    prove: Annotated[
        bool, typer.Option("--prove", help="Try a change, and say how much of the gap it closes.")
    ] = False,
    as_json: options.Json = False,
    jobs: options.Jobs = None,
    address: options.Address = None,
) -> None:
    """Name the line of your script at which two runs part, and the call or operator on it."""
    names = names or []
    if len(names) > 2:
        raise InputError(f"orch explain takes one sweep or two cells, and got {len(names)} names.")

    from orchestrator.report.terminal.explanations import print_explanation
    from orchestrator.report.terminal.screen import Screen
    from orchestrator.workflows.explain import command
    from orchestrator.workflows.sweep.session import Session

    with Session(address, jobs) as session:
        if len(names) == 2:
            answer = command.explain_cells(session, names[0], names[1], prove=prove)
        else:
            answer = command.explain_sweep(session, names[0] if names else None, prove=prove)
    if as_json:
        options.print_json(command.to_json(answer))
    else:
        print_explanation(Screen(), answer.explanation, answer.notes)
