from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.errors import InputError

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet")


def analyze(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[SWEEP | FILE]",
            help="A stored sweep, or a CSV, TSV, JSON Lines or Parquet file. Default: the last sweep.",
        ),
    ] = None,
    experiment: Annotated[
        str | None, typer.Option("--experiment", metavar="NAME", help="An MLflow experiment.")
    ] = None,
    axes: Annotated[
        list[str] | None, typer.Option("--axes", metavar="A,B", help="The columns or params that may be to blame.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option("--metric", metavar="NAME", help="Judge this alone. Default: every outcome.")
    ] = None,
    seed: Annotated[
        str, typer.Option("--seed", metavar="NAME", help="The seed's column or param, or none for independent runs.")
    ] = "auto",
    step: Annotated[str, typer.Option("--step", metavar="NAME", help="The step's column, or none.")] = "auto",
    tolerance: Annotated[
        list[str] | None,
        typer.Option(
            "--tolerance", metavar="[METRIC=]GAP", help="The gap that doesn't matter. Default: the seed spread."
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option("--report", metavar="FILE", help="Where to write the page. Default: in the store.")
    ] = None,
    as_json: options.Json = False,
    check: options.Check = False,
    tracking_uri: options.TrackingUri = None,
) -> None:
    """Give the verdict on a stored sweep, a table of runs or an MLflow experiment. Nothing is run."""
    if source and experiment:
        raise InputError(f"Give {source} or --experiment {experiment}, not both.")
    names = [name.strip() for listed in axes or () for name in listed.split(",") if name.strip()]
    gaps = dict(map(_tolerance, tolerance or ()))
    seed_name, step_name = (None if word.lower() in ("none", "") else word for word in (seed, step))
    if source and report and report.resolve() == Path(source).resolve():
        raise InputError(f"--report {report} would overwrite the table. Name another file.")

    from orchestrator.report.terminal.findings import print_view
    from orchestrator.workflows import analyze as workflow

    if experiment:
        view = workflow.view_experiment(experiment, tracking_uri, names, metric=metric, seed=seed_name, tolerance=gaps)
    elif source and _is_table(Path(source), bool(names)):
        view = workflow.view_table(source, names, metric=metric, seed=seed_name, step=step_name, tolerance=gaps)
    elif names or (seed, step) != ("auto", "auto"):
        raise InputError("--axes, --seed and --step are for a table or an experiment. Name the file, or --experiment.")
    else:
        view = workflow.view_sweep(source, metric=metric, tolerance=gaps)
    if report or metric or not (view.findings.report and Path(view.findings.report).exists()):
        view = workflow.with_report(view, report)
    if as_json:
        options.print_json(view.findings.to_dict())
    else:
        print_view(view)
    if check and view.findings.verdict == "diverged":
        raise typer.Exit(1)


def _is_table(path: Path, has_axes: bool) -> bool:
    """A sweep may be named by its folder or its matrix file."""
    suffix = path.suffix.lower()
    return (
        not path.is_dir()
        and suffix not in (".yaml", ".yml")
        and (has_axes or path.exists() or suffix in _TABLE_SUFFIXES)
    )


def _tolerance(word: str) -> tuple[str, float]:
    metric, _, gap = word.rpartition("=")
    try:
        return metric or "*", float(gap)
    except ValueError:
        raise InputError(f"--tolerance {word}: write a number, as in 0.01 or test_loss=0.01.") from None


def register(app: typer.Typer) -> None:
    app.command()(analyze)
