"""Warns when checkpoints or cached data could carry state from one run to another."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Mapping
from typing import Any

import torch

from ..process import trace
from ..process.imports import after_import

# By module: the functions with which scripts cache their data, and which argument is the file.
_SAVERS = {"numpy": {"save": 0, "savez": 0, "savez_compressed": 0}, "pickle": {"dump": 1}, "joblib": {"dump": 1}}
_noted: set[str] = set()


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
    for name in _SAVERS:
        after_import(name, lambda module: _watch_savers(module, own_folders))


def _watch_savers(module: Any, own_folders: list[str]) -> None:
    def watching(save: Any, position: int) -> Any:
        @functools.wraps(save)
        def watched(*args: Any, **kwargs: Any) -> Any:
            # What a library keeps for itself is no data of the script's.
            if len(args) > position and "-packages" not in sys._getframe(1).f_code.co_filename:
                _check_save(args[position], own_folders, "data")
            return save(*args, **kwargs)

        watched.__module__ = module.__name__  # so that it can itself be pickled
        return watched

    for name, position in _SAVERS[module.__name__].items():
        setattr(module, name, watching(getattr(module, name), position))


@trace.guarded
def _check_load(file: Any, own_folders: list[str], inputs: list[str]) -> None:
    path = _path_of(file)
    is_download = path is not None and bool({".cache", "Caches", "site-packages"} & set(path.split(os.sep)))
    if path is None or _lies_in(path, inputs) or (is_download and not _lies_in(path, own_folders)):
        return
    if os.path.isfile(path) and os.path.getmtime(path) < trace.cell_start():
        shown = os.path.relpath(path, os.path.realpath(own_folders[0])) if _lies_in(path, own_folders[:1]) else path
        trace.warn("old-checkpoint", "load", path=shown)


@trace.guarded
def _check_save(file: Any, own_folders: list[str], what: str = "checkpoint") -> None:
    path = _path_of(file)
    if what in _noted or path is None or path == os.devnull or _lies_in(path, own_folders):
        return
    _noted.add(what)
    trace.append(trace.path_of("trace"), {"type": "saved", "folder": os.path.dirname(path)})
    trace.warn("saved-outside", folder=os.path.dirname(path), is_checkpoint=what == "checkpoint")


def _path_of(file: Any) -> str | None:
    name = file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", None)
    return os.path.realpath(name) if isinstance(name, (str, os.PathLike)) else None


def _lies_in(path: str, folders: list[str]) -> bool:
    return any(os.path.commonpath([path, folder]) == folder for folder in map(os.path.realpath, folders))
