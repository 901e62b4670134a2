"""Warns when a run starts from a checkpoint that was there before."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Callable

import torch

from ..process import trace
from ..process.file_access import lies_in
from ..wrapping import around


def watch(own_folders: list[str], inputs: list[str]) -> None:
    def watched_load(load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        loaded = load(*args, **kwargs)
        if isinstance(loaded, (Mapping, torch.nn.Module)):
            _check_load(args[0] if args else kwargs.get("f"), own_folders, inputs)
        return loaded

    around(torch, "load", watched_load)
    torch.serialization.load = torch.load


@trace.guarded
def _check_load(file: Any, own_folders: list[str], inputs: list[str]) -> None:
    path = _path_of(file)
    is_download = path is not None and bool({".cache", "Caches", "site-packages"} & set(path.split(os.sep)))
    if path is None or lies_in(path, inputs) or (is_download and not lies_in(path, own_folders)):
        return
    if os.path.isfile(path) and os.path.getmtime(path) < trace.cell_start():
        shown = os.path.relpath(path, os.path.realpath(own_folders[0])) if lies_in(path, own_folders[:1]) else path
        trace.warn("old-checkpoint", "load", path=shown)


def _path_of(file: Any) -> str | None:
    name = file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", None)
    return os.path.realpath(name) if isinstance(name, (str, os.PathLike)) else None
