import sys
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options


def export(
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FILE", help="The recording to write, such as here.orch.")
    ],
    sweep: Annotated[
        str | None, typer.Argument(help="A sweep's id, its folder or its matrix's name. Default: the last.")
    ] = None,
    with_values: Annotated[
        bool, typer.Option("--with-values", help="Include single numbers and small tensors, which give data away.")
    ] = False,
    with_source: Annotated[bool, typer.Option("--with-source", help="Include the Python files that ran.")] = False,
    with_log: Annotated[bool, typer.Option("--with-log", help="Include what the cells printed.")] = False,
    no_explain: Annotated[bool, typer.Option("--no-explain", help="Skip the replays that record lines.")] = False,
    jobs: options.Jobs = None,
    address: options.Address = None,
) -> None:
    """Write a stored sweep as a recording: one file to send, with none of your data, source text or log."""
    from orchestrator.phrases import counted
    from orchestrator.recorder.writing import contents
    from orchestrator.report.terminal.screen import Screen
    from orchestrator.workflows.recordings import export as workflow
    from orchestrator.workflows.sweep.session import Session

    holds = ["log"] * with_log + ["source"] * with_source + ["values"] * with_values
    with Session(address, jobs) as session:
        recording = workflow.export(session, sweep, out, holds=holds, explain=not no_explain)
    runs = counted(sum(not run.is_look for run in recording.runs), "run")
    Screen(sys.stderr).line(f"Wrote {out}, with {runs}. {contents(holds)}")


def register(app: typer.Typer) -> None:
    app.command()(export)
