"""Keeps orch's own runs out of the user's W&B and MLflow. TensorBoard's files are written like any others."""

from __future__ import annotations

import os
import sys

from ..process.imports import after_import
from .native import own_folder
from .places import FOLDER, variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_IS_TRIAL = bool(variable("ORCH_PROBE_TRIAL"))
_READING = ("get_", "search_", "list_")


def follow_trackers() -> None:
    after_import("wandb", _redirect_wandb)
    if _IS_TRIAL:
        after_import("mlflow.tracking._tracking_service.registry", lambda m: _redirect(m.TrackingStoreRegistry))
        after_import("mlflow.tracking._model_registry.registry", lambda m: _redirect(m.ModelRegistryStoreRegistry))
        after_import("mlflow.tracking._tracking_service.client", _drop_artifacts)


def _redirect_wandb(wandb: Any) -> None:
    """A program of its own writes its files. The script's arguments would overrule variables."""
    init = wandb.init

    def init_apart(*args: Any, **kwargs: Any) -> Any:
        kwargs["dir"] = own_folder(kwargs.get("dir") or os.environ.get("WANDB_DIR") or ".")
        if _IS_TRIAL and (kwargs.get("mode") or os.environ.get("WANDB_MODE")) != "disabled":
            kwargs["mode"] = os.environ["WANDB_MODE"] = "offline"
        return init(*args, **kwargs)

    wandb.init = init_apart


def _redirect(registry: Any) -> None:
    get_store = registry.get_store

    def get_own_store(self: Any, *args: Any, **kwargs: Any) -> Any:
        os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
        return _Store(get_store(self, f"file://{FOLDER}/mlruns"), lambda: get_store(self, *args, **kwargs))

    registry.get_store = get_own_store


class _Store:
    """Writes to the run's own store. What that lacks is read from the user's, and what is logged to it is dropped."""

    def __init__(self, own: Any, users: Any) -> None:
        self._own, self._users = own, users

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._own, name)
        if not callable(found):
            return found

        def call(*args: Any, **kwargs: Any) -> Any:
            from mlflow.exceptions import MlflowException

            try:
                return found(*args, **kwargs)
            except (MlflowException, NotImplementedError):
                if name.startswith(_READING):
                    return _in_own_experiment(getattr(self._users(), name)(*args, **kwargs))
                if name.startswith("create_") and "experiment_id" in kwargs:
                    return found(*args, **{**kwargs, "experiment_id": "0"})
                if name.startswith("create_"):
                    raise
                return None

        return call


def _in_own_experiment(found: Any) -> Any:
    """MLflow resumes only a run of the active experiment, which has another id in the run's own store."""
    active = getattr(sys.modules.get("mlflow.tracking.fluent"), "_active_experiment_id", None)
    if active and hasattr(getattr(found, "info", None), "_experiment_id"):
        found.info._experiment_id = active
    return found


def _drop_artifacts(module: Any) -> None:
    """Those for one of the user's runs, or for an experiment that names its own place, would bypass the store."""

    def only_to_own(log: Any) -> Any:
        def call(self: Any, run_id: str, *args: Any, **kwargs: Any) -> Any:
            return log(self, run_id, *args, **kwargs) if FOLDER in self.get_run(run_id).info.artifact_uri else None

        return call

    client = module.TrackingServiceClient
    client.log_artifact, client.log_artifacts = only_to_own(client.log_artifact), only_to_own(client.log_artifacts)
