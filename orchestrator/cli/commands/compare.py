from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.errors import OrchError
from orchestrator.records.differences import Comparison

_CELL = "A recording, or a cell: axis values such as torch=2.0.1,seed=0, its id or its folder. SWEEP/ may come first."


def register(app: typer.Typer) -> None:
    app.command()(compare)


def compare(
    one: Annotated[str, typer.Argument(metavar="CELL", help=_CELL)],
    other: Annotated[str, typer.Argument(metavar="CELL", help="The other one.")],
    json: options.Json = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with status 1 on a material difference.")] = False,
    jobs: options.Jobs = None,
    address: options.Address = None,
) -> None:
    """Say where two runs first differ: the step, the stage and the tensor."""
    from orchestrator.report.terminal.findings import print_comparison
    from orchestrator.workflows import compare as workflow
    from orchestrator.workflows.recordings.gathering import recordings_among
    from orchestrator.workflows.sweep.session import Session

    if names := recordings_among([one, other]):
        comparison = _compare_recordings(names, json, check)
    else:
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


def _compare_recordings(names: list[str], as_json: bool, check: bool) -> Comparison:
    from orchestrator.report.terminal.findings import print_comparison
    from orchestrator.report.terminal.recordings import print_about
    from orchestrator.workflows.compare import to_json
    from orchestrator.workflows.recordings.pairs import compare_recordings, with_about

    comparison, about = compare_recordings(names)
    if as_json:
        options.print_json(with_about(to_json(comparison), about))
    else:
        print_comparison(comparison)
        print_about(about)
    if (
        check
        and about.next_steps
        and not (comparison.first_difference and comparison.first_difference.kind == "material")
    ):
        raise OrchError("The comparison is unfinished: it needs a closer look.")
    return comparison
