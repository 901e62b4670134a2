from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.errors import InputError


def accept(
    matrices: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MATRIX...]",
            help="Files or names. Default: the only matrix, or else each whose last night regressed or improved.",
        ),
    ] = None,
    night: Annotated[str, typer.Option(metavar="ID", help="An earlier night, by its id or date.")] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Go back to the baseline before.")] = False,
    as_json: options.Json = False,
) -> None:
    """Make the last night the baseline."""
    if undo and night:
        raise InputError("Give --undo or --night, not both.")

    from orchestrator.records.plain import strict_json
    from orchestrator.report.terminal.screen import Screen
    from orchestrator.store.sweeps import Store
    from orchestrator.workflows.nightly import accept as baselines
    from orchestrator.workflows.nightly.summaries import write_dashboard

    store, screen, moves = Store(), Screen(), []
    for name in baselines.choose_matrices(store, matrices or (), undo=undo):
        moves.append(baselines.undo(store, name) if undo else baselines.accept(store, name, night))
        if not as_json:
            screen.say(str(moves[-1].summary), indent=0, hang=2)
            for warning in moves[-1].warnings:
                screen.say(str(warning), lead=("Warning: ", "bold"), hang=2)
            screen.line(("File: ", "bold"), moves[-1].path, indent=2)
    write_dashboard(store)
    if as_json:
        options.print_json({"format": 1, "results": strict_json(moves)})


def register(app: typer.Typer) -> None:
    app.command()(accept)
