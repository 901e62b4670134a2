"""Warns when checkpoints could carry state from one run to another."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import Any

import torch

from ..process import file_access, trace
from ..process.file_access import lies_in


def watch(own_folders: list[str], inputs: list[str]) -> None:
    load, save = torch.load, torch.save

    @functools.wraps(load)
    def watched_load(*args: Any, **kwargs: Any) -> Any:
        loaded = load(*args, **kwargs)
        if isinstance(loaded, (Mapping, torch.nn.Module)):
            _check_load(args[0] if args else kwargs.get("f"), own_folders, inputs)
        return loaded

    @functools.wraps(save)
    def watched_save(*args: Any, **kwargs: Any) -> Any:
        _check_save(args[1] if len(args) > 1 else kwargs.get("f"), own_folders)
        return save(*args, **kwargs)

    torch.load = torch.serialization.load = watched_load
    torch.save = torch.serialization.save = watched_save


@trace.guarded
def _check_load(file: Any, own_folders: list[str], inputs: list[str]) -> None:
    path = _path_of(file)
    is_download = path is not None and bool({".cache", "Caches", "site-packages"} & set(path.split(os.sep)))
    if path is None or lies_in(path, inputs) or (is_download and not lies_in(path, own_folders)):
        return
    if os.path.isfile(path) and os.path.getmtime(path) < trace.cell_start():
        shown = os.path.relpath(path, os.path.realpath(own_folders[0])) if lies_in(path, own_folders[:1]) else path
        trace.warn("old-checkpoint", "load", path=shown)


@trace.guarded
def _check_save(file: Any, own_folders: list[str]) -> None:
    path = _path_of(file)
    if path is None or path == os.devnull:
        return
    file_access.saved(path)
    if not lies_in(path, own_folders):
        trace.warn("saved-outside", "checkpoint", folder=os.path.dirname(path), is_checkpoint=True)


def _path_of(file: Any) -> str | None:
    name = file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", None)
    return os.path.realpath(name) if isinstance(name, (str, os.PathLike)) else None
