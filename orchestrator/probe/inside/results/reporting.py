"""Watches what leaves a replay: the lines that it prints, the tensors that it saves, and the files that it writes."""

from __future__ import annotations

import functools
import os
import pickle
import re
import sys
import zipfile
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Callable, Iterator

import torch

from ..inspection.tensors import is_plain
from ..lockstep.activity import busy
from ..process import trace
from ..process.imports import after_import
from ..process.trace import guarded
from ..resume.writes import Writes
from . import epochs

if TYPE_CHECKING:
    from ..recording.recorder import Recorder

_TEXT = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".log", ".yaml", ".yml", ".md")
_LARGEST_TEXT = 2**20
# Caches, locks, and trackers' logs, which hold the time of each entry.
_NO_RESULT = re.compile(r"/\.|cache|torchinductor|tfevents|\.(pyc|lock|arrow|wandb|db|sqlite3?)$", re.IGNORECASE)
_DEEPEST = 8


class Reporting:
    def __init__(self, recorder_now: Callable[[], Recorder], orders: dict[str, Any], own_folders: list[str]) -> None:
        self._recorder_now = recorder_now
        self._own = [folder for folder in own_folders if not trace.path_of("trace").startswith(folder + os.sep)]
        self._writes = Writes(self._own)
        self._saved: set[str] = set()
        self._is_saving = False
        epochs.follow(lambda samples: self._write("epoch", samples=samples), orders.get("epoch_samples"))
        for stream in (sys.stdout, sys.stderr):
            self._follow_stream(stream)
        self._wrap([torch, torch.serialization], "save", content=0, file=1)
        self._wrap([pickle], "dump", content=0, file=1)
        after_import("numpy", self._follow_numpy)
        after_import("safetensors.torch", self._follow_safetensors)
        torch.nn.Module.load_state_dict = self._noting_reload(torch.nn.Module.load_state_dict)

    def _follow_numpy(self, numpy: Any) -> None:
        for name in ("save", "savez", "savez_compressed"):
            self._wrap([numpy], name, content=None, file=0)

    def _follow_safetensors(self, module: Any) -> None:
        for name in ("save", "save_file"):
            self._wrap([module], name, content=0, file=1)

    def _write(self, kind: str, **facts: Any) -> None:
        recorder = self._recorder_now()
        if not recorder.muted:
            trace.append(trace.path_of("reported", trace.rank()), {"type": kind, "step": recorder.step, **facts})

    def _noting_reload(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def load(*args: Any, **kwargs: Any) -> Any:
            self._write("load")
            return original(*args, **kwargs)

        return load

    def _follow_stream(self, stream: Any) -> None:
        original, unfinished = stream.write, ""

        def write(text: str) -> Any:
            nonlocal unfinished
            count = original(text)
            is_redraw = "\r" in text.replace("\r\n", "")  # of a progress bar, which goes by the clock
            *lines, unfinished = ("" if is_redraw else unfinished[-_LARGEST_TEXT:] + text).split("\n")
            if any(lines) and self._recorder_now().begun:  # what comes before the first model can't depend on one
                self._write("text", source="", lines=lines)
            return count

        stream.write = write

    def _wrap(self, owners: list[Any], name: str, content: int | None, file: int) -> None:
        """`content` and `file` are places among the arguments. With no `content`, it is all that follow the file."""
        original = getattr(owners[0], name)

        @functools.wraps(original)
        def save(*args: Any, **kwargs: Any) -> Any:
            was_saving, self._is_saving = self._is_saving, True
            try:
                result = original(*args, **kwargs)
            finally:
                self._is_saving = was_saving
            given = [*args, *kwargs.values(), None]
            if not was_saving:
                self._note_save({**dict(enumerate(args[1:])), **kwargs} if content is None else given[0], given[file])
            return result

        for owner in owners:
            setattr(owner, name, save)

    @guarded
    def _note_save(self, content: Any, file: Any) -> None:
        path = file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", "")
        path = os.fspath(path) if isinstance(path, (str, os.PathLike)) else ""
        recorder = self._recorder_now()
        if not recorder.begun or recorder.muted or _NO_RESULT.search(self._shown(os.path.abspath(path)) * bool(path)):
            return
        self._saved.add(os.path.realpath(path))
        source, numbers = os.path.basename(path) or "a checkpoint", []
        with busy():
            for key, value in _leaves(content, "", set()):
                if not isinstance(value, torch.Tensor) or value.numel() == 1:
                    numbers.append(f"{key} = {value.item() if isinstance(value, torch.Tensor) else value}")
                elif not _is_random_state(value):
                    recorder.closeup.reported({"role": "saved", "name": key, "file": source}, value)
        self._write("text", source=source, lines=numbers, is_save=True)

    def _shown(self, path: str) -> str:
        own = next((folder for folder in self._own if path.startswith(folder + os.sep)), None)
        return path if own is None else path[len(own) :]

    @guarded
    def finish(self) -> None:
        for path in self._writes.changed() if not trace.rank() else ():
            if _NO_RESULT.search(self._shown(path)) or not os.path.isfile(path):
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
        """A checkpoint may be put together in memory, or be renamed once it is whole."""
        spellings = {os.path.realpath(path), os.path.splitext(os.path.realpath(path))[0]}  # NumPy adds an ending
        is_checkpoint = path.endswith(".safetensors") or zipfile.is_zipfile(path)
        return bool(spellings & self._saved or (self._saved and is_checkpoint))


def _is_random_state(tensor: Any) -> bool:
    """Lockstep hands draws over as values, so the two sides' generators needn't stand alike."""
    lengths = {"torch.uint8": (torch.get_rng_state().numel(), 16), "torch.int64": (624,)}
    return tensor.dim() == 1 and tensor.numel() in lengths.get(str(tensor.dtype), ())


def _leaves(value: Any, key: str, seen: set[int], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The tensors, arrays and numbers within a saved object, each with the keys that lead to it."""
    if is_plain(value) or (isinstance(value, (int, float)) and not isinstance(value, bool)):
        yield key, value
    elif type(value).__module__ == "numpy" and hasattr(value, "dtype"):
        if value.dtype.kind in "biuf" and hasattr(value, "astype"):
            wide = value.astype(value.dtype if value.dtype.kind == "f" else "int64")
            yield key, torch.as_tensor(wide.copy() if wide.ndim else wide.item())
    elif depth < _DEEPEST and id(value) not in seen and not isinstance(value, (str, bytes, type, type(sys))):
        seen = seen | {id(value)}
        if (
            isinstance(value, (list, tuple))
            and len(value) > 16
            and all(isinstance(each, (int, float)) for each in value)
        ):
            if len(value) != 625:  # Python's generator
                yield key, torch.tensor(value, dtype=torch.float64)
            return
        if isinstance(value, torch.nn.Module):
            value = {**dict(value.named_parameters()), **dict(value.named_buffers())}
        parts = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for name, part in enumerate(value) if isinstance(value, (list, tuple)) else list(parts.items()):
            yield from _leaves(part, f"{key}.{name}".lstrip("."), seen, depth + 1)
