"""Reaches MLflow with its telemetry off and without its minutes of retries."""

import os
import shutil
import uuid
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from orchestrator.files import cache_folder

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_SQLITE = "sqlite:///"


def tracking_uri(chosen: str | None, home: Path) -> str:
    """The flag, else MLFLOW_TRACKING_URI, else SQLite in the store. A relative SQLite path is made absolute."""
    uri = chosen or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}{home / 'mlflow.db'}"
    return f"{_SQLITE}{path.absolute()}" if (path := sqlite_path(uri)) else uri


def sqlite_path(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) and "?" not in uri else None


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def connect(uri: str) -> Any:
    """An `MlflowClient`. This imports MLflow, which takes seconds."""
    os.environ.update({**_DEFAULTS, **os.environ, **QUIET})
    from mlflow import MlflowClient

    return MlflowClient(tracking_uri=uri)


def create_database(path: Path) -> None:
    """Copies an empty database from the cache, since MLflow takes seconds to migrate a new one."""
    template = cache_folder() / "mlflow" / f"empty-{version('mlflow')}.db"
    for folder in (template.parent, path.parent):
        folder.mkdir(parents=True, exist_ok=True)
    with FileLock(template.with_suffix(".lock")):
        if not template.exists():
            scratch = template.with_name(f"{uuid.uuid4().hex}.tmp")
            connect(f"{_SQLITE}{scratch}").search_experiments(max_results=1)
            scratch.replace(template)
    with FileLock(path.with_name(f"{path.name}.lock")):
        if not path.exists():
            scratch = path.with_name(f"{path.name}.tmp")
            shutil.copyfile(template, scratch)
            scratch.replace(path)
