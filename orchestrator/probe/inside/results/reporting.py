"""Notes what leaves a replay in lockstep, and the phases that it goes through."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable

import torch

from .. import private
from ..inspection import shards
from ..inspection.parts import Part, whole_layout
from ..lockstep.activity import busy
from ..process import trace
from ..process.imports import after_import
from ..wrapping import around
from . import epochs
from .contents import is_random_state, leaves
from .outlets import Outlets

if TYPE_CHECKING:
    from ..recording.recorder import Recorder


class Reporting(Outlets):
    def __init__(self, recorder_now: Callable[[], Recorder], orders: dict[str, Any], own_folders: list[str]) -> None:
        self._recorder_now = recorder_now
        super().__init__(own_folders)
        epochs.follow(lambda samples: self._write("epoch", samples=samples), orders.get("shortened"))
        after_import(private.SHARD_SAVER, lambda module: around(module, private.SAVE_SHARDS, self._save_shards))
        after_import("deepspeed.runtime.engine", self._follow_deepspeed)
        around(torch.nn.Module, "load_state_dict", self._note_reload)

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

    def _has_begun(self) -> bool:
        """What comes before the first model can't depend on one."""
        recorder = self._recorder_now()
        return recorder.begun and not recorder.muted

    def _write(self, kind: str, **facts: Any) -> None:
        recorder = self._recorder_now()
        if not recorder.muted:
            trace.append(trace.path_of("reported", trace.rank()), {"type": kind, "step": recorder.step, **facts})

    def _note_reload(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._write("load")
        return original(*args, **kwargs)

    def _take_apart(self, source: str, content: Any) -> list[str]:
        recorder, lines = self._recorder_now(), []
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
        return lines
