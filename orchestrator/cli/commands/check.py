from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.cli.matrices import matrix_from
from orchestrator.errors import InputError
from orchestrator.records.checks import BUDGET


def check(
    words: options.Words = None,
    settings: options.Settings = None,
    axes: options.Axes = None,
    steps: Annotated[
        int | None, typer.Option("--steps", min=1, metavar="N", help="Check this many steps, however long it takes.")
    ] = None,
    budget: Annotated[
        float, typer.Option("--budget", metavar="SECONDS", help="Without --steps: how long the script may train.")
    ] = BUDGET,
    as_json: options.Json = False,
    junit: options.Junit = None,
    fresh: options.Fresh = False,
    jobs: options.Jobs = None,
    address: options.Address = None,
    slurm: options.Slurm = False,
    wait: options.Wait = 0,
) -> None:
    """Look for mistakes in one run, with nothing to compare it with.

    The status is 0 for passed, 1 for failed and 3 for inconclusive.
    """
    if not (words or axes):
        raise InputError("Give the training command, or a matrix file: orch check -- python train.py")
    matrix = matrix_from(words, [*(settings or ()), *[f"steps={steps}"] * (steps is not None)], axes, None)

    from orchestrator.report.exports.check_junit import render_checks
    from orchestrator.report.exports.formats import write_to_file
    from orchestrator.report.terminal.checks import print_checks
    from orchestrator.workflows.check import check_matrix
    from orchestrator.workflows.sweep.session import Session

    with Session(address, jobs, wait=wait, slurm=slurm, retry_failed=True) as session:
        result = check_matrix(session, matrix, budget, fresh=fresh)
    if as_json:
        options.print_json(result.to_dict())
    else:
        print_checks(result, matrix.folders)
    if junit:
        write_to_file([render_checks(result, matrix.name)], junit)
    options.exit_by(result.verdict)


def register(app: typer.Typer) -> None:
    app.command()(check)
