from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.cli.matrices import matrix_from
from orchestrator.errors import InputError, OrchError


def run(
    words: options.Words = None,
    settings: options.Settings = None,
    axes: options.Axes = None,
    seeds: options.Seeds = None,
    metric: Annotated[
        str | None, typer.Option("--metric", metavar="NAME", help="The metric that decides. Default: every outcome.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="One seed and 50 steps, for a fast first try.")] = False,
    fresh: options.Fresh = False,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Run the stored failures again.")] = False,
    only: Annotated[
        list[str] | None,
        typer.Option("--only", metavar="AXIS=VALUE", help="Run again just the cells with this value, or seed=N."),
    ] = None,
    no_explain: options.NoExplain = False,
    as_json: options.Json = False,
    check: options.Check = False,
    jobs: options.Jobs = None,
    address: options.Address = None,
    slurm: options.Slurm = False,
    wait: options.Wait = 0,
    tracking_uri: options.TrackingUri = None,
) -> None:
    """Run a matrix and give the verdict. Run again, it resumes."""
    matrix = matrix_from(words, [*(settings or ()), *([f"metric={metric}"] if metric else [])], axes, seeds)
    if malformed := [pair for pair in only or () if "=" not in pair]:
        raise InputError(f"--only {malformed[0]}: write AXIS=VALUE, as in --only seed=0.")
    chosen = {name: value for name, _, value in (pair.partition("=") for pair in only or ())}

    from orchestrator.report.terminal.findings import print_view
    from orchestrator.workflows.sweep.run import run_sweep
    from orchestrator.workflows.sweep.session import Session

    with Session(
        address, jobs, tracking_uri, wait, slurm=slurm, retry_failed=retry_failed, explains=not no_explain
    ) as session:
        finished = run_sweep(session, matrix, kind="quick" if quick else "run", fresh=fresh, only=chosen)
    if as_json:
        options.print_json(finished.view.findings.to_dict())
    else:
        print_view(finished.view)
    if finished.problem:
        raise OrchError(finished.problem)
    if check:
        options.exit_by(finished.view.findings.verdict)


def register(app: typer.Typer) -> None:
    app.command()(run)
