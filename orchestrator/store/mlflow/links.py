"""Addresses in MLflow's UI. Without `workflowType`, a fresh browser lands on its GenAI pages, which show no runs."""

from urllib.parse import quote, urlencode

from orchestrator.files import digest
from orchestrator.store.mlflow.client import is_server
from orchestrator.store.mlflow.ledger import Ledger, load_ledger
from orchestrator.store.sweeps import Sweep

_TRAINING_RUNS = {"workflowType": "machine_learning"}


def ui_address(uri: str) -> str:
    """Empty for a store that `orch ui` serves, since its port isn't known until then."""
    return uri.replace("***@", "").partition("?")[0].rstrip("/") if is_server(uri) else ""


def sweep_link(sweep: Sweep, uri: str, address: str | None = None) -> str | None:
    """The sweep's cells, with their curves. None if MLflow doesn't have it."""
    if (experiment := load_ledger(sweep.folder, uri).experiment_id) is None:
        return None
    return f"{address or ui_address(uri)}/{curves_route(sweep, experiment)}"


def curves_route(sweep: Sweep, experiment: str) -> str:
    cells = f"tags.`orch.key` = '{digest(sweep.id)}' and tags.`orch.cell` != ''"
    # In any order but by date, MLflow doesn't fold the cells into their parent. It draws the first ten.
    order = {"orderByKey": "params.`seed`", "orderByAsc": "true"}
    query = urlencode({**_TRAINING_RUNS, "compareRunsMode": "CHART", "searchFilter": cells, **order}, quote_via=quote)
    return f"#/experiments/{experiment}/runs?{query}"


def report_link(sweep: Sweep, uri: str, address: str) -> str | None:
    """The report among the artifacts of the sweep's parent run. None if MLflow doesn't have it."""
    ledger = load_ledger(sweep.folder, uri)
    return f"{address}/{report_route(ledger)}" if ledger.report and ledger.published else None


def report_route(ledger: Ledger) -> str:
    run = f"#/experiments/{ledger.experiment_id}/runs/{ledger.parent_run}"
    return f"{run}/artifacts/{quote(ledger.report or '')}?{urlencode(_TRAINING_RUNS)}"


def cell_links(sweep: Sweep, uri: str) -> dict[str, str]:
    ledger = load_ledger(sweep.folder, uri)
    runs = f"{ui_address(uri)}/#/experiments/{ledger.experiment_id}/runs"
    return {cell: f"{runs}/{run}/model-metrics?{urlencode(_TRAINING_RUNS)}" for cell, run in ledger.runs.items()}
