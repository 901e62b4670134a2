"""Tells training from evaluation among the forward calls that led up to a step."""

from __future__ import annotations

from typing import Any

from .models import Model


class Pass:
    """One outermost forward call."""

    def __init__(self, model: Model, with_gradients: bool, in_training_mode: bool) -> None:
        self.model, self.with_gradients, self.in_training_mode = model, with_gradients, in_training_mode
        self.inputs: set[Any] = set()  # checksums
        self.outputs: set[Any] = set()
        self.backward: int | None = None  # which backward pass came next
        self.is_training = False
        self.is_detailed = True  # the modules within it are watched too


def classify(passes: list[Pass]) -> None:
    """Neither `no_grad` nor `eval()` decides it: a teacher trains under both, and some evaluate under neither."""
    candidates = [one for one in passes if one.with_gradients and one.backward is not None]
    in_training_mode = {one.model for one in candidates if one.in_training_mode}
    learning = [one for one in candidates if one.in_training_mode or one.model not in in_training_mode]
    for one in learning:
        one.is_training = True
    used = set().union(*(one.inputs for one in learning))
    begun = None
    for one in passes:
        if one.is_training:
            begun = one.backward
        elif one.backward is not None:
            same_mode = one.in_training_mode or one.model not in in_training_mode
            one.is_training = one.backward == begun or (same_mode and bool(used & (one.inputs | one.outputs)))
    # A frozen model, such as a feature extractor, serves whichever pass comes next.
    following = False
    for one in reversed(passes):
        one.is_training = one.is_training or (following and not one.model.trained)
        following = one.is_training
