"""What `orch --help` lists: the three questions, and then the other commands by what they are for."""

from dataclasses import dataclass
from typing import Any

from typer.core import TyperGroup


@dataclass(frozen=True)
class Section:
    title: str
    commands: dict[str, str]  # each line fits an 80-column terminal
    example: str = ""


SECTIONS = (
    Section(
        "Does it matter, and which axis?",
        {
            "run": "Vary versions, devices or precision; judge against seed noise.",
            "bisect": "Then find the release or commit that brought the difference.",
        },
        "orch run --axis precision=fp32,bf16 -- python train.py",
    ),
    Section(
        "Are these two the same, and if not, why?",
        {"verify": "Compare a change, a resume or a port with the original."},
        "orch verify -- python train.py    # your edits against the last commit",
    ),
    Section(
        "Is this one right?",
        {"check": "Find mistakes in one run, with nothing to compare it with."},
        "orch check -- python train.py",
    ),
    Section(
        "Runs that were made elsewhere:",
        {
            "record": "Record a run into one file, to compare it with another machine's.",
            "analyze": "Give the verdict on recordings, logs, tables or MLflow runs.",
            "diff": "List the suspects between two environments, and run nothing.",
        },
    ),
    Section(
        "After a run:",
        {
            "report": "Show a stored answer again, or write it in another format.",
            "compare": "Show where two stored runs first differ, layer by layer.",
            "explain": "Find the cause for stored runs; --prove tries a fix.",
            "status": "List the stored sweeps, or the runs of one.",
            "logs": "Print what a run printed.",
            "ui": "Browse the curves in MLflow.",
            "export": "Write a stored sweep into one file, to send it.",
            "clean": "Remove old sweeps.",
        },
    ),
    Section(
        "Every night:",
        {
            "nightly": "Run a matrix against its baseline, and bisect a regression.",
            "accept": "Make the last night the baseline.",
            "schedule": "Have cron, systemd, launchd or GitHub run `orch nightly`.",
        },
    ),
    Section(
        "Setting up:",
        {
            "init": "Copy the example scripts and matrix files into a folder.",
            "plan": "List what `orch run` would run, and run nothing.",
            "schema": "Print the JSON Schema of a matrix file, for editors.",
            "doctor": "Test that each device and precision trains correctly.",
            "nodes": "List the machines that can run your script.",
            "node": "Make this machine part of a Ray cluster: `orch node start`.",
        },
    ),
)


class Overview(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        for section in SECTIONS:
            formatter.write(f"\n{section.title}\n")
            for name, line in section.commands.items():
                formatter.write(f"  {name:<10}{line}\n")
            if section.example:
                formatter.write(f"    $ {section.example}\n")
        with formatter.section("Options"):
            formatter.write_dl([row for option in self.get_params(ctx) if (row := option.get_help_record(ctx))])
        formatter.write("\n`orch COMMAND --help` lists a command's flags.\n")
