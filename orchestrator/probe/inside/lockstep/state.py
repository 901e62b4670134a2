"""Gives a follower the leader's parameters, buffers, gradients and optimizer state."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, Iterable, cast

import torch

from ..inspection.parts import Part, like, local_of
from ..inspection.settings import dtype_name
from ..inspection.shards import world_size
from ..inspection.tensors import is_plain
from .channel import QUOTA_BYTES, Channel, Offer, overwrite
from .tensor_files import can_write

if TYPE_CHECKING:
    from ..recording.models import Registry, Tracked

# They choose the optimizer's kernel, which may not exist on the other side.
_KERNEL_CHOICES = ("foreach", "fused", "capturable", "differentiable")
_SMALL, _FEW_GRADIENTS, _MOST_COPIED_UNASKED = 4 * 2**20, 16 * 2**20, 32 * 2**20  # bytes
_NARROW = ("bfloat16", "float16")


class SharedState:
    """Each method saves on the leader and restores on the follower, and says whether it could.

    Of a large model, only the initial tensors in `orders["copied"]` are saved, and gradients only while they are few.
    """

    def __init__(self, channel: Channel, registry: Registry, orders: dict[str, Any]) -> None:
        self._channel, self._registry = channel, registry
        self.names = dict(orders["names"])  # the leader's name for each of ours
        self._were_given = bool(self.names)
        self._copied, self._is_ample = set(orders.get("copied", ())), orders.get("ample", False)
        self._bytes = self._trained_bytes = 0
        self.uncopied: set[str] = set()
        self.apart: dict[str, float] = {}  # how far this rank's own gradients were from the leader's, by its names

    def initial(self, step: int, turn: int, state: list[Tracked]) -> bool:
        values = _by_name(state)
        if self._channel.leads:
            self._plan_room(state)
            if self._bytes > _MOST_COPIED_UNASKED:
                self.uncopied.update(name for name, value in values.items() if name not in self._copied)
            listed: dict[str, Any] = {
                name: [list(value.shape), dtype_name(value.dtype)] for name, value in values.items()
            }
            copied = {name: value for name, value in values.items() if name not in self.uncopied}
            return self._channel.send(f"{step}-init-{turn}", copied, listed)
        offers = (self._channel.gather(f"{step}-init-{turn}") for turn in itertools.count())
        offered = cast("list[Offer]", list(itertools.takewhile(lambda offer: offer is not None, offers)))
        listed = {name: facts for offer in offered for file in offer.files for name, facts in file.facts.items()}
        self._match({name: tuple(shape) for name, (shape, _) in listed.items()}, state)
        holders = {name: offer for offer in offered for name in offer.shapes}
        for item, value in self._registry.copies_of(state):
            if (theirs := self.names.get(item.name, "")) in holders and holders[theirs].shapes[theirs] == value.shape:
                overwrite(value, holders[theirs][theirs])
            elif theirs in listed and listed[theirs][1] in _NARROW and value.dtype == torch.float32:
                local = local_of(value)  # a lifted replay never rounded it, as the leader did
                overwrite(local, local.detach().to(getattr(torch, listed[theirs][1])))
        return bool(offered)

    def _plan_room(self, state: list[Tracked]) -> None:
        sizes = [
            (item, value.numel() * local_of(value).element_size())
            for item in state
            if (value := item.value) is not None
        ]
        self._bytes += sum(size for _, size in sizes)
        self._trained_bytes += sum(size for item, size in sizes if item.is_trained)
        is_ample = self._is_ample or self._bytes <= _SMALL
        self._channel.room["gradients"] = max(QUOTA_BYTES, 2 * self._trained_bytes) if is_ample else _FEW_GRADIENTS

    def _match(self, offered: dict[str, tuple[int, ...]], state: list[Tracked]) -> None:
        """A first guess, by name if all names fit and else by shape and order. The driver may send a better one."""
        if self._were_given:
            return
        free = {name: shape for name, shape in offered.items() if name not in self.names.values()}
        shapes = {name: tuple(value.shape) for name, value in _by_name(state).items()}
        usual = {item.name: _usual_name(item, free) for item in state}
        by_name = not free or all(
            free.get(usual[item.name]) == shapes.get(item.name) for item in state if item.is_parameter
        )
        for name, shape in shapes.items():
            fitting = (theirs for theirs in free if free[theirs] == shape)
            if (theirs := usual[name] if by_name else next(fitting, None)) is not None:
                self.names[name] = theirs
                free.pop(theirs, None)

    def _take(self, offer: Offer | None, values: Iterable[tuple[Tracked, Any]], measures: bool = False) -> bool:
        if offer is None or not offer.is_whole():
            return False
        for item, value in values:
            if offer.shapes.get(theirs := self._theirs(item.name)) == value.shape:
                local, shared = local_of(value), like(value, offer[theirs])
                if measures and local.is_floating_point():
                    self.apart[theirs] = (local.float() - shared.to(local.device)).norm().item()
                overwrite(local, shared)
        return True

    def modules(self, file_name: str, state: list[Tracked], quota: str = "") -> bool:
        if self._channel.leads:
            return self._channel.send(file_name, _by_name(state), quota=quota)
        return self._take(self._channel.gather(file_name), self._registry.copies_of(state))

    def gradients(self, file_name: str, pairs: list[tuple[Any, Any]], scale: Any) -> bool:
        """`scale` is a loss scale that the gradients still carry. False unless every one of them is shared."""
        given = [each for pair in pairs if pair[1] is not None for each in self._registry.split(*pair)]
        own = [(item, each) for item, each in given if item and _is_writable(each)]
        if self._channel.leads:
            unscaled = {item.name: each if scale is None else _divided(each, scale) for item, each in own}
            return self._channel.send(file_name, unscaled, quota="gradients") and len(own) == len(given)
        unscaled_own = own if scale is None else [(item, _divided(each, scale)) for item, each in own]
        shared = self._take(self._channel.gather(file_name), unscaled_own, measures=world_size() > 1)
        for (_, gradient), (_, values) in zip(own, () if scale is None else unscaled_own):
            overwrite(local_of(gradient), local_of(values) * scale)
        return shared and len(own) == len(given)

    def optimizer(self, file_name: str, optimizer: Any) -> bool:
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        if self._channel.leads:
            entries = {
                f"{item.name}/{key}": share
                for parameter in parameters
                for key, value in optimizer.state.get(parameter, {}).items()
                for item, share in self._shares(parameter, value)
            }
            tensors = {name: value for name, value in entries.items() if _is_writable(value)}
            numbers = {name: value for name, value in entries.items() if isinstance(value, (int, float))}
            return self._channel.send(file_name, tensors, {"class": type(optimizer).__name__, "numbers": numbers})
        offer = self._channel.gather(file_name)
        if offer is None or not offer.is_whole():
            return False
        ours = {self._theirs(item.name): (item, p) for p in parameters for item, _ in self._shares(p, None)}
        is_alike = offer.facts["class"] == type(optimizer).__name__
        numbers = {name: value for file in offer.files[::-1] for name, value in file.facts["numbers"].items()}
        for entry in [*offer.shapes, *numbers]:
            name, _, key = entry.rpartition("/")
            item, parameter = ours.get(name, (None, None))
            if item and (is_alike or key in optimizer.state.get(parameter, {})):
                value = offer[entry] if entry in offer.shapes else numbers[entry]
                own = dict(self._shares(parameter, optimizer.state.get(parameter, {}).get(key)))[item]
                if getattr(own, "shape", None) and own.shape == getattr(value, "shape", None):
                    overwrite(own, value)
                elif is_plain(parameter) or not getattr(value, "shape", None):
                    _restore(optimizer, parameter, key, value)
        return True

    def _shares(self, parameter: Any, value: Any) -> list[tuple[Tracked, Any]]:
        """Of an entry in the optimizer's state. A count of steps goes for all that the parameter carries."""
        is_laid_out = getattr(value, "shape", None) == parameter.shape and parameter.dim()
        shares = self._registry.split(parameter, value if is_laid_out else None)
        return [(item, share if is_laid_out else item.placed(value)) for item, share in shares if item]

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


def _by_name(state: list[Tracked]) -> dict[str, Any]:
    return {item.name: value for item in state if _is_writable(value := item.value)}


def _is_writable(value: Any) -> bool:
    return is_plain(local_of(value)) and can_write(value)


def _divided(value: Any, scale: Any) -> Any:
    return Part(value.values / scale, value.place) if isinstance(value, Part) else value / scale


def _usual_name(item: Tracked, offered: dict[str, Any]) -> str:
    """A stage's layers mostly keep the names that they have in the whole model."""
    if item.name in offered or not item.stage:
        return item.name
    bare = item.name.replace(f"{item.stage}.", "", 1)
    return next((name for name in offered if bare in (name, name.partition(".")[2] * bare[0].isdigit())), item.name)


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
