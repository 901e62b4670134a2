"""`orch ui`: MLflow's own UI on the store, on loopback."""

import os
import select
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress

from orchestrator.errors import InputError, OrchError
from orchestrator.execution.guarded import Guarded, Interrupted
from orchestrator.owned_folders import OwnedFolder
from orchestrator.redaction import redact
from orchestrator.store.mlflow.client import FILE_STORE, QUIET, is_server, sqlite_path, tracking_uri
from orchestrator.store.mlflow.links import sweep_link, ui_address
from orchestrator.store.sweeps import Store

HOST = "127.0.0.1"


def serve_ui(chosen_uri: str | None, port: int, announce: Callable[[str], None]) -> None:
    """Serves until it is interrupted."""
    store = Store()
    uri = tracking_uri(chosen_uri, store.folder)
    if is_server(uri):
        announce(f"Your MLflow server has the UI: {_landing_page(store, uri, ui_address(redact(uri)))}")
        return
    if (database := sqlite_path(uri)) and not database.exists():
        raise InputError(f"There is no MLflow database at {database}. Run a sweep first, or set ORCH_HOME.")
    if _is_taken(port):
        raise InputError(f"Port {port} is in use. Choose another with --port.")
    store.create()
    variables = os.environ | QUIET | FILE_STORE
    variables |= {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": uri}
    # With nothing else on its PATH, the server finds no container engine to call.
    variables["PATH"] = os.path.dirname(sys.executable)
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    with tempfile.TemporaryFile() as log:
        scratch = OwnedFolder("orch-ui-").path
        server = Guarded(command, variables=variables, folder=store.folder, scratch=scratch, output=log.fileno())
        with closing(server), suppress(Interrupted):
            while not select.select([server], [], [], 0.2)[0]:
                if _is_taken(port):
                    announce(
                        f"MLflow's UI is at {_landing_page(store, uri, f'http://{HOST}:{port}')} (Ctrl-C stops it)"
                    )
                    server.status()
                    break
        log.seek(0)
        raise OrchError("MLflow's server stopped:\n" + log.read()[-2000:].decode(errors="replace"))


def _landing_page(store: Store, uri: str, address: str) -> str:
    """The latest sweep that MLflow has."""
    latest = sorted(store.sweeps(), key=lambda sweep: sweep.manifest.created, reverse=True)
    return next(filter(None, (sweep_link(sweep, uri, address) for sweep in latest)), address)


def _is_taken(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
