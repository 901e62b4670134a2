from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.errors import OrchError

_CELL = "A recording, or a cell: axis values such as torch=2.0.1,seed=0, its id or its folder. SWEEP/ may come first."


def register(app: typer.Typer) -> None:
    app.command()(compare)


def compare(
    one: Annotated[str, typer.Argument(metavar="CELL", help=_CELL)],
    other: Annotated[str, typer.Argument(metavar="CELL", help="The other one.")],
    json: options.Json = False,
    check: options.Check = False,
    jobs: options.Jobs = None,
    address: options.Address = None,
) -> None:
    """Say where two runs first differ: the step, the stage and the tensor."""
    from orchestrator.report.terminal.findings import print_pair_view
    from orchestrator.report.terminal.progress import say
    from orchestrator.report.text.notes import words
    from orchestrator.workflows import compare as workflow
    from orchestrator.workflows.recordings.gathering import recordings_among
    from orchestrator.workflows.recordings.pairs import compare_recordings, with_about
    from orchestrator.workflows.sweep.session import Session

    if names := recordings_among([one, other]):
        comparison, about = compare_recordings(names)
    else:
        with Session(address, jobs) as session:
            comparison, about = workflow.compare(session, one, other), None
    view = workflow.view_pair([one, other], comparison, about=about)
    if json:
        options.print_json(with_about(workflow.to_json(comparison), about))
    else:
        print_pair_view(view, with_layers=True)
    if not about and workflow.is_unfinished(comparison):
        raise OrchError("The comparison is unfinished: it needs a replay, and the runs can't be repeated here.")
    if check:
        if json and view.verdict == "inconclusive":
            say(f"orch: {words(view.summary)}")
        options.exit_by(view.verdict)
