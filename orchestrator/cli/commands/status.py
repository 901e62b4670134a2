import sys
from typing import Annotated

import typer

from orchestrator.cli import options

_LINES_OF_EACH = 10


def status(
    sweep: Annotated[str | None, typer.Argument(help="A sweep's id or its matrix's name, to list its cells.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the stored sweeps, or one sweep's cells."""
    from orchestrator.report.terminal.listings import print_sweep, print_sweeps
    from orchestrator.store.sweeps import Store
    from orchestrator.workflows.status import store_status, sweep_status

    listing = sweep_status(Store().find(sweep)) if sweep else store_status(Store())
    (options.print_json if as_json else print_sweep if sweep else print_sweeps)(listing)


def logs(
    cell: Annotated[
        str | None,
        typer.Argument(help="A cell's id, values such as torch=2.0.1,seed=0, or a sweep. Default: the last."),
    ] = None,
    lines: Annotated[int | None, typer.Option("--lines", "-n", min=1, help="Only the last N lines.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing while the cell runs.")] = False,
) -> None:
    """Print a cell's log, or the ends of a sweep's logs."""
    from orchestrator.report.escaping import log_lines, printable
    from orchestrator.store.sweeps import Store
    from orchestrator.workflows.status import find_logs, log_end, log_pieces

    sweep, folders = find_logs(Store(), cell)
    for title, folder in folders.items():
        if title:
            print(printable(f"==> {title}"))
        if title or (lines and not follow):
            print(printable("\n".join(log_lines(log_end(folder), lines or _LINES_OF_EACH))))
        else:
            for piece in log_pieces(sweep, folder, follow=follow):
                sys.stdout.buffer.write(piece)
                sys.stdout.buffer.flush()


def register(app: typer.Typer) -> None:
    app.command()(status)
    app.command()(logs)
