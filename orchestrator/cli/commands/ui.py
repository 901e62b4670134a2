from typing import Annotated

import typer

from orchestrator.cli import options


def ui(
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The port, on 127.0.0.1. By default 5000, or else a free one.")
    ] = None,
    tracking_uri: options.TrackingUri = None,
) -> None:
    """Serve MLflow's UI on the store."""
    from orchestrator.workflows.ui import serve_ui

    serve_ui(tracking_uri, port, typer.echo)


def register(app: typer.Typer) -> None:
    app.command()(ui)
