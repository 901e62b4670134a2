"""What a process that saves or loads a checkpoint may act on."""

from __future__ import annotations

from typing import Any

from ..recording.recorder import Recorder


class Watcher:
    def step_begins(self, recorder: Recorder) -> None:
        """Before the step's first forward pass. It may come twice in a step, and the later call counts."""

    def backward_begins(self, recorder: Recorder) -> None:
        """Before the step's first backward pass."""

    def saving(self, file: Any) -> None:
        """After `torch.save` to that file, or with None after a module's `state_dict`."""

    def loaded(self, value: Any) -> None:
        """After `torch.load` gave that value, or with None after a `load_state_dict`."""
