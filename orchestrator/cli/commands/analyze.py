from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.errors import InputError


def analyze(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SWEEP | PATH...]",
            help="A stored sweep, or paths and globs of recordings, tables or logs. Default: the last.",
        ),
    ] = None,
    good: Annotated[
        list[str] | None, typer.Option("--good", metavar="PATH", help="Logs of the good side. It may be repeated.")
    ] = None,
    bad: Annotated[
        list[str] | None, typer.Option("--bad", metavar="PATH", help="Logs of the bad side. It may be repeated.")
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
    """Give the verdict on a stored sweep, recordings, tables, logs or an MLflow experiment. Nothing is run."""
    sources, good, bad = sources or [], good or [], bad or []
    paths = [*sources, *good, *bad]
    if paths and experiment:
        raise InputError(f"Give {paths[0]} or --experiment {experiment}, not both.")
    names = [name.strip() for listed in axes or () for name in listed.split(",") if name.strip()]
    gaps = dict(map(_tolerance, tolerance or ()))
    seed_name, step_name = (None if word.lower() in ("none", "") else word for word in (seed, step))
    if report and any(report.resolve() == Path(path).resolve() for path in paths):
        raise InputError(f"--report {report} would overwrite the table. Name another file.")

    from orchestrator.readers.logs.finding import Wanted
    from orchestrator.report.terminal.findings import print_view
    from orchestrator.workflows import analyze as workflow
    from orchestrator.workflows.recordings.gathering import recordings_among

    if experiment:
        view = workflow.view_experiment(experiment, tracking_uri, names, metric=metric, seed=seed_name, tolerance=gaps)
    elif recordings := recordings_among(paths):
        wanted = Wanted(axes=names, metric=metric, seed=seed_name, step=step_name)
        view = workflow.view_of_recordings(recordings, wanted, gaps, tracking_uri)
    elif paths and (good or bad or sources[1:] or not workflow.names_a_sweep(paths[0])):
        wanted = Wanted(axes=names, metric=metric, seed=seed_name, step=step_name)
        view = workflow.view_files(sources, good, bad, wanted, gaps)
    elif names or (seed, step) != ("auto", "auto"):
        raise InputError("--axes, --seed and --step are for a table or an experiment. Name the file, or --experiment.")
    else:
        view = workflow.view_sweep(next(iter(sources), None), metric=metric, tolerance=gaps)
    if report or metric or not (view.findings.report and Path(view.findings.report).exists()):
        view = workflow.with_report(view, report)
    if as_json:
        options.print_json(view.findings.to_dict())
    else:
        print_view(view)
    if check:
        options.exit_by(view.findings.verdict)


def _tolerance(word: str) -> tuple[str, float]:
    metric, _, gap = word.rpartition("=")
    try:
        return metric or "*", float(gap)
    except ValueError:
        raise InputError(f"--tolerance {word}: write a number, as in 0.01 or test_loss=0.01.") from None


def register(app: typer.Typer) -> None:
    app.command()(analyze)
