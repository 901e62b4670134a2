import sys
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options


def report(
    sweep: Annotated[
        str | None, typer.Argument(help="A sweep's id, its folder or its matrix's name. Default: the last.")
    ] = None,
    asked: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="FORMAT", help="html, markdown, json, csv or junit. Default: by the file's name."
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file, not to standard output.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show a stored sweep's verdict again, or export it."""
    from orchestrator.report.exports import formats
    from orchestrator.report.terminal.screen import Screen
    from orchestrator.store.sweeps import Store
    from orchestrator.workflows.report import export, show

    asked = asked or ("json" if as_json else None)
    chosen = formats.choose_format(asked, output)
    found = Store().find(sweep)
    if output and str(output) != "-":
        formats.write_to_file(export(found, chosen), output)
        Screen(sys.stderr).line(f"Wrote {output}")
    # Megabytes of HTML are of no use in a terminal.
    elif not output and chosen == "html" and (not asked or sys.stdout.isatty()):
        show(found)
    else:
        formats.write_to_stdout(export(found, chosen))


def register(app: typer.Typer) -> None:
    app.command()(report)
