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
from orchestrator.report.escaping import printable
from orchestrator.store.mlflow.client import FILE_STORE, QUIET, is_server, sqlite_path, tracking_uri
from orchestrator.store.mlflow.ledger import load_ledger
from orchestrator.store.mlflow.links import report_link, sweep_link, ui_address
from orchestrator.store.mlflow.runs import grouping_advice
from orchestrator.store.sweeps import Store

HOST = "127.0.0.1"
_USUAL_PORT = 5000  # on a Mac, AirPlay has it


def serve_ui(chosen_uri: str | None, port: int | None, announce: Callable[[str], None]) -> None:
    """Serves until it is interrupted. With no `port`, on the usual one or, if that is taken, on any."""
    store = Store()
    uri = tracking_uri(chosen_uri, store.folder)
    if is_server(uri):
        address = ui_address(redact(uri))
        announce(f"Your MLflow server has the UI: {address}{_directions(store, uri, address)}")
        return
    if (database := sqlite_path(uri)) and not database.exists():
        raise InputError(f"There is no MLflow database at {database}. Run a sweep first, or set ORCH_HOME.")
    if port and _is_taken(port):
        raise InputError(f"Port {port} is in use. Choose another with --port.")
    port = port or free_port(_USUAL_PORT)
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
                    address = f"http://{HOST}:{port}"
                    announce(f"MLflow's UI is at {address} (Ctrl-C stops it){_directions(store, uri, address)}")
                    server.status()
                    break
        log.seek(0)
        raise OrchError("MLflow's server stopped:\n" + log.read()[-2000:].decode(errors="replace"))


def _directions(store: Store, uri: str, address: str) -> str:
    """The way to the latest sweep that MLflow has."""
    for sweep in store.sweeps():
        if curves := sweep_link(sweep, uri, address):
            ledger = load_ledger(sweep.folder, uri)
            verdict = f": {ledger.tags['verdict']}" if "verdict" in ledger.tags else ""
            lines = [f"\n\nThe latest sweep is {sweep.id}{verdict}."]
            lines += [f"  Report: {link}"] if (link := report_link(sweep, uri, address)) else []
            lines += [f"  As a file: {sweep.report_path}"] if sweep.report_path.exists() else []
            lines += [f"  Curves: {curves}", f"Above the curves, {grouping_advice(sweep, ledger)}"]
            return printable("\n".join(lines))
    return ""


def free_port(preferred: int) -> int:
    if not _is_taken(preferred):
        return preferred
    with socket.create_server((HOST, 0)) as spare:
        return int(spare.getsockname()[1])


def _is_taken(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
