"""Starts the checks, in a torch that can show them its functions."""

from __future__ import annotations

from typing import Any, Callable

import torch

from .. import private
from ..inspection.settings import torch_release
from ..process import faults
from ..process.imports import after_import
from ..recording.recorder import Recorder


def start(recorder: Callable[[], Recorder], orders: dict[str, Any], folders: list[str]) -> None:
    if torch_release() < (1, 13):
        faults.fail(f"`orch check` takes torch 1.13 or later, and this is {torch.__version__}")
    from .watching import Watcher

    after_import(private.DYNAMO, _stay_eager)
    recorder().reporting = watcher = Watcher(recorder, orders, folders)
    watcher.start()


def _stay_eager(dynamo: Any) -> None:
    """A compiled model shows no lines. `verify --axis compile=off,on` asks whether compiling changes a run."""
    if hasattr(dynamo, "set_stance"):
        dynamo.set_stance("force_eager")
    else:
        dynamo.config.disable = True
