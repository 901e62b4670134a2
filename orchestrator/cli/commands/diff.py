from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options


def diff(
    good: Annotated[
        list[Path] | None, typer.Option("--good", metavar="FILE", help="An environment that works. Repeatable.")
    ] = None,
    bad: Annotated[
        list[Path] | None, typer.Option("--bad", metavar="FILE", help="One that doesn't. Repeatable.")
    ] = None,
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
    a lock file, a recording, or an environment's folder. Two recordings need no flags: the good one comes first.
    """
    import sys

    from orchestrator.errors import InputError
    from orchestrator.recording_file import is_recording
    from orchestrator.report.terminal.diff import print_diff
    from orchestrator.workflows import diff as workflow

    if command and not (good or bad) and len(command) > 1 and all(map(is_recording, command[:2])):
        good, bad, command = [Path(command[0])], [Path(command[1])], command[2:]
    good, bad = good or [], bad or []
    if command and ("--" not in sys.argv or sys.argv[sys.argv.index("--") + 1 :] != command):
        raise InputError(f"Put --good or --bad before {command[0]}, or `--` before the training command.")
    found = workflow.diff(good, bad, command=command or (), output=output)
    if as_json:
        options.print_json(found.to_dict())
    else:
        print_diff(found, good, bad, command or ())


def register(app: typer.Typer) -> None:
    app.command()(diff)
