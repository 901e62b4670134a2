import sys
from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.cli.matrices import split_words
from orchestrator.errors import InputError

_END = "FILE|AXIS=VALUE"


def bisect(
    words: options.Words = None,
    good: Annotated[
        list[str] | None,
        typer.Option("--good", metavar=_END, help="Where it works: an environment, or a value such as torch=1.13.1."),
    ] = None,
    bad: Annotated[
        list[str] | None, typer.Option("--bad", metavar=_END, help="Where it doesn't. Both flags can be repeated.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option("--metric", metavar="NAME", help="Judge by this alone. Default: every outcome.")
    ] = None,
    settings: options.Settings = None,
    axes: options.Axes = None,
    seeds: options.Seeds = None,
    budget: Annotated[
        float | None, typer.Option("--budget", min=0, metavar="SECONDS", help="Start no more trials after so long.")
    ] = None,
    fresh: options.Fresh = False,
    no_explain: options.NoExplain = False,
    as_json: options.Json = False,
    check: options.Check = False,
    jobs: options.Jobs = None,
    address: options.Address = None,
    slurm: options.Slurm = False,
    wait: options.Wait = 0,
    tracking_uri: options.TrackingUri = None,
) -> None:
    """Find the release or commit between a good and a bad end. Run again, it resumes."""
    if not words:
        raise InputError("Give a matrix file or a command: --good old.txt --bad new.txt -- python train.py")
    path, command = split_words(words)

    from orchestrator.workflows.bisect.sides import read_question

    question = read_question(
        path, good or (), bad or (), settings=settings or (), axes=axes or (), seeds=seeds, command=command
    )

    from orchestrator.report.terminal.bisection import print_bisection
    from orchestrator.workflows.bisect.run import answer
    from orchestrator.workflows.sweep.session import Session

    with Session(address, jobs, tracking_uri, wait, slurm=slurm, explains=not no_explain) as session:
        result = answer(session, question, budget=budget, metric=metric, fresh=fresh, arguments=sys.argv[2:])
    if as_json:
        options.print_json(result.to_dict())
    else:
        print_bisection(result, question.matrix.folders)
    if check:
        options.exit_by(result.verdict)


def register(app: typer.Typer) -> None:
    app.command()(bisect)
