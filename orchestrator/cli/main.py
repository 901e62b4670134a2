"""The `orch` command: gathers the subcommands and turns errors into exit statuses."""

import pkgutil
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from orchestrator import __version__
from orchestrator.cli import commands
from orchestrator.cli.overview import Overview
from orchestrator.errors import OrchError
from orchestrator.redaction import redact


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"orch {__version__}")
        raise typer.Exit


def _top_level(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """git bisect for training runs. orch runs your PyTorch script, unmodified, and answers three questions."""
    from orchestrator.workflows.clean import remove_leftovers

    remove_leftovers()


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=Overview,
        callback=_top_level,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def main() -> None:
    # A scheduler's SIGTERM gets the same clean-up as Ctrl-C. A script's `orch ... &` would start with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        build_app()(prog_name="orch")
    except OrchError as error:
        print(f"orch: {redact(str(error))}", file=sys.stderr)
        sys.exit(error.status)
    except KeyboardInterrupt:
        sys.exit(130)
