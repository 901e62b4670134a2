"""Carries out a replay's lockstep orders, and writes down what it shared. records/lockstep.py describes them."""

from __future__ import annotations

import math
import weakref
from collections import Counter
from typing import TYPE_CHECKING, Any, Callable, Iterable

import torch

from .. import private
from ..inspection.copies import bare_copies, tensors_of
from ..inspection.fingerprints import checksum, weights_for
from ..inspection.parts import like, local_of
from ..inspection.settings import set_tf32
from ..process import trace
from ..process.trace import guarded
from ..wrapping import around
from . import samplers
from .activity import busy
from .channel import Channel, overwrite
from .random_calls import RandomCalls
from .reach import Reach
from .state import SharedState
from .tensor_files import can_write

if TYPE_CHECKING:
    from ..recording.models import Model, Registry, Tracked

_NUDGES = 4093  # a prime


class Lockstep:
    def __init__(self, registry: Registry, orders: dict[str, Any], reach: dict[str, Any] | None) -> None:
        self._registry, self._kinds, self._windows = registry, set(orders["kinds"]), orders["steps"]
        registry.names_students_first = "copies" in self._kinds
        self._channel = Channel(orders)
        self._state = SharedState(self._channel, registry, orders)
        self._random_calls = RandomCalls(self._channel, "random" in self._kinds, orders["without_dropout"])
        self._met: weakref.WeakSet[Model] = weakref.WeakSet()
        self._loaded: dict[Tracked, int] = {}  # the checksums of a large model's frozen weights, which aren't sent
        self._lifts, self._nudging = orders.get("lifted"), orders.get("nudge")
        self._is_lean = orders.get("lean")
        self._start_widening: Callable[[], None] | None = None
        self.reach = None if reach is None else Reach(self._channel, reach)
        self.copies: list[tuple[str, Any, int]] = []  # bare ones: a parameter's name, the copy and its first checksum
        self.leader_stepped: bool | None = None  # a loss scaler may leave a step out; None where that isn't known
        self.compiles = False  # then random calls may go unseen
        self._start_step(0)
        samplers.report_to(self._random_calls)
        self._notice_loading()

    def _start_step(self, step: int) -> None:
        self._step = step
        self._shared: dict[str, bool] = {}
        self._initial: dict[str, Any] = {}
        self._turns: Counter[str] = Counter()
        self._batch: dict[str, Any] = {}

    def _notice_loading(self) -> None:
        def load(original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = original(module, *args, **kwargs)
            self._random_calls.origins.loaded.update(
                map(id, [*private.parameters_of(module).values(), *private.buffers_of(module).values()])
            )
            return result

        around(torch.nn.Module, private.LOAD_OWN_STATE, load)

    def _turn(self, name: str) -> int:
        self._turns[name] += 1
        return self._turns[name] - 1

    def _is_due(self, kind: str) -> bool:
        """Steps on the leader's gradients keep parameters and optimizer together, and show any update that differs."""
        once = "gradients" in self._kinds and kind in ("parameters", "optimizer")
        return kind in self._kinds and any(
            first <= self._step <= (first if once else last) for first, last in self._windows
        )

    def _note(self, kind: str, shared: bool) -> None:
        self._shared[kind] = shared and self._shared.get(kind, True)

    def _quota(self, kind: str) -> str:
        return "" if any(first <= self._step <= first + 1 for first, _ in self._windows) else kind

    @guarded
    def begin(self, step: int) -> None:
        self._step = step
        self._random_calls.renumber(step)

    @guarded
    def enter(self, is_training: bool) -> None:
        with busy():
            self._random_calls.enter(is_training)
        if self.reach:
            self.reach.start_clock()

    @guarded
    def leave(self) -> None:
        with busy():
            self._random_calls.leave()

    @guarded
    def find_copies(self) -> None:
        """In the first step, whenever a model is new. Other ranks' copies are mostly never used."""
        is_due = "copies" in self._kinds and not self._step and not trace.rank()
        if is_due and any(model.tracked and model not in self._met for model in self._registry.models):
            with busy():
                self._registry.adopt_copies()

    @guarded
    def share_state(self) -> None:
        with busy():
            fresh = [item for model in self._registry.models if model not in self._met for item in model.tracked]
            self._met.update(self._registry.models)
            if fresh:
                self._share_initial(fresh)
            if self._turn("state"):
                return
            left_out = set(fresh) if "init" in self._kinds else set()
            idle = set(self._registry.idle())  # the script may not have updated them yet
            for kind in filter(self._is_due, ("parameters", "buffers")):
                state = [item for item in self._registry.everything() if item.is_parameter == (kind == "parameters")]
                state = [item for item in state if item not in left_out and (item.is_parameter or item not in idle)]
                sent = [item for item in state if not self._is_as_loaded(item)]
                self._note(kind, not state or self._state.modules(f"{self._step}-{kind}", sent, self._quota(kind)))
                self._nudge(state)

    def _is_as_loaded(self, item: Tracked) -> bool:
        return item in self._loaded and self._loaded[item] == checksum(item.value)

    def _share_initial(self, fresh: list[Tracked]) -> None:
        state = [(item, value) for item in fresh if (value := item.value) is not None and local_of(value).numel()]
        self._initial.update({item.name: self._random_calls.origins.of(value, item.entry) for item, value in state})
        copies = self._copies_of([item for item, _ in state if item.is_trained and item.tensor is not None])
        if "init" in self._kinds:
            self._note("init", self._state.initial(self._step, self._turn("init"), fresh))
        for item, value in (pair for pair in state if pair[0].name in self._state.uncopied):
            self._initial[item.name]["uncopied"] = True
            if item.is_parameter and not item.is_trained and any(first for first, _ in self._windows):
                self._loaded[item] = checksum(value)
        self._nudge(fresh)
        for item, tensor in copies:
            self.copies.append((item.name, tensor, checksum(item.tensor)))
            overwrite(tensor, item.tensor)

    def _copies_of(self, trained: list[Tracked]) -> list[tuple[Tracked, Any]]:
        """Bare tensors that start with a parameter's values must start with the leader's too."""
        if "copies" not in self._kinds or self._step or not trained:
            return []
        tensors = [each for holder in bare_copies([item.tensor for item in trained]) for each in tensors_of(holder)]
        if self._lifts:
            _widen(tensors)
        known = {(checksum(item.tensor), item.tensor.shape): item for item in trained if tensors}
        loose = {id(each): each for each in tensors if not self._registry.tracked(each)}.values()
        return [(item, each) for each in loose if (item := known.get((checksum(each), each.shape)))]

    def _nudge(self, state: list[Tracked]) -> None:
        """By a weight's place in its tensor alone, so that both sides are moved alike whatever they call it."""
        if not self._nudging:
            return
        for _, value in self._registry.copies_of([item for item in state if item.is_parameter]):
            if value.is_floating_point():
                own, size = local_of(value).data, value.numel()
                shares = weights_for("nudges", _NUDGES, 1).view(-1).to(own).repeat(size // _NUDGES + 1)
                own.addcmul_(own, like(value, shares[:size].view(value.shape)), value=self._nudging)

    def widen_with(self, start: Callable[[], None]) -> None:
        """A lean lift starts at the first model's call, so that its weights reach their device as they are."""
        if self._is_lean:
            self._start_widening = start
        else:
            start()

    @guarded
    def lift(self) -> None:
        """Before each call of a model. Weights that were read from a file have passed through no operator."""
        if self._lifts:
            set_tf32(False)
            if self._start_widening:
                self._start_widening()
                self._start_widening = None
            with busy():
                everything = self._registry.everything()
                _widen(item.tensor for item in everything if not (self._is_lean and _is_frozen_matrix(item)))

    @guarded
    def share_batch(self, tensor: Any) -> None:
        """Gives the tensor other storage, as it may be a view of the data set."""
        if not (self._is_due("batches") and torch.is_grad_enabled() and can_write(tensor)):
            return
        kind = f"{list(tensor.shape)} {'real' if tensor.is_floating_point() else 'whole'}"
        name = f"{kind} {self._turn(kind)}"
        with busy():
            if self._channel.leads:
                self._batch[name] = tensor.detach().to("cpu", copy=True)
                return
            file = self._channel.receive(f"{self._step}-batch") if self._channel.has_twin else None
            self._note("batches", file is not None and name in file.names)
            if file is not None and name in file.names:
                tensor.data = file.read(name).to(tensor)

    @guarded
    def share_rule(self, optimizer: Any) -> None:
        """Just before the update."""
        name = f"{self._step}-{self._turns['update']}"
        for parameter in (each for group in optimizer.param_groups for each in group["params"]):
            # The optimizer would take this sum between the ranks a moment later, and no rank can know it alone.
            if any(placement.is_partial() for placement in getattr(parameter.grad, "placements", ())):
                parameter.grad = parameter.grad.redistribute(placements=parameter.placements)
        with busy():
            if self._is_due("optimizer"):
                self._note("optimizer", self._state.optimizer(f"{name}-optimizer", optimizer))
            if self._is_due("schedule"):
                self._note("schedule", self._state.schedule(f"{name}-schedule", optimizer))

    @guarded
    def take_gradients(self, pairs: list[tuple[Any, Any]]) -> None:
        """Those that an optimizer uses up before `share_gradients` can be given all of them."""
        if self._is_due("gradients") and not self._channel.leads:
            with busy():
                self._state.gradients(f"{self._step}-{self._turns['update']}-gradients", pairs, None)

    @guarded
    def share_gradients(self, pairs: list[tuple[Any, Any]], optimizer: Any, skipped: bool) -> None:
        """`pairs` are the parameters with their gradients."""
        name, self.leader_stepped = f"{self._step}-{self._turn('update')}-gradients", None
        if self._is_due("gradients"):
            with busy():
                self._share_gradients(name, pairs, optimizer, skipped)

    def _share_gradients(self, name: str, pairs: list[tuple[Any, Any]], optimizer: Any, skipped: bool) -> None:
        """The follower steps exactly when the leader did, whatever its own loss scaler says."""
        if self._channel.leads and skipped:
            self._channel.send(name, {}, "skipped")
            return
        file = None if self._channel.leads else self._channel.receive(name)
        self.leader_stepped = None if file is None else file.facts != "skipped"
        if self.leader_stepped and hasattr(optimizer, "found_inf"):  # a fused optimizer skips for itself
            optimizer.found_inf.zero_()
        scale = getattr(optimizer, "grad_scale", None)
        self._note("gradients", self._state.gradients(name, pairs, scale))

    def is_tiny(self, name: str) -> bool:
        return bool(self.reach and self._state.names.get(name, name) in self.reach.tiny)

    @guarded
    def move_to(self, step: int) -> None:
        if step <= self._step:
            return
        with busy():
            if self._batch:
                self._channel.send(f"{self._step}-batch", self._batch, quota="batches")
            line = {"type": "lockstep", "step": self._step, **self._random_calls.turn_to(step)}
        line["compiled"] = self.compiles
        line["held"] = sorted(kind for kind, shared in self._shared.items() if shared)
        if self._state.apart:
            line.update(apart=math.hypot(*self._state.apart.values()), rank=trace.rank())
            self._state.apart.clear()
        if self._initial:
            line.update(initial=self._initial, names=self._state.names)
        trace.append(trace.path_of("lockstep", trace.rank()), line)
        self._start_step(step)


def _is_frozen_matrix(item: Tracked) -> bool:
    return item.is_parameter and not item.is_trained and item.tensor is not None and item.tensor.dim() > 1


def _widen(tensors: Iterable[Any]) -> None:
    for tensor in tensors:
        if tensor is not None and tensor.dtype in (torch.float16, torch.bfloat16):
            tensor.data = tensor.data.float()
