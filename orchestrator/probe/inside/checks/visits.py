"""What a run has shown of the purpose for which it calls a model."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from ..recording.models import class_name, unwrapped


class Visit:
    """All calls of one model from one line, in one mode."""

    def __init__(self, module: Any, site: int | None, has_gradients: bool) -> None:
        self.site, self.has_gradients, self.is_training = site, has_gradients, bool(module.training)
        self.name, self.model = class_name(module), weakref.ref(unwrapped(module))
        self.parameters = {id(each) for each in module.parameters()}
        self.is_wrapped = any(word in type(module).__name__ for word in ("Distributed", "FSDP", "Sharded", "DeepSpeed"))
        self.count = self.trainable = 0
        self.is_scored = False  # its outputs are compared with targets
        self.has_loader = False  # it gets batches from one that it isn't trained on
        self.trains = False  # they lead to a backward pass
        self.judges = False  # it is given another model's outputs
        self.repeats = False  # it gets one input several times in a row, as for an estimate of uncertainty
        self.is_constant = True  # it has only ever had one input
        self.shapes: set[Any] = set()  # of its inputs
        self.idles = any(map(_idles, module.modules()))
        self.last: tuple[int, int] | None = None  # how many backward passes came before its last input, and its hash
        self.pending: list[tuple[str, str, int | None, dict[str, Any]]] = []  # failures, unless the rest excuses them
        self.pending_as_set: list[tuple[str, str, int | None, dict[str, Any]]] = []  # if it turns out to evaluate

    @property
    def evaluates(self) -> bool:
        return self.is_scored and not self.trains

    def doubt(self, check: str, code: str, site: int | None, **fields: Any) -> None:
        self.pending.append((check, code, site, {"model": self.name, **fields}))

    def note_gradient(self, _gradient: Any) -> None:
        self.trains = True


def _idles(module: Any) -> bool:
    """Whether it is to be trained, and has dropout that is off."""
    has_dropout = any(isinstance(each, torch.nn.Dropout) and each.p and not each.training for each in module.children())
    return has_dropout and any(each.requires_grad for each in module.parameters())
