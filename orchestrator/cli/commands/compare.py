from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.errors import OrchError

_CELL = "Axis values such as torch=2.0.1,seed=0, a cell's id or its folder. SWEEP/ may come first."


def register(app: typer.Typer) -> None:
    app.command()(compare)


def compare(
    one: Annotated[str, typer.Argument(metavar="CELL", help=_CELL)],
    other: Annotated[str, typer.Argument(metavar="CELL", help="The other cell.")],
    json: options.Json = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with status 1 on a material difference.")] = False,
    jobs: options.Jobs = None,
    address: options.Address = None,
) -> None:
    """Say where two runs first differ: the step, the stage and the tensor."""
    from orchestrator.report.terminal.findings import print_comparison
    from orchestrator.workflows import compare as workflow
    from orchestrator.workflows.sweep.session import Session

    with Session(address, jobs) as session:
        comparison = workflow.compare(session, one, other)
    if json:
        options.print_json(workflow.to_json(comparison))
    else:
        print_comparison(comparison)
    if workflow.is_unfinished(comparison):
        raise OrchError("The comparison is unfinished: it needs a replay, and the runs can't be repeated here.")
    if check and workflow.is_unplaced(comparison):
        raise OrchError("The runs differ, but orch can't tell where first.")
    if check and comparison.first_difference and comparison.first_difference.kind == "material":
        raise typer.Exit(1)
