"""Watches what leaves a replay: the lines that it prints, the tensors that it saves, and the files that it writes."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import re
import sys
import zipfile
import zlib
from typing import TYPE_CHECKING, Any, Callable, Iterator

import torch

from .. import private
from ..inspection import shards
from ..inspection.parts import Part, whole_layout
from ..lockstep.activity import busy
from ..process import trace
from ..process.imports import after_import
from ..process.trace import guarded
from ..resume.writes import Writes
from ..wrapping import around
from . import epochs
from .contents import is_random_state, leaves

if TYPE_CHECKING:
    from ..recording.recorder import Recorder

_TEXT = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".log", ".yaml", ".yml", ".md")
_LARGEST_TEXT = 2**20
# Caches, locks, and trackers' logs, which hold the time of each entry.
_NO_RESULT = re.compile(r"/\.|cache[^/]*/|torchinductor|tfevents|\.(pyc|lock|arrow|wandb|db|sqlite3?)$", re.IGNORECASE)
_BAR = re.compile(r"%\||it/s|s/it")


class Reporting:
    def __init__(self, recorder_now: Callable[[], Recorder], orders: dict[str, Any], own_folders: list[str]) -> None:
        self._recorder_now = recorder_now
        self._own = [folder for folder in own_folders if not trace.path_of("trace").startswith(folder + os.sep)]
        self._writes = Writes(self._own)
        self._saved: set[str] = set()
        self._sizes: set[int | None] = set()  # None for what was saved to an open file
        self._folders: set[str] = set()  # of checkpoints in several files
        self._is_saving = False
        epochs.follow(lambda samples: self._write("epoch", samples=samples), orders.get("shortened"))
        for stream in (sys.stdout, sys.stderr):
            self._follow_stream(stream)
        self._wrap([torch, torch.serialization], "save", ("obj", "f"), "f")
        self._wrap([torch.jit.RecursiveScriptModule], "save", ("self", "f"), "f")
        self._wrap([pickle], "dump", ("obj", "file"), "file")
        after_import("numpy", self._follow_numpy)
        after_import("safetensors.torch", self._follow_safetensors)
        after_import(private.SHARD_SAVER, lambda module: around(module, private.SAVE_SHARDS, self._save_shards))
        after_import("deepspeed.runtime.engine", self._follow_deepspeed)
        around(torch.nn.Module, "load_state_dict", self._note_reload)

    def _follow_numpy(self, numpy: Any) -> None:
        for name in ("save", "savez", "savez_compressed"):
            self._wrap([numpy], name, ("file",), "file")

    def _follow_safetensors(self, module: Any) -> None:
        for name in ("save", "save_file"):
            self._wrap([module], name, ("tensors", "filename"), "filename")

    def _follow_deepspeed(self, module: Any) -> None:
        """Its files are laid out by the number of ranks, so they stand for the weights that it was asked to save."""

        def save(original: Callable[..., Any], engine: Any, /, save_dir: Any, *args: Any, **kwargs: Any) -> Any:
            weights = {item.name: item.value for item in self._recorder_now().registry.everything()}
            return self._save_folder(lambda: original(engine, save_dir, *args, **kwargs), save_dir, weights)

        around(module.DeepSpeedEngine, "save_checkpoint", save)

    def _save_shards(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        given = {**dict(zip(("state_dict", "storage_writer"), args)), **kwargs}
        folder = getattr(given["storage_writer"], "path", "")
        return self._save_folder(lambda: original(*args, **kwargs), folder, given["state_dict"])

    @contextlib.contextmanager
    def _saving(self) -> Iterator[bool]:
        """One saver may call another. Gives whether this one was called so."""
        was_saving, self._is_saving = self._is_saving, True
        try:
            yield was_saving
        finally:
            self._is_saving = was_saving

    def _save_folder(self, run: Callable[[], Any], folder: Any, content: Any) -> Any:
        with self._saving():
            result = run()
        self._folders.add(os.path.join(os.path.realpath(folder), ""))
        self._note_save(folder, content)
        return result

    def _write(self, kind: str, **facts: Any) -> None:
        recorder = self._recorder_now()
        if not recorder.muted:
            trace.append(trace.path_of("reported", trace.rank()), {"type": kind, "step": recorder.step, **facts})

    def _note_reload(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._write("load")
        return original(*args, **kwargs)

    def _follow_stream(self, stream: Any) -> None:
        original, unfinished = stream.write, ""

        def write(text: str) -> Any:
            nonlocal unfinished
            count = original(text)
            is_under_way = "\r" in text and "100%" not in text and _BAR.search(text)  # a bar is redrawn by the clock
            *lines, unfinished = ("" if is_under_way else unfinished[-_LARGEST_TEXT:] + text).split("\n")
            lines = [line.rstrip("\r").rpartition("\r")[2] for line in lines]
            if any(lines) and self._recorder_now().begun:  # what comes before the first model can't depend on one
                self._write("text", source="", lines=lines)
            return count

        stream.write = write

    def _wrap(self, owners: list[Any], name: str, parameters: tuple[str, ...], file: str) -> None:
        """`parameters` names its first arguments. What is saved is the first of those, or all that follow the file."""
        original = getattr(owners[0], name)

        @functools.wraps(original)
        def save(*args: Any, **kwargs: Any) -> Any:
            with self._saving() as was_saving:
                result = original(*args, **kwargs)
            given = {**dict(zip((*parameters, *map(str, range(len(args)))), args)), **kwargs}
            if not was_saving:
                self._note_save(given.pop(file, None), given if file == parameters[0] else given.get(parameters[0]))
            return result

        for owner in owners:
            setattr(owner, name, save)

    @guarded
    def _note_save(self, file: Any, content: Any) -> None:
        path = file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", "")
        path = os.fsdecode(path) if isinstance(path, (str, os.PathLike)) else ""
        recorder = self._recorder_now()
        if not recorder.begun or recorder.muted or _NO_RESULT.search(self._shown(os.path.abspath(path)) * bool(path)):
            return
        self._saved.add(os.path.realpath(path))
        self._sizes.add(os.path.getsize(path) if not hasattr(file, "write") and os.path.isfile(path) else None)
        source, lines = os.path.basename(path) or "a checkpoint", []
        with busy():
            for key, value in leaves(content):
                if (
                    isinstance(value, torch.Tensor)
                    and value.numel() > 1
                    and shards.STAGES
                    and not is_random_state(key, value)
                ):
                    value = Part(value, whole_layout(value.shape, "a stage's"))  # each saves its own layers
                if isinstance(value, Part) and value.numel() == 1:  # a number, which the first rank holds
                    value = value.values if value.values.numel() else "elsewhere"
                if isinstance(value, Part):
                    recorder.closeup.reported({"role": "saved", "name": key, "file": source}, value)
                elif not isinstance(value, torch.Tensor) or value.numel() == 1:
                    lines.append(f"{key} = {value.item() if isinstance(value, torch.Tensor) else value}"[:400])
                elif not is_random_state(key, value):
                    recorder.closeup.reported({"role": "saved", "name": key, "file": source}, value)
        self._write("text", source=source, lines=lines, is_save=True)

    def _shown(self, path: str) -> str:
        own = next((folder for folder in self._own if path.startswith(folder + os.sep)), None)
        return path if own is None else path[len(own) :]

    @guarded
    def finish(self) -> None:
        for path in self._writes.changed() if not trace.rank() else ():
            is_a_shard = os.path.realpath(path).startswith(tuple(self._folders)) and not path.endswith(_TEXT)
            if _NO_RESULT.search(self._shown(path)) or not os.path.isfile(path) or is_a_shard:
                continue
            source, crc = os.path.basename(path), 0
            if path.endswith(_TEXT) and os.path.getsize(path) <= _LARGEST_TEXT:
                with open(path, encoding="utf-8", errors="replace") as text:
                    self._write("text", source=source, lines=text.read().splitlines())
            elif not self._was_seen(path):
                with open(path, "rb") as file:
                    for chunk in iter(functools.partial(file.read, 2**20), b""):
                        crc = zlib.crc32(chunk, crc)
                self._write("unread", source=source, crc=crc)

    def _was_seen(self, path: str) -> bool:
        """A checkpoint may be renamed or copied once it is whole, or be put together in memory."""
        spellings = {os.path.realpath(path), os.path.splitext(os.path.realpath(path))[0]}  # NumPy adds an ending
        is_checkpoint = path.endswith(".safetensors") or zipfile.is_zipfile(path)
        return bool(spellings & self._saved or (is_checkpoint and self._sizes & {None, os.path.getsize(path)}))
