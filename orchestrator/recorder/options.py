"""The flags of `orch record` and of the standalone recorder."""

from __future__ import annotations

import argparse
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Sequence

from orchestrator.errors import InputError
from orchestrator.redaction import redact

_MOST_SEEDS = 1000


@dataclass(frozen=True)
class Options:
    command: list[str]
    out: Path | None
    label: str | None
    seeds: list[int] | None
    steps: int | None
    metrics: dict[str, str | None]
    watch: list[list[int]]
    lead: bool
    follow: Path | None
    orders: list[dict[str, Any]]
    holds: list[str]  # of values, source, log and tensors
    curves_only: bool
    standalone: Path | None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{redact(message)}. The flags go before `--`, and `{self.prog} --help` lists them.")


def parse(words: Sequence[str], program: str) -> Options:
    parser = _Parser(
        prog=program,
        usage="%(prog)s [FLAGS] -- COMMAND",
        allow_abbrev=False,
        description="Runs a training command here, and writes a recording that orch can compare on another machine.",
    )
    add = parser.add_argument
    add("--out", "-o", type=Path, metavar="FILE", help="Where it goes. Default: recording.orch.")
    add("--label", metavar="NAME", help="What results call it. Default: the file's name.")
    seeding = parser.add_mutually_exclusive_group().add_argument
    seeding("--seeds", type=_seeds, metavar="N", help="Run once for each seed: a count, or a list such as 0,3,7.")
    seeding("--seed", type=_seed, dest="seeds", metavar="N", help="Run once, with this seed.")
    add("--steps", type=_count, metavar="N", help="Stop each run after N optimizer steps.")
    add("--metric", type=_metric, action="append", metavar="NAME[=REGEX]", help="Also keep a number that it prints.")
    add("--watch", type=_windows, metavar="STEPS", help="Record steps such as 4997-5004 in detail, and then stop.")
    add(
        "--lead",
        action="store_true",
        help="Include what --follow needs: weights, gradients, random numbers and some data.",
    )
    add("--follow", type=Path, metavar="FILE", help="Run in lockstep with a recording that was made with --lead.")
    add("--orders", type=_orders, action="append", metavar="JSON", help="A further short run that orch asked for.")
    add("--curves-only", action="store_true", help="Follow no line and no operator.")
    for name, what in (
        ("values", "single numbers, small tensors, file names and hashes of texts, which give some of your data away"),
        ("source", "the Python files that ran"),
        ("log", "what the command prints"),
        ("tensors", "the inputs of the operators that --orders cuts out, and all that --with-values does"),
    ):
        add(f"--with-{name}", action="append_const", const=name, dest="holds", help=f"Include {what}.")
    if not program.endswith(".pyz"):
        add("--standalone", type=Path, metavar="FILE", help="Write the recorder as one file for any Python 3.8+.")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    given = parser.parse_args(words)
    holds = {*(given.holds or ()), *["tensors"] * given.lead}
    options = Options(
        command=given.command[given.command[:1] == ["--"] :],
        out=given.out,
        label=given.label,
        seeds=given.seeds,
        steps=given.steps,
        metrics=dict(given.metric or ()),
        watch=given.watch or [],
        lead=given.lead,
        follow=given.follow,
        orders=given.orders or [],
        holds=sorted(holds | {"values"} if "tensors" in holds else holds),
        curves_only=given.curves_only,
        standalone=getattr(given, "standalone", None),
    )
    _check(options, program)
    return options


def _check(options: Options, program: str) -> None:
    if bool(options.command) == bool(options.standalone):
        wrong = "--standalone runs no command" if options.command else "There is no command to record"
        raise InputError(f"{wrong}. Write: {program} --out here.orch -- python train.py")
    if options.follow and (options.watch or options.seeds or options.steps or options.lead):
        raise InputError(
            "--follow has its seed and steps from its file. Give it no --lead, --watch, --seed or --steps."
        )
    if options.follow and "values" not in options.holds:
        raise InputError(
            "Lockstep compares small tensors too, such as a batch's labels, and the recording then gives them away. "
            "If it may, add --with-values to --follow."
        )
    if options.lead and len(options.seeds or ()) > 1:
        raise InputError("--lead keeps one run's tensors. Give --seed N in place of --seeds.")


def _count(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()) or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number from {least} to 999999999")
    return int(text)


def _seed(text: str) -> list[int]:
    return [_count(text, least=0)]


def _seeds(text: str) -> list[int]:
    if "," in text:
        return list(dict.fromkeys(_count(word, least=0) for word in text.split(",") if word.strip())) or _seed(text)
    if _count(text) > _MOST_SEEDS:
        raise argparse.ArgumentTypeError(f"{text} is a count, and over the limit of {_MOST_SEEDS}. Did you mean --seed")
    return list(range(int(text)))


def _metric(text: str) -> tuple[str, str | None]:
    name, _, expression = text.partition("=")
    try:
        re.compile(expression)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{expression!r} is no regular expression: {error}") from None
    if not name.strip():
        raise argparse.ArgumentTypeError("it needs a name, such as accuracy")
    return name.strip(), expression or None


def _windows(text: str) -> list[list[int]]:
    """One step stands for the step before it too, whose update it starts from."""
    windows = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,9})(?:(?:-|:|\.\.)([0-9]{1,9}))?\s*", part)
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise argparse.ArgumentTypeError(f"{part!r} is no step, nor a range such as 4997-5004")
        windows.append([int(found[1]), int(found[2])] if found[2] else [max(int(found[1]) - 1, 0), int(found[1])])
    return windows


def _orders(text: str) -> dict[str, Any]:
    try:
        orders = json.loads(text)
        if all(name in ("lines", "operators") and isinstance(part, dict) for name, part in orders.items()):
            return dict(orders)
    except (ValueError, AttributeError):
        pass
    raise argparse.ArgumentTypeError("it isn't as orch printed it. Paste it again, with its quotes")
