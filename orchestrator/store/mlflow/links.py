"""Addresses in MLflow's UI. Without `workflowType`, a fresh browser lands on its GenAI pages, which show no runs."""

from urllib.parse import quote, urlencode

from orchestrator.files import digest
from orchestrator.store.mlflow.client import is_server
from orchestrator.store.mlflow.ledger import load_ledger
from orchestrator.store.sweeps import Sweep

UI_ADDRESS = "http://127.0.0.1:5000"  # where `orch ui` serves by default
_TRAINING_RUNS = {"workflowType": "machine_learning"}


def ui_address(uri: str) -> str:
    return uri.replace("***@", "").partition("?")[0].rstrip("/") if is_server(uri) else UI_ADDRESS


def sweep_link(sweep: Sweep, uri: str, address: str | None = None) -> str | None:
    """The sweep's cells, with their curves. None if MLflow doesn't have it."""
    if (experiment := load_ledger(sweep.folder, uri).experiment_id) is None:
        return None
    cells = f"tags.`orch.key` = '{digest(sweep.id)}' and tags.`orch.cell` != ''"
    # In any order but by date, MLflow doesn't fold the cells into their parent. It draws the first ten.
    order = {"orderByKey": "params.`seed`", "orderByAsc": "true"}
    query = urlencode({**_TRAINING_RUNS, "compareRunsMode": "CHART", "searchFilter": cells, **order}, quote_via=quote)
    return f"{address or ui_address(uri)}/#/experiments/{experiment}/runs?{query}"


def cell_links(sweep: Sweep, uri: str) -> dict[str, str]:
    ledger = load_ledger(sweep.folder, uri)
    runs = f"{ui_address(uri)}/#/experiments/{ledger.experiment_id}/runs"
    return {cell: f"{runs}/{run}/model-metrics?{urlencode(_TRAINING_RUNS)}" for cell, run in ledger.runs.items()}
