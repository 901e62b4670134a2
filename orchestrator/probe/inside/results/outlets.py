"""Watches the ways out of a script: the lines that it prints, the objects that it saves, and the files it writes."""

from __future__ import annotations

import abc
import contextlib
import functools
import os
import pickle
import re
import sys
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any, Callable, Iterator

from ..overlay.changed_files import ChangedFiles
from ..process import trace
from ..process.imports import after_import, is_a
from ..process.trace import guarded

_TEXT = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".log", ".yaml", ".yml", ".md")
_LARGEST_TEXT = 2**20
# Caches, locks, and trackers' logs, which hold the time of each entry.
_NO_RESULT = re.compile(r"/\.|cache[^/]*/|torchinductor|tfevents|\.(pyc|lock|arrow|wandb|db|sqlite3?)$", re.IGNORECASE)
_BAR = re.compile(r"%\||it/s|s/it")


def parts_of(value: Any) -> list[tuple[Any, Any]]:
    if is_a(value, "torch.nn", "Module"):
        return [*value.named_parameters(), *value.named_buffers()]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, (list, tuple)):
        return list(enumerate(value))
    if not isinstance(value, (set, frozenset)):  # whose order differs between runs
        with contextlib.suppress(Exception):  # as for a function, which is saved by its name
            return [("", part) for part in value.__reduce_ex__(2)[1:3]]
    return []


class Outlets(abc.ABC):
    def __init__(self, own_folders: list[str]) -> None:
        self._own = [folder for folder in own_folders if not trace.path_of("trace").startswith(folder + os.sep)]
        self._writes = ChangedFiles(self._own)
        self._saved: set[str] = set()
        self._sizes: set[int | None] = set()  # None for what was saved to an open file
        self._folders: set[str] = set()  # of checkpoints in several files
        self._is_saving = False
        for stream in (sys.stdout, sys.stderr):
            self._follow_stream(stream)
        self._wrap([pickle], "dump", ("obj", "file"), "file")
        after_import("torch", self._follow_torch)
        after_import("numpy", self._follow_numpy)
        after_import("safetensors.torch", self._follow_safetensors)
        after_import("safetensors.numpy", self._follow_safetensors)

    @abc.abstractmethod
    def _has_begun(self) -> bool: ...

    @abc.abstractmethod
    def _write(self, kind: str, **facts: Any) -> None: ...

    @abc.abstractmethod
    def _take_apart(self, source: str, content: Any) -> list[str]:
        """Records the arrays in what is saved, and gives the rest as lines."""

    def _follow_torch(self, torch: Any) -> None:
        self._wrap([torch, torch.serialization], "save", ("obj", "f"), "f")
        self._wrap([torch.jit.RecursiveScriptModule], "save", ("self", "f"), "f")

    def _follow_numpy(self, numpy: Any) -> None:
        for name in ("save", "savez", "savez_compressed"):
            self._wrap([numpy], name, ("file",), "file")

    def _follow_safetensors(self, module: Any) -> None:
        for name in ("save", "save_file"):
            self._wrap([module], name, ("tensors", "filename"), "filename")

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

    def _follow_stream(self, stream: Any) -> None:
        original, unfinished = stream.write, ""

        def write(text: str) -> Any:
            nonlocal unfinished
            count = original(text)
            is_under_way = "\r" in text and "100%" not in text and _BAR.search(text)  # a bar is redrawn by the clock
            *lines, unfinished = ("" if is_under_way else unfinished[-_LARGEST_TEXT:] + text).split("\n")
            lines = [line.rstrip("\r").rpartition("\r")[2] for line in lines]
            if any(lines) and self._has_begun():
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
        if not self._has_begun() or _NO_RESULT.search(self._shown(os.path.abspath(path)) * bool(path)):
            return
        self._saved.add(os.path.realpath(path))
        self._sizes.add(os.path.getsize(path) if not hasattr(file, "write") and os.path.isfile(path) else None)
        source = os.path.basename(path) or "a checkpoint"
        self._write("text", source=source, lines=self._take_apart(source, content), is_save=True)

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
