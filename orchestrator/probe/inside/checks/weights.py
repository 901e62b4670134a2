"""What is known of each parameter of the run."""

from __future__ import annotations

import weakref
from typing import Any, Callable, Iterable

import torch

from .. import private
from .samples import sample


class Weight:
    def __init__(self, parameter: Any) -> None:
        self.alive: Callable[[], Any] = weakref.ref(parameter)
        self.key = id(parameter)
        self.kept = parameter  # until it has moved, since a script may drop its model before it is judged
        self.first = sample(parameter)
        self.name = ""
        self.is_owned = isinstance(parameter, torch.nn.Parameter)  # or else it may be an input
        self.modes: set[bool] = set()  # whether its module was training, at each call
        self.is_loaded = False
        self.had_gradient = False  # from a backward pass
        self.steps = 0  # in which an optimizer had it with a gradient

    @property
    def is_training(self) -> bool:
        """A module that only ever runs in evaluation mode is frozen on purpose."""
        return self.modes != {False}

    @property
    def has_moved(self) -> bool:
        now = sample(self.alive())
        return now is None or self.first is None or now.shape != self.first.shape or bool((now != self.first).any())

    @property
    def gradient(self) -> Any:
        parameter = self.alive()
        return sample(parameter.grad) if parameter is not None and parameter.is_leaf else None


class Weights:
    def __init__(self, name_of: Callable[[Any], str | None]) -> None:
        self._known: dict[int, Weight] = {}
        self._name_of = name_of
        self._loaded: Any = weakref.WeakValueDictionary()

    def of(self, parameter: Any) -> Weight:
        known = self._known.get(id(parameter))
        if known is None or known.alive() is not parameter:
            known = self._known[id(parameter)] = Weight(parameter)
        elif known.first is None:  # a lazy layer's
            known.first = sample(parameter)
        return known

    def all(self) -> list[Weight]:
        return [weight for weight in self._known.values() if weight.alive() is not None]

    def stepped(self) -> set[int]:
        return {weight.key for weight in self._known.values() if weight.steps}

    def note_loaded(self, module: Any) -> None:
        self._loaded.update((id(each), each) for each in module.parameters())

    def note_owner(self, module: Any, is_pretrained: bool) -> None:
        """Also a module that no other holds, and a tensor that is no `Parameter`."""
        for key, tensor in (*private.parameters_of(module).items(), *vars(module).items()):
            if isinstance(tensor, torch.Tensor) and tensor.requires_grad and tensor.is_leaf:
                weight = self.of(tensor)
                weight.is_owned, weight.modes = True, weight.modes | {bool(module.training)}
                weight.is_loaded = is_pretrained or id(tensor) in self._loaded
                weight.name = weight.name or self._name_of(tensor) or f"{type(module).__name__}.{key}"

    def names(self, weights: Iterable[Weight]) -> list[str]:
        return [self.name(each) for each in weights]

    def name(self, weight: Weight) -> str:
        parameter = weight.alive()
        if not weight.name and parameter is not None:
            weight.name = self._name_of(parameter) or f"a tensor of shape {list(parameter.shape)}"
        return weight.name
