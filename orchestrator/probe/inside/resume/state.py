"""All that a run carries from one step to the next, by the names that `lost` uses."""

from __future__ import annotations

import functools
import gc
import itertools
import json
import random
import sys
import weakref
from typing import Any, Callable, Dict

import torch

from .. import private
from ..inspection.fingerprints import checksum
from ..inspection.tensors import is_plain
from ..recording.models import unwrapped
from ..recording.optimizers import parameters_of
from ..recording.recorder import Recorder

Values = Dict[str, Any]  # by name: a tensor, or anything that JSON holds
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


def optimizers_of(recorder: Recorder) -> list[Any]:
    return [optimizer for known in list(recorder.optimizers._known.values()) if (optimizer := known.optimizer())]


def trained_parameters(recorder: Recorder) -> list[Any]:
    found = recorder.optimizers.parameters() or [p for module in list(_made.values()) for p in module.parameters()]
    return [p for p in {id(p): p for p in found}.values() if is_plain(p) and p.requires_grad and p.numel()]


def summary_of(value: Any) -> Any:
    """Equal in two processes exactly where the values are."""
    return checksum(value) if isinstance(value, torch.Tensor) else json.dumps(value)


class RunState:
    def __init__(self, recorder: Recorder) -> None:
        gc.collect()  # an optimizer that the script has replaced
        self._optimizers = optimizers_of(recorder)
        self._modules = _named_modules({id(p) for optimizer in self._optimizers for p in parameters_of(optimizer)})
        self._names = {id(tensor): name for name, tensor in self._own(private.parameters_of).items()}
        objects = gc.get_objects()
        kinds = {kind: _role_of(kind) for kind in set(map(type, objects))}
        helpers = [item for item in objects if kinds[type(item)]]
        self._schedules = [item for item in helpers if kinds[type(item)] == "schedule" and hasattr(item, "optimizer")]
        self._scalers = [item for item in helpers if kinds[type(item)] == "scaler" and item.is_enabled()]

    def read(self) -> dict[str, Values]:
        return {
            "parameters": self._own(private.parameters_of),
            "buffers": self._own(private.buffers_of),
            "optimizer": {
                f"{key} of {name}": value
                for name, optimizer, parameter in self._optimized()
                for key, value in optimizer.state.get(parameter, {}).items()
                if is_plain(value) or _is_simple(value)
            },
            "schedule": {name: table[key] for name, table, key in self._schedule()},
            "scaler": {f"scaler {number}": scaler.state_dict() for number, scaler in enumerate(self._scalers)},
            "random": random_states(),
            "mode": {name: module.training for name, module in self._modules.items()},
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
            for name, tensor in self._own(f"_{kind}").items():
                if name in values and values[name].shape == tensor.shape:
                    tensor.data.copy_(values[name])

    def _put_optimizer(self, values: Values) -> None:
        by_parameter: dict[str, Values] = {}
        for name, value in values.items():
            key, _, owner = name.partition(" of ")
            by_parameter.setdefault(owner, {})[key] = value
        for name, optimizer, parameter in self._optimized():
            on_device = any(group.get("fused") or group.get("capturable") for group in optimizer.param_groups)
            for key, value in by_parameter.get(name, {}).items():
                if isinstance(value, torch.Tensor):
                    value = value.to(parameter.device if key != "step" or on_device else "cpu", copy=True)
                optimizer.state[parameter][key] = value

    def _own(self, table_of: Any) -> Values:
        return {
            f"{name}.{key}": tensor
            for name, module in self._modules.items()
            for key, tensor in table_of(module).items()
            if is_plain(tensor)
        }

    def _optimized(self) -> list[tuple[str, Any, Any]]:
        return [
            (self._names.get(id(parameter), f"parameter {number}"), optimizer, parameter)
            for optimizer in self._optimizers
            for number, parameter in enumerate(parameters_of(optimizer))
        ]

    def _schedule(self) -> list[tuple[str, Any, str]]:
        """The optimizers' settings and the schedulers' counters, each with the table and key that hold it."""
        tables = []
        for optimizer in self._optimizers:
            first = self._names.get(id(parameters_of(optimizer)[0]), type(optimizer).__name__)
            tables += [(f"group {number} with {first}", group) for number, group in enumerate(optimizer.param_groups)]
            own = [one for one in self._schedules if getattr(one.optimizer, "optimizer", one.optimizer) is optimizer]
            for one in own:
                tables.append((f"{type(one).__name__} with {first}", vars(one)))
        return [(f"{key} of {name}", table, key) for name, table in tables for key in table if _is_simple(table[key])]


def random_states() -> Values:
    found = {"torch": torch.get_rng_state(), "Python": random.getstate()}
    if torch.cuda.is_initialized():
        found["CUDA"] = torch.cuda.get_rng_state()
    if "numpy.random" in sys.modules and isinstance(state := sys.modules["numpy.random"].get_state(), tuple):
        found["NumPy"] = [state[0], state[1].tolist(), *state[2:]]
    return found


def set_random_states(values: Values) -> None:
    torch.set_rng_state(values["torch"].clone())
    version, words, spare = values["Python"]
    random.setstate((version, tuple(words), spare))
    if "CUDA" in values:
        torch.cuda.set_rng_state(values["CUDA"].clone())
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
