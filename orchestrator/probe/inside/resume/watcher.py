"""What a process that saves or loads a checkpoint may act on."""

from __future__ import annotations

from typing import Any

from ..recording.recorder import Recorder


def turn_of(recorder: Recorder) -> list[int]:
    """The step, and how many further optimizers have stepped since it was counted. A GAN saves after the last."""
    return [recorder.step, sum(known.turns for known in list(recorder.optimizers._known.values()))]


class ResumeWatcher:
    def step_begins(self, recorder: Recorder) -> None:
        """Before the step's first forward pass. It may come twice in a step, and the later call counts."""

    def backward_begins(self, recorder: Recorder) -> None:
        """Before the step's first backward pass."""

    def saving(self, file: Any) -> None:
        """After `torch.save` to that file, or with None after a module's `state_dict`."""

    def loaded(self, value: Any) -> None:
        """After `torch.load` gave that value, or with None after a `load_state_dict`."""
