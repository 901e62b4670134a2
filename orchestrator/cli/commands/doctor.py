from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.errors import InputError, OrchError


def doctor(
    path: Annotated[
        Path | None, typer.Argument(metavar="[MATRIX]", help="Check just this matrix's environments and devices.")
    ] = None,
    settings: options.Settings = None,
    as_json: options.Json = False,
    jobs: options.Jobs = None,
    address: options.Address = None,
) -> None:
    """Train a few steps with a known answer on each node, backend, precision and runtime."""
    from orchestrator.matrix.loading import load_matrix
    from orchestrator.report.terminal.doctor import print_checkups
    from orchestrator.workflows.doctor.run import run_doctor

    if settings and not path:
        raise InputError("--set changes a matrix, so name one: orch doctor MATRIX --set KEY=VALUE")
    checkups = run_doctor(load_matrix(path, settings=settings or ()) if path else None, address=address, jobs=jobs)
    statuses = {checkup.status for checkup in checkups}
    if as_json:
        options.print_json({"format": 1, "ok": statuses - {"skipped"} == {"ok"}, "checks": checkups})
    else:
        print_checkups(checkups)
    if "failed" in statuses:
        raise typer.Exit(1)
    if "ok" not in statuses:
        raise OrchError("Nothing could be checked: no node can run any of it.")


def register(app: typer.Typer) -> None:
    app.command()(doctor)
