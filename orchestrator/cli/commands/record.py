from typing import Any

import typer
from typer.core import TyperCommand


class _WithItsOwnFlags(TyperCommand):
    """The standalone recorder has no Typer, and both must take the same words."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.args = list(args)
        return ctx.args


def record(context: typer.Context) -> None:
    """Record a run, to compare it with one from another machine. --standalone needs no orch there."""
    from orchestrator.recorder.main import main_and_exit

    main_and_exit(context.args)


def register(app: typer.Typer) -> None:
    app.command(cls=_WithItsOwnFlags)(record)
