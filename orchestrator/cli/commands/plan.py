import typer

from orchestrator.cli import options
from orchestrator.cli.matrices import matrix_from


def plan(
    words: options.Words = None,
    settings: options.Settings = None,
    axes: options.Axes = None,
    seeds: options.Seeds = None,
    address: options.Address = None,
    as_json: options.Json = False,
) -> None:
    """List a matrix's cells, environments and nodes. Run nothing."""
    from orchestrator.report.terminal.listings import print_plan
    from orchestrator.workflows.sweep.preview import preview

    listing = preview(matrix_from(words, settings, axes, seeds), address)
    (options.print_json if as_json else print_plan)(listing)


def register(app: typer.Typer) -> None:
    app.command()(plan)
