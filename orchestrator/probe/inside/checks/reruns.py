"""Runs a part of the script's forward pass again on changed tensors, and leaves no trace of it."""

from __future__ import annotations

import contextlib
import copy
import enum
import random
import sys
from collections.abc import MutableMapping
from typing import Any, Callable, Iterator, Sequence

import torch

from .. import private
from ..flow.places import Places
from ..inspection import rng_states, shards
from ..inspection.tensors import is_plain, tensors_in
from ..operators.modes import mapped, tensors_of
from ..operators.widening import Widening, widened
from ..recording.models import unwrapped
from .tape import Call, Step, Tape

ROUNDING = 2e-5  # of a tensor's largest value
_MOST_COPIED = 2**25
_CONSTANTS = (int, float, str, bytes, slice, type, enum.Enum, torch.dtype, torch.device, type(None), type(...))


class _Alone(Widening):
    """Ranks make different experiments, so one that waited for another might wait for ever."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "c10d" in getattr(func, "namespace", ""):
            raise RuntimeError("the model talks to other ranks")
        return super().__torch_dispatch__(func, types, args, kwargs)


class _ExperimentTape(Tape):
    is_lifted = drops_nothing = False

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(func, "__name__", "")
        if self.drops_nothing and "dropout" in name:
            return args[0]
        # A convolution or a recurrent layer compares its arguments' types before any operator sees them.
        if self.is_lifted and name.startswith(("conv", "lstm", "gru", "rnn", "scaled_dot", "batch_norm")):
            args, kwargs = mapped(args, widened), mapped(kwargs, widened)
        return func(*args, **kwargs)


class Rerun:
    """`values` has each tensor that came out anew, by the id of the one that the script had."""

    def __init__(self, tape: Tape, values: dict[int, Any]) -> None:
        self.tape, self.values = tape, values

    def of(self, original: Any) -> Any:
        return self.values.get(id(original))


class Experiment:
    """Every run starts from the same state and the same random numbers, and is lifted to float32."""

    def __init__(self, places: Places, steps: Sequence[Step], *, is_narrow: bool, mode: str) -> None:
        """`mode` is "evaluation", "as set", or "training": as set, less dropout and BatchNorm's batch statistics."""
        self._places, self._steps, self._mode = places, steps, mode
        self._is_lifted = is_narrow or shards.world_size() > 1
        models = (step.function for step in steps if isinstance(step, Call))
        self.modules = list({id(each): each for model in models for each in model.modules()}.values())

    def run(self, changed: dict[int, Any], *, keeps_values: bool = False) -> Rerun:
        with self.kept_state():
            return self.go_on(changed, keeps_values=keeps_values)

    def go_on(self, changed: dict[int, Any], *, keeps_values: bool = False) -> Rerun:
        """Within `kept_state`. Only what depends on the `changed` tensors is run."""
        tape = _ExperimentTape(self._places, keeps_values=keeps_values)
        tape.is_lifted, tape.drops_nothing = self._is_lifted, self._mode == "training"
        values = dict(changed)
        tape.left = sys.maxsize
        with torch.no_grad(), _Alone() if self._is_lifted else contextlib.nullcontext():
            for step in self._steps:
                if any(id(each) in values for each in step.inputs):
                    self._take(step, values, tape)
        return Rerun(tape, values)

    def _take(self, step: Step, values: dict[int, Any], tape: Tape) -> None:
        def fresh(tensor: Any) -> Any:
            if tape.maker(new := values.get(id(tensor), tensor)):
                return new
            return new if isinstance(new, torch.nn.Parameter) and not step.writes else new.detach().clone()

        args, kwargs = _replaced((step.args, step.kwargs), fresh, {})
        known = len(tape.losses)
        with tape:
            result = (unwrapped(step.function) if isinstance(step, Call) else step.function)(*args, **kwargs)
        if isinstance(step, Call):
            results = [tensor for _, tensor in tensors_in(result)]
            if len(own := tape.losses[known:]) == len(step.losses):
                values.update((id(old.input), new.input) for old, new in zip(step.losses, own))
        else:
            results = tensors_of(args[:1] if step.writes else result)
        if len(results) == len(step.results):
            values.update(zip(map(id, step.results), results))

    @contextlib.contextmanager
    def kept_state(self) -> Iterator[None]:
        attributes = [(each, _own_copy(vars(each))) for each in self.modules]
        weights = [tensor for each in self.modules for tensor in each.parameters(recurse=False) if is_plain(tensor)]
        weights *= sum(each.numel() for each in weights) <= _MOST_COPIED  # a forward pass may update an average
        state = (tensor for each in self.modules for tensor in state_of(each).values())
        tensors = [(tensor, tensor.detach().clone()) for tensor in (*state, *weights)]
        numpy = sys.modules.get("numpy.random")
        generator_states = rng_states.states(), random.getstate(), numpy and numpy.get_state()
        caches_casts = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)
        for module in self.modules:
            if self._mode == "evaluation" or (self._mode == "training" and isinstance(module, private.BatchNorm)):
                module.training = False  # `eval()` may do more, as where it merges adapters
        try:
            yield
        finally:
            for module, before in attributes:
                vars(module).clear()
                vars(module).update(before)
            for tensor, before in tensors:
                if tensor.shape == before.shape and not torch.equal(tensor, before):
                    tensor.data.copy_(before)
            rng_states.set_states(generator_states[0])
            random.setstate(generator_states[1])
            if numpy:
                numpy.set_state(generator_states[2])
            torch.set_autocast_cache_enabled(caches_casts)


def state_of(module: Any) -> dict[str, Any]:
    """Its own tensors, less its parameters."""
    held = {**vars(module), **dict(private.buffers_of(module).items())}
    return {name: each for name, each in held.items() if is_plain(each) and each.layout == torch.strided}


def _own_copy(attributes: dict[str, Any]) -> dict[str, Any]:
    """The run gets copies of the plain lists and dicts, so that what it adds to them is dropped."""
    kept = dict(attributes)
    attributes.update({name: copy.copy(each) for name, each in kept.items() if type(each) in (list, dict)})
    return kept


def _replaced(value: Any, change: Callable[[Any], Any], done: dict[int, Any]) -> Any:
    if isinstance(value, torch.Tensor):
        if id(value) not in done:
            done[id(value)] = change(value)
        return done[id(value)]
    if isinstance(value, (torch.Size, *_CONSTANTS)) or callable(value):
        return value
    if isinstance(value, (list, tuple)):
        items = [_replaced(item, change, done) for item in value]
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, MutableMapping):
        mapping = copy.copy(value)
        for key, item in value.items():
            mapping[key] = _replaced(item, change, done)
        return mapping
    if hasattr(value, "__dict__") and id(value) not in done:  # a batch, or a cache that the model adds to
        done[id(value)] = own = copy.copy(value)
        vars(own).update(_replaced(dict(vars(value)), change, done))
    return done.get(id(value), value)


def differing(one: Any, other: Any) -> Any:
    """Where two tensors differ by more than rounding."""
    if not one.is_floating_point():
        return one != other
    one, other = (widened(each).nan_to_num(0.0, 0.0, 0.0) for each in (one, other))
    sizes = one.abs()
    usual = sizes[sizes < 1e4]  # beyond, it is a mask
    return (one - other).abs() > ROUNDING * torch.maximum(sizes, (usual if usual.numel() else sizes).max())


def differ(one: Any, other: Any) -> bool:
    return one.shape != other.shape or (bool(one.numel()) and bool(differing(one, other).any()))


def with_others(source: Any, where: Any) -> Any:
    """Other values at the places `where` its first two dimensions are marked. They are its own, so they are valid."""
    items = source.detach().reshape(where.numel(), -1)
    first = items[int(where.reshape(-1).logical_not().int().argmax())]
    second = items[int(items.ne(first).any(1).int().argmax())]
    others = torch.where(items.eq(first).all(1, keepdim=True), second, first)
    return torch.where(where.reshape(-1, 1).to(items.device), others, items).reshape(source.shape)
