import os
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options

Matrices = Annotated[list[Path], typer.Argument(metavar="MATRIX...", help="Matrix files.", show_default=False)]
Budget = Annotated[
    float | None,
    typer.Option(min=0, metavar="SECONDS", help="How long to search for a matrix's cause; 0 for no search. [1800]"),
]
EnvFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="NAME=VALUE lines to read first, such as ORCH_WEBHOOK_URL's.")
]
_BUDGET = 1800.0


def nightly(
    matrices: Matrices,
    settings: options.Settings = None,
    seeds: options.Seeds = None,
    budget: Budget = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a Markdown summary.")] = None,
    env_file: EnvFile = None,
    no_explain: options.NoExplain = False,
    as_json: options.Json = False,
    jobs: options.Jobs = None,
    address: options.Address = None,
    slurm: options.Slurm = False,
    wait: options.Wait = 0,
    tracking_uri: options.TrackingUri = None,
) -> None:
    """Run matrices afresh, compare them with their baselines, and find the cause of a regression.

    The first night records the baseline. Exit status: 1 if a matrix regressed, else 3 if one couldn't be judged.
    A Slack-compatible webhook in ORCH_WEBHOOK_URL is told when a status changes.
    """
    from orchestrator.errors import OrchError
    from orchestrator.report.exports.nightly_json import to_dict
    from orchestrator.report.terminal.nightly import print_nights
    from orchestrator.workflows.nightly.matrices import read_matrices
    from orchestrator.workflows.nightly.run import exit_status, run_night
    from orchestrator.workflows.nightly.summaries import check_writable, write_dashboard, write_summaries
    from orchestrator.workflows.nightly.variables import read_variables
    from orchestrator.workflows.sweep.session import Session

    os.environ.update(read_variables(env_file) if env_file else {})
    check_writable(junit, "--junit")
    check_writable(markdown, "--markdown")
    with Session(address, jobs, tracking_uri, wait, slurm=slurm, explains=not no_explain) as session:
        store = session.store
        session.leave_out += [path for path in (junit, markdown, env_file) if path]
        asked = read_matrices(store, matrices, settings or (), seeds)
        nights = [run_night(session, each, _BUDGET if budget is None else budget) for each in asked]
    written = write_summaries(nights, junit, markdown)
    try:
        dashboard = write_dashboard(store)
    except OrchError as error:
        session.say(str(error))
        dashboard, written = None, False
    if as_json:
        options.print_json(to_dict(nights, store.folder, dashboard))
        for night in nights:
            if night.error:
                session.say(f"orch: {night.error}")
    else:
        print_nights(nights, store.folder, dashboard)
    raise typer.Exit(exit_status(store, asked, nights) or (0 if written else OrchError.status))


def register(app: typer.Typer) -> None:
    app.command()(nightly)
