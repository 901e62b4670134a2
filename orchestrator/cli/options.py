"""The flags that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from orchestrator.records.plain import strict_json
from orchestrator.records.signals import signal_of

Words = Annotated[
    list[str] | None,
    typer.Argument(metavar="[MATRIX] [-- COMMAND]", help="A matrix file, or the training command after `--`."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a matrix key, as in seeds=3 or inputs.data=PATH."),
]
Axes = Annotated[list[str] | None, typer.Option("--axis", metavar="NAME=A,B", help="An axis and its values.")]
Seeds = Annotated[str | None, typer.Option("--seeds", metavar="N", help="A count, a list such as 0,3,7, or auto.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result alone, as JSON.")]
Junit = Annotated[
    Path | None, typer.Option("--junit", metavar="FILE", help="Also write the result there, as JUnit XML.")
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Start over: resolve and run everything again.")]
Check = Annotated[
    bool, typer.Option("--check", help="Exit with status 1 if a difference is found, and 3 if there is no answer.")
]
NoExplain = Annotated[bool, typer.Option("--no-explain", help="Skip the replays that find the line at fault.")]
ExplainBudget = Annotated[
    float, typer.Option("--explain-budget", metavar="SECONDS", help="How long the search for a cause may take.")
]
Jobs = Annotated[int | None, typer.Option("--jobs", "-j", min=1, metavar="N", help="Run at most N cells at once.")]
Address = Annotated[
    str | None, typer.Option("--address", help="A Ray cluster. Default: RAY_ADDRESS, or a private Ray on loopback.")
]
Slurm = Annotated[bool, typer.Option("--slurm", help="Run the cells in Slurm jobs, which orch submits and cancels.")]
Wait = Annotated[
    float, typer.Option("--wait", min=0, metavar="SECONDS", help="How long to wait for a cluster to add missing nodes.")
]
TrackingUri = Annotated[
    str | None, typer.Option("--tracking-uri", help="MLflow's address. Default: MLFLOW_TRACKING_URI, or SQLite.")
]


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(strict_json(result), indent=2, allow_nan=False))


def exit_by(verdict: str) -> NoReturn:
    raise typer.Exit(signal_of(verdict).value)
