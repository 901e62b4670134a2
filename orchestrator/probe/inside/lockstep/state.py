"""Holds parameters, buffers, gradients and the optimizer's state to the leader's."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import torch

from ..inspection.tensors import is_plain
from .channel import Channel, overwrite
from .tensor_files import TensorFile, can_write

if TYPE_CHECKING:
    from ..recording.models import Registry, Tracked

# They choose the optimizer's kernel, which may not exist on the other side.
_KERNEL_CHOICES = ("foreach", "fused", "capturable", "differentiable")


class HeldState:
    """Each method saves on the leader and restores on the follower, and says whether it could."""

    def __init__(self, channel: Channel, registry: Registry, names: dict[str, str]) -> None:
        self._channel, self._registry = channel, registry
        self.names = dict(names)  # the leader's name for each of ours
        self._were_given = bool(names)

    def initial(self, step: int, turn: int, state: list[Tracked]) -> bool:
        if self._channel.leads:
            return self._channel.send(f"{step}-init-{turn}", _by_name(state))
        offered = self._offered(step)
        self._match(offered, state)
        for name, tensor in _by_name(state).items():
            if (theirs := self.names.get(name)) in offered and offered[theirs].shape(theirs) == tensor.shape:
                overwrite(tensor, offered[theirs].read(theirs))
        return bool(offered)

    def _offered(self, step: int) -> dict[str, TensorFile]:
        files = (self._channel.receive(f"{step}-init-{turn}") for turn in itertools.count())
        return {name: file for file in itertools.takewhile(bool, files) if file for name in file.names}

    def _match(self, offered: dict[str, TensorFile], state: list[Tracked]) -> None:
        """A first guess, by name if all names fit and else by shape and order. The driver may send a better one."""
        if self._were_given:
            return
        free = {name: file.shape(name) for name, file in offered.items() if name not in self.names.values()}
        shapes = {name: tuple(tensor.shape) for name, tensor in _by_name(state).items()}
        by_name = not free or all(free.get(item.name) == shapes.get(item.name) for item in state if item.is_parameter)
        for name, shape in shapes.items():
            fitting = (theirs for theirs in free if free[theirs] == shape)
            if (theirs := name if by_name else next(fitting, None)) is not None:
                self.names[name] = theirs
                free.pop(theirs, None)

    def tensors(self, file_name: str, tensors: dict[str, Any], stream: str = "") -> bool:
        if self._channel.leads:
            return self._channel.send(file_name, tensors, stream=stream)
        file = self._channel.receive(file_name)
        for name, tensor in tensors.items() if file else ():
            if file and (theirs := self._theirs(name)) in file.names and file.shape(theirs) == tensor.shape:
                overwrite(tensor, file.read(theirs))
        return file is not None

    def modules(self, file_name: str, state: list[Tracked], stream: str = "") -> bool:
        return self.tensors(file_name, _by_name(state), stream)

    def gradients(self, file_name: str, pairs: list[tuple[Any, Any]], scale: Any, stream: str) -> bool:
        """`scale` is a loss scale that the gradients still carry. False unless every one of them is held."""
        given = [(self._registry.tracked(parameter), gradient) for parameter, gradient in pairs if gradient is not None]
        named = {item.name: gradient for item, gradient in given if item and is_plain(gradient) and can_write(gradient)}
        unscaled = named if scale is None else {name: gradient / scale for name, gradient in named.items()}
        held = self.tensors(file_name, unscaled, stream)
        if scale is not None and not self._channel.leads:
            for name, gradient in named.items():
                overwrite(gradient, unscaled[name] * scale)
        return held and len(named) == len(given)

    def optimizer(self, file_name: str, optimizer: Any) -> bool:
        named = self._parameters(optimizer)
        if self._channel.leads:
            tensors, numbers = {}, {}
            for name, parameter in named.items():
                for key, value in optimizer.state.get(parameter, {}).items():
                    if is_plain(value) and can_write(value):
                        tensors[f"{name}/{key}"] = value
                    elif isinstance(value, (int, float)):
                        numbers[f"{name}/{key}"] = value
            return self._channel.send(file_name, tensors, {"class": type(optimizer).__name__, "numbers": numbers})
        file = self._channel.receive(file_name)
        if file is None:
            return False
        ours = {self._theirs(name): parameter for name, parameter in named.items()}
        is_alike = file.facts["class"] == type(optimizer).__name__
        for entry in [*file.names, *file.facts["numbers"]]:
            name, _, key = entry.rpartition("/")
            if name in ours and (is_alike or key in optimizer.state.get(ours[name], {})):
                value = file.read(entry) if entry in file.names else file.facts["numbers"][entry]
                _restore(optimizer, ours[name], key, value)
        return True

    def schedule(self, file_name: str, optimizer: Any) -> bool:
        """The learning rate, and whatever else a scheduler may set."""
        groups = optimizer.param_groups
        if self._channel.leads:
            settings = [{key: value for key, value in group.items() if _is_setting(key, value)} for group in groups]
            return self._channel.send(file_name, {}, settings)
        file = self._channel.receive(file_name)
        if file is None or len(file.facts) != len(groups):
            return False
        for group, theirs in zip(groups, file.facts):
            for key in theirs.keys() & group.keys():
                group[key] = tuple(theirs[key]) if isinstance(theirs[key], list) else theirs[key]
        return True

    def _theirs(self, name: str) -> str:
        return self.names.get(name, "" if name in self.names.values() else name)

    def _parameters(self, optimizer: Any) -> dict[str, Any]:
        parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
        return {item.name: parameter for parameter in parameters if (item := self._registry.tracked(parameter))}


def _by_name(state: list[Tracked]) -> dict[str, Any]:
    return {item.name: item.tensor for item in state if item.tensor is not None and can_write(item.tensor)}


def _is_setting(key: str, value: Any) -> bool:
    items = value if isinstance(value, tuple) else [value]
    return key not in _KERNEL_CHOICES and all(isinstance(item, (int, float)) for item in items)


def _restore(optimizer: Any, parameter: Any, key: str, value: Any) -> None:
    """Releases differ in whether a count of steps is a number or a tensor, so our own form is kept."""
    state = optimizer.state[parameter]
    own = state.get(key)
    if isinstance(own, torch.Tensor):
        if own.shape == (value := torch.as_tensor(value)).shape:
            overwrite(own, value)
    elif not isinstance(value, torch.Tensor):
        state[key] = value
    elif own is not None:
        state[key] = type(own)(value.item())
    elif value.shape == parameter.shape and key != "step":
        state[key] = value.to(parameter)
    else:
        on_device = optimizer.defaults.get("fused") or optimizer.defaults.get("capturable")
        state[key] = value.to(parameter.device) if on_device or value.dim() else value
