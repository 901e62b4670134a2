"""Reaches MLflow with its telemetry off and without its minutes of retries."""

import os
import re
import shutil
import uuid
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from orchestrator.errors import InputError
from orchestrator.files import cache_folder

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
FILE_STORE = {"MLFLOW_ALLOW_FILE_STORE": "true"}  # only ever used if the user names a folder
_DEFAULTS = {
    **FILE_STORE,
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_SQLITE = "sqlite:///"
_LIBRARIES = {
    "boto3": "boto3",
    "botocore": "boto3",
    "google": "google-cloud-storage",
    "azure": "azure-storage-blob azure-identity",
    "psycopg": "psycopg",
    "psycopg2": "psycopg2-binary",
    "pymysql": "pymysql",
}


def tracking_uri(chosen: str | None, home: Path) -> str:
    """The flag, else MLFLOW_TRACKING_URI, else SQLite in the store. A relative path is made absolute."""
    uri = chosen or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}{home / 'mlflow.db'}"
    if folder := file_store(uri):
        return folder.absolute().as_uri()
    return f"{_SQLITE}{path.absolute()}" if (path := sqlite_path(uri)) else uri


def sqlite_path(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) and "?" not in uri else None


def file_store(uri: str) -> Path | None:
    """The folder of a store such as ./mlruns."""
    if uri.startswith("file:"):
        return Path(unquote(urlsplit(uri).path))
    return None if is_databricks(uri) or re.match(r"[\w+.-]+:", uri) else Path(uri).expanduser()


def is_databricks(uri: str) -> bool:
    return bool(re.fullmatch(r"databricks(://.*)?", uri))


def experiment_name(uri: str, name: str) -> str:
    """Databricks knows an experiment by its path in the workspace."""
    if not is_databricks(uri) or name.startswith("/"):
        return name
    if not (folder := os.environ.get("ORCH_DATABRICKS_FOLDER", "")).startswith("/"):
        raise InputError("set ORCH_DATABRICKS_FOLDER to the folder for experiments, such as /Users/you@example.com")
    return f"{folder.rstrip('/')}/{name}"


def missing_library(error: BaseException) -> str | None:
    """The fix, if MLflow failed for want of the library for a store that the user chose."""
    if isinstance(error, ModuleNotFoundError) and (package := _LIBRARIES.get((error.name or "").partition(".")[0])):
        return f"its store needs a library: run `pip install {package}`"
    cause = error.__cause__ or error.__context__
    return missing_library(cause) if cause else None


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
