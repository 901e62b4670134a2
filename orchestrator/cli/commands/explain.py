from dataclasses import replace
from functools import partial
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
    slurm: options.Slurm = False,
) -> None:
    """Find the line, setting or library function that makes two runs differ."""
    names = names or []
    if len(names) > 2:
        raise InputError(f"orch explain takes one sweep, or two cells or recordings, and got {len(names)} names.")

    from orchestrator.report.answers.sweeps import sweep_answer
    from orchestrator.report.terminal.answers import print_answer
    from orchestrator.report.terminal.findings import print_pair_view
    from orchestrator.report.terminal.screen import Screen
    from orchestrator.workflows.compare import view_pair
    from orchestrator.workflows.explain import command
    from orchestrator.workflows.recordings.gathering import recordings_among
    from orchestrator.workflows.recordings.pairs import explain_recordings, with_about
    from orchestrator.workflows.sweep.session import Session

    if recordings := recordings_among(names):
        if prove:
            raise InputError("--prove runs your script, which no recording can. Use it on a sweep of `orch run`.")
        answer, comparison, about = explain_recordings(recordings)
        result = with_about(command.to_json(answer) | {"first_difference": comparison.first_difference}, about)
        show = partial(print_pair_view, view_pair(names, comparison, answer, about), with_layers=False)
    else:
        with Session(address, jobs, slurm=slurm, explain_budget=explain_budget) as session:
            if len(names) == 2:
                answer, comparison = command.explain_cells(session, names[0], names[1], prove=prove)
                show = partial(print_pair_view, view_pair(names, comparison, answer), with_layers=False)
            else:
                view = command.explain_sweep(session, names[0] if names else None, prove=prove)
                answer = command.cause_in(view)
                if view.findings.verdict == "diverged":
                    view = replace(view, findings=replace(view.findings, explanation_notes=answer.notes))
                show = partial(print_answer, Screen(), sweep_answer(view, with_details=False))
        result = command.to_json(answer)
    if as_json:
        options.print_json(result)
    else:
        show()
