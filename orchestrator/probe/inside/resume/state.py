"""All that a run carries from one step to the next, by the names that `lost` uses."""

from __future__ import annotations

import functools
import gc
import itertools
import json
import math
import random
import sys
import weakref
from typing import Any, Callable, Mapping

import torch

from .. import private
from ..inspection import rng_states, shards
from ..inspection.fingerprints import checksum
from ..inspection.parts import Part, sample_of, slot_of
from ..inspection.tensors import has_values, is_plain
from ..lockstep.channel import overwrite
from ..recording.models import unwrapped
from ..recording.optimizers import parameters_of
from ..recording.recorder import Recorder

Values = Mapping[str, Any]  # by name: a tensor, or anything that JSON holds
_SAMPLED = 32
_made: Any = weakref.WeakValueDictionary()  # modules, by the order of their making
_order = itertools.count()


def note_modules_as_they_are_made() -> None:
    """A model's moving average is state too, though no step calls it. Only order tells it from the model."""

    def noting(original: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(original)
        def note(module: Any, /, *args: Any, **kwargs: Any) -> None:
            original(module, *args, **kwargs)
            _made[next(_order)] = module

        return note

    kind = torch.nn.Module
    kind.__init__, kind.__setstate__ = noting(kind.__init__), noting(kind.__setstate__)


def trained_parameters(recorder: Recorder) -> list[Any]:
    found = recorder.optimizers.parameters() or [p for module in list(_made.values()) for p in module.parameters()]
    return [p for p in {id(p): p for p in found}.values() if is_plain(p) and p.requires_grad and p.numel()]


def trained_values(recorder: Recorder) -> list[Any]:
    """As `trained_parameters`, with this rank's part of those that are sharded."""
    shares = (
        share
        for each in recorder.optimizers.parameters()
        if each.requires_grad
        for _, share in shards.split(each, each)
    )
    return [share for share in shares if has_values(share) and share.numel()] or trained_parameters(recorder)


def summary_of(value: Any) -> Any:
    """Equal in two processes exactly where the values are."""
    return checksum(value) if has_values(value) else json.dumps(value)


def outline_of(value: Any) -> list[Any]:
    """Its summary, which part that is of, and a few values by which a rank with another part can know the whole."""
    if not (has_values(value) and value.is_floating_point() and value.layout == torch.strided):
        return [summary_of(value), "", []]
    return [summary_of(value), slot_of(value), sample_of(value, _SAMPLED).tolist()]


def agrees(own: list[Any], ranks: list[list[Any]]) -> bool:
    """An outline with those that the killed run's ranks had of the same tensor, this rank's first."""
    if twin := next((each for each in ranks if each[1] == own[1]), None):
        return bool(twin[0] == own[0])
    pairs = (pair for each in ranks for pair in zip(own[2], each[2]))
    return all(mine == theirs or math.isnan(mine + theirs) for mine, theirs in pairs)


class RunState:
    def __init__(self, recorder: Recorder) -> None:
        gc.collect()  # an optimizer that the script has replaced
        self._optimizers = recorder.optimizers.alive()
        self._modules = _named_modules({id(p) for optimizer in self._optimizers for p in parameters_of(optimizer)})
        self._names = {id(tensor): name for name, tensor in self._entries("parameters").items()}
        objects = gc.get_objects()
        kinds = {kind: _role_of(kind) for kind in set(map(type, objects))}
        helpers = [item for item in objects if kinds[type(item)]]
        self._schedules = [item for item in helpers if kinds[type(item)] == "schedule" and hasattr(item, "optimizer")]
        self._scalers = [item for item in helpers if kinds[type(item)] == "scaler" and item.is_enabled()]

    def read(self) -> dict[str, Values]:
        return {
            "parameters": self._own("parameters"),
            "buffers": self._own("buffers"),
            "optimizer": {
                f"{key} of {name}": share
                for number, optimizer, parameter in self._optimized()
                for key, value in optimizer.state.get(parameter, {}).items()
                for name, share in self._shares(number, parameter, value)
                if has_values(share) or _is_simple(share)
            },
            "schedule": {name: table[key] for name, table, key in self._schedule()},
            "scaler": {f"scaler {number}": scaler.state_dict() for number, scaler in enumerate(self._scalers)},
            "random": random_states(),
            "mode": {name: module.training for name, module in self._modules.items()},
        }

    def stepped(self) -> set[str]:
        """The parameters of which this rank updates some values."""
        return {
            name
            for number, optimizer, parameter in self._optimized()
            if not hasattr(optimizer, "optim")  # ZeroRedundancyOptimizer lists them all, and that one has its share
            for name, share in self._shares(number, parameter, parameter)
            if has_values(share) and share.numel()
        }

    def put_back(self, kind: str, values: Values) -> None:
        if kind == "random":
            set_random_states(values)
        elif kind == "optimizer":
            self._put_optimizer(values)
        elif kind == "schedule":
            for name, table, key in self._schedule():
                if name in values:
                    table[key] = tuple(values[name]) if isinstance(table[key], tuple) else values[name]
        elif kind == "scaler":
            for scaler, saved in zip(self._scalers, values.values()):
                scaler.load_state_dict(saved)
        elif kind == "mode":
            for name, module in self._modules.items():
                module.training = values.get(name, module.training)
        else:
            for name, tensor in self._own(kind).items():
                if name in values and (whole := values[name]).shape == tensor.shape:
                    overwrite(tensor, whole)

    def _put_optimizer(self, values: Values) -> None:
        keys: dict[str, list[str]] = {}
        for key, _, owner in (name.partition(" of ") for name in values):
            keys.setdefault(owner, []).append(key)
        for number, optimizer, parameter in self._optimized():
            on_device = any(group.get("fused") or group.get("capturable") for group in optimizer.param_groups)
            made: Any = {}
            for name, own in self._shares(number, parameter, parameter):
                for key in keys.get(name, ()):
                    value = values[f"{key} of {name}"]
                    if isinstance(own, Part) and key != "step" and getattr(value, "shape", None) == own.shape:
                        made[key] = made[key] if key in made else torch.zeros_like(parameter, requires_grad=False)
                        overwrite(dict(self._shares(number, parameter, made[key]))[name], value)
                    elif isinstance(value, torch.Tensor):
                        made[key] = value.to(parameter.device if key != "step" or on_device else "cpu", copy=True)
                    else:
                        made[key] = value
            optimizer.state[parameter].update(made) if made else None

    def _entries(self, kind: str) -> Values:
        table_of = shards.parameters_of if kind == "parameters" else private.buffers_of
        return {
            f"{name}.{key}": each for name, module in self._modules.items() for key, each in table_of(module).items()
        }

    def _own(self, kind: str) -> Values:
        values = {name: shards.part_of(entry) or entry for name, entry in self._entries(kind).items()}
        return {name: value for name, value in values.items() if has_values(value)}

    def _optimized(self) -> list[tuple[int, Any, Any]]:
        return [
            (number, one, parameter) for one in self._optimizers for number, parameter in enumerate(parameters_of(one))
        ]

    def _shares(self, number: int, parameter: Any, value: Any) -> list[tuple[str, Any]]:
        """Of an entry in the optimizer's state. A count of steps goes for all that the parameter carries."""
        is_laid_out = getattr(value, "shape", None) == parameter.shape
        shares = shards.split(parameter, value if is_laid_out else None)
        return [
            (self._names.get(id(owner), f"parameter {number}"), own if is_laid_out else value) for owner, own in shares
        ]

    def _schedule(self) -> list[tuple[str, Any, str]]:
        """The optimizers' settings and the schedulers' counters, each with the table and key that hold it."""
        tables = []
        for optimizer in self._optimizers:
            first = self._names.get(id(next(iter(parameters_of(optimizer)), None)), type(optimizer).__name__)
            tables += [(f"group {number} with {first}", group) for number, group in enumerate(optimizer.param_groups)]
            own = [one for one in self._schedules if getattr(one.optimizer, "optimizer", one.optimizer) is optimizer]
            for one in own:
                tables.append((f"{type(one).__name__} with {first}", vars(one)))
        return [(f"{key} of {name}", table, key) for name, table in tables for key in table if _is_simple(table[key])]


def random_states() -> dict[str, Any]:
    found = {**rng_states.states(), "Python": random.getstate()}
    if "numpy.random" in sys.modules and isinstance(state := sys.modules["numpy.random"].get_state(), tuple):
        found["NumPy"] = [state[0], state[1].tolist(), *state[2:]]
    return found


def set_random_states(values: Values) -> None:
    rng_states.set_states(dict(values))
    version, words, spare = values["Python"]
    random.setstate((version, tuple(words), spare))
    if "NumPy" in values and "numpy.random" in sys.modules:
        sys.modules["numpy.random"].set_state(tuple(values["NumPy"]))


def _is_simple(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return all(map(_is_simple, value))
    return isinstance(value, (int, float))


def _role_of(kind: type) -> str | None:
    names = {base.__name__ for base in type.mro(kind)} if type(kind) is type else set()
    if names & {"LRScheduler", private.OLD_SCHEDULER, "ReduceLROnPlateau"}:
        return "schedule"
    return "scaler" if "GradScaler" in names else None


def _named_modules(optimized: set[int]) -> dict[str, Any]:
    """Every live module that has tensors. Of several models of one class, the one that is trained comes first."""
    modules = [module for module in list(_made.values()) if private.ATTRIBUTES["children_of"] in vars(module)]
    children = {id(child) for module in modules for child in private.children_of(module).values()}
    tops = {id(unwrapped(module)): unwrapped(module) for module in modules if id(module) not in children}.values()
    found: dict[str, Any] = {}
    for top in sorted(tops, key=lambda top: optimized.isdisjoint(map(id, top.parameters()))):
        if next(itertools.chain(top.parameters(), top.buffers()), None) is not None:
            labels = (f"{type(top).__name__}#{number}".replace("#1", "") for number in range(1, 10))
            if label := next((label for label in labels if label not in found), None):
                found.update(top.named_modules(prefix=label))
    return found
