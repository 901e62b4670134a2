import sys
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.errors import InputError


def report(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SWEEP | RECORDING...]",
            help="A sweep's id, folder or matrix name, or recordings. Default: the last sweep.",
        ),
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
    """Show the verdict on a stored sweep or on recordings, or export it."""
    from orchestrator.report.exports import formats
    from orchestrator.report.terminal.screen import Screen
    from orchestrator.store.sweeps import Store
    from orchestrator.workflows.recordings.gathering import recordings_among
    from orchestrator.workflows.report import export, show

    asked = asked or ("json" if as_json else None)
    chosen = formats.choose_format(asked, output)
    names = names or []
    if recordings := recordings_among(names):
        from orchestrator.workflows.recordings.verdict import view_recordings

        if output and any(output.resolve() == Path(name).resolve() for name in recordings):
            raise InputError(f"--output {output} would replace a recording. Name another file.")
        names = [str(view_recordings(recordings).findings.sweep)]
    if names[1:]:
        raise InputError(f"orch report takes one sweep, or recordings, and got {len(names)} names.")
    found = Store().find(next(iter(names), None))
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
