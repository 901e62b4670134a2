from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options


def diff(
    good: Annotated[list[Path], typer.Option("--good", metavar="FILE", help="An environment that works. Repeatable.")],
    bad: Annotated[list[Path], typer.Option("--bad", metavar="FILE", help="One that doesn't. Repeatable.")],
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND]", help="The training command, for the matrix.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Where the matrix goes. Default: suspects.yaml."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List the suspects among environment descriptions, and write the matrix that would test them. Run nothing.

    FILE is the output of collect_env, pip freeze, pip list or conda list, a requirements file, an environment.yml,
    or an environment's folder.
    """
    import sys

    from orchestrator.errors import InputError
    from orchestrator.report.terminal.diff import print_diff
    from orchestrator.workflows import diff as workflow

    if command and ("--" not in sys.argv or sys.argv[sys.argv.index("--") + 1 :] != command):
        raise InputError(f"Put --good or --bad before {command[0]}, or `--` before the training command.")
    found = workflow.diff(good, bad, command=command or (), output=output)
    if as_json:
        options.print_json(found.to_dict())
    else:
        print_diff(found, good, bad, command or ())


def register(app: typer.Typer) -> None:
    app.command()(diff)
