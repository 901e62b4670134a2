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
    check: options.Check = False,
    jobs: options.Jobs = None,
    address: options.Address = None,
) -> None:
    """Say where two runs first differ: the step, the stage and the tensor."""
    from orchestrator.report.terminal.findings import print_comparison
    from orchestrator.report.terminal.progress import say
    from orchestrator.workflows import compare as workflow
    from orchestrator.workflows.recordings.gathering import recordings_among
    from orchestrator.workflows.sweep.session import Session

    if names := recordings_among([one, other]):
        comparison, needs_recording = _compare_recordings(names, json)
    else:
        with Session(address, jobs) as session:
            comparison, needs_recording = workflow.compare(session, one, other), False
        if json:
            options.print_json(workflow.to_json(comparison))
        else:
            print_comparison(comparison)
        if workflow.is_unfinished(comparison):
            raise OrchError("The comparison is unfinished: it needs a replay, and the runs can't be repeated here.")
    if check:
        verdict, why_open = workflow.verdict_of(comparison, needs_recording=needs_recording)
        if why_open:
            say(f"orch: {why_open}")
        options.exit_by(verdict)


def _compare_recordings(names: list[str], as_json: bool) -> tuple[Comparison, bool]:
    """Also says whether more is still to be recorded: a closer look, or the rest of a run."""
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
    return comparison, bool(about.next_steps) or any(note.code == "judged-to-one-length" for note in about.warnings)
