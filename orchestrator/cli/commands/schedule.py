import sys
from enum import StrEnum
from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.cli.commands.nightly import Budget, EnvFile, Matrices
from orchestrator.errors import InputError


class Scheduler(StrEnum):
    cron = "cron"
    systemd = "systemd"
    launchd = "launchd"
    github = "github"


def schedule(
    matrices: Matrices,
    at: Annotated[str, typer.Option(metavar="HH:MM", help="Local time; UTC for github.")] = "02:00",
    scheduler: Annotated[
        Scheduler | None, typer.Option("--with", case_sensitive=False, help="Default: launchd on macOS, else cron.")
    ] = None,
    install: Annotated[bool, typer.Option("--install", help="Add or replace these matrices' entry.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take their entry out.")] = False,
    settings: options.Settings = None,
    seeds: options.Seeds = None,
    budget: Budget = None,
    env_file: EnvFile = None,
    as_json: options.Json = False,
    jobs: options.Jobs = None,
    address: options.Address = None,
    slurm: options.Slurm = False,
    tracking_uri: options.TrackingUri = None,
) -> None:
    """Print, install or remove a scheduler's file that runs `orch nightly` every day."""
    if install and remove:
        raise InputError("Give --install or --remove, not both.")
    chosen = scheduler.value if scheduler else "launchd" if sys.platform == "darwin" else "cron"
    passed_on = [
        *(("--set", setting) for setting in settings or ()),
        ("--seeds", seeds),
        ("--budget", budget),
        ("--env-file", env_file and env_file.resolve()),
        ("--jobs", jobs),
        ("--address", address),
        ("--tracking-uri", tracking_uri),
    ]
    flags = [word for flag, value in passed_on if value is not None for word in (flag, str(value))]
    flags += ["--slurm"] if slurm else []

    from orchestrator.records.plain import strict_json
    from orchestrator.report.terminal.progress import say
    from orchestrator.workflows.schedule import run
    from orchestrator.workflows.schedule.jobs import make_job

    done = run.schedule(
        make_job(matrices, at, flags),
        chosen,
        "install" if install else "remove" if remove else "print",
        settings=settings or (),
        seeds=seeds,
        env_file=env_file,
    )
    if as_json:
        options.print_json({"format": 1, "scheduler": chosen, **strict_json(done)})
        return
    if not install:
        named = len(done.files) > 1
        print(
            "\n".join(f"# {name}\n{text}" if named else text for name, text in done.files.items()), end="", flush=True
        )
    for note in done.notes:
        say(str(note))


def register(app: typer.Typer) -> None:
    app.command()(schedule)
