"""What a line can change without naming it: parameters, gradients, optimizers' settings and RNG states."""

from __future__ import annotations

import sys
import weakref
from typing import Any, Callable

from ..process.imports import is_a
from .events import Event, EventLog
from .values import Summaries, generator_state, tensor_state

_UNNAMED = "a tensor"
_OPTIMIZER_SETTINGS = ("lr", "momentum", "weight_decay", "betas", "eps")


class _Tracked:
    def __init__(self, tensor: Any, name: str, holder: str, event: Event, gradient: Event) -> None:
        self.tensor, self.name = weakref.ref(tensor), name
        self.holder = holder  # tells it from its namesakes, and is the same in the other run
        self.event, self.gradient = event, gradient
        self.state, self.gradient_state = tensor_state(tensor), None


def _gradient_of(tensor: Any) -> Any:
    return tensor.grad if tensor.is_leaf else None


class TrainingState:
    def __init__(self, log: EventLog, summaries: Summaries, maker_of: Callable[[Any], Event | None]) -> None:
        self._log, self._summaries, self._maker_of = log, summaries, maker_of
        self._tensors: dict[int, _Tracked] = {}
        self._keys_at: dict[int | None, int] = {}  # by the address of a tensor's memory
        self._optimizers: dict[int, tuple[Any, dict[str, tuple[str, Event]]]] = {}
        self._generators: dict[str, tuple[int, Event]] = {}
        self._modes: dict[int, Event] = {}
        self._gradients: dict[int, _Tracked] = {}
        self._made: dict[str, int] = {}

    def event_for(self, value: Any) -> Event | None:
        if (tracked := self._tensors.get(id(value))) and tracked.tensor() is value:
            return tracked.event
        if (tracked := self._gradients.get(id(value))) and (tensor := tracked.tensor()) is not None:
            return tracked.gradient if _gradient_of(tensor) is value else None
        return None

    def tracked_event(self, tensor: Any, name: str) -> Event:
        return self._track(tensor, name, None).event

    def gradient_event(self, parameter: Any) -> Event:
        return self._track(parameter, _UNNAMED, None).gradient

    def adopt(self, value: Any, owner: Event | None) -> None:
        if is_a(value, "torch.nn", "Module"):
            for name, tensor in (*value.named_parameters(), *value.named_buffers()):
                self._track(tensor, name, owner)
        elif is_a(value, "torch", "Tensor") and value.requires_grad and value.is_leaf:
            self._track(value, _UNNAMED, owner)
        elif is_a(value, "torch.optim", "Optimizer") and self._settings_of(value) is None:
            self._optimizers[id(value)] = (weakref.ref(value), {})
            self._settle_optimizers(owner)

    def _track(self, tensor: Any, name: str, owner: Event | None) -> _Tracked:
        tracked = self._tensors.get(id(tensor))
        if tracked is None or tracked.tensor() is not tensor:
            value, maker = self._summaries.of(tensor), self._maker_of(tensor)
            if maker is None or maker.bits != value.get("bits"):
                maker = self._log.effect(owner, name, value, dict(owner.sources) if owner else {})
            origin = f"{maker.site and maker.site.key} {maker.visit}"
            self._made[origin] = self._made.get(origin, 0) + 1
            holder, nothing = f"{origin} {self._made[origin]}", self._summaries.of(None)
            gradient = self._log.effect(None, f"the gradient of {name}", nothing, {}, holder=f"{holder} gradient")
            tracked = self._tensors[id(tensor)] = _Tracked(tensor, name, holder, maker, gradient)
            self._keys_at[_address(tracked.state)] = id(tensor)
        elif name != _UNNAMED and (len(name) > len(tracked.name) or tracked.name == _UNNAMED):
            tracked.name = name
        return tracked

    def sources_of(self, module: Any) -> dict[str, int]:
        tensors = (*module.named_parameters(), *module.named_buffers())
        found = {f"state {name}": self._track(tensor, name, None).event.number for name, tensor in tensors}
        return {**found, "state training": self.mode_event(module).number}

    def mode_event(self, module: Any) -> Event:
        mode = self._summaries.of(getattr(module, "training", None))
        if id(module) not in self._modes or self._modes[id(module)].value["text"] != mode["text"]:
            self._modes[id(module)] = self._log.effect(None, "training", {**mode, "setting": False}, {})
        return self._modes[id(module)]

    def set_mode(self, module: Any, owner: Event) -> None:
        mode = {**self._summaries.of(module.training), "setting": False}
        given = {label: number for label, number in owner.sources.items() if not label.startswith(("state", "self"))}
        self._modes.update(dict.fromkeys(map(id, module.modules()), self._log.effect(owner, "training", mode, given)))

    def settle(self, owner: Event | None, *, reread: Any = (), everything: bool = False, near: Any = None) -> None:
        """Puts each change since the last call down to `owner`. A write through `.data` shows only on rereading.

        With `near`, it looks only at those tensors, at those of those modules, and at what `reread` points to.
        """
        self.settle_generators(owner)
        self._settle_optimizers(owner)
        operands = owner.operands.items() if owner and not owner.facts.get("own") else ()
        optimizers = {label: held for label, (_, each) in operands if (held := self._settings_of(each)) is not None}
        settings = next(iter(optimizers.values()), None)  # a scaler steps the optimizer that it is given
        receiver = owner.operands.get("self", (None, None))[1] if owner else None
        reads_all = "self" not in optimizers and not is_a(receiver, "torch", "Tensor")  # as clipping does
        everything, earlier = everything or settings is not None, None
        keys = self._tensors if near is None or everything else self._keys_of(near, reread)
        for key, tracked in [(key, self._tensors[key]) for key in keys if key in self._tensors]:
            if (tensor := tracked.tensor()) is None:
                del self._tensors[key]
                continue
            gradient = _gradient_of(tensor)
            state, gradient_state = tensor_state(tensor), None if gradient is None else tensor_state(gradient)
            changed = everything or state != tracked.state or (reread and _address(state) in reread)
            regraded = everything or gradient_state != tracked.gradient_state
            if not (changed or regraded or (reread and _address(gradient_state) in reread)):
                continue
            tracked.state, tracked.gradient_state = state, gradient_state
            self._keys_at[_address(state)] = key
            given = dict(owner.sources) if owner else {}
            if owner is None or settings is not None:
                known = [settings] if settings else [each for _, each in self._optimizers.values()]
                given.update({f"state {name}": pair[1].number for each in known for name, pair in each.items()})
            if changed:
                stepped = {"gradient": tracked.gradient.number} if owner is None or settings is not None else {}
                sources = {**given, **stepped}
                tracked.event = self._changed(tracked.event, tensor, tracked.name, tracked.holder, owner, sources)
            if gradient is not None:
                self._gradients[id(gradient)] = tracked
            given = dict(owner.sources) if owner else given
            if owner and reads_all and owner.kind != "backward":
                earlier = earlier or [each.gradient.number for each in self._tensors.values()][:1000]
                given.update({f"state gradient {number}": event for number, event in enumerate(earlier)})
            name, holder = f"the gradient of {tracked.name}", f"{tracked.holder} gradient"
            tracked.gradient = self._changed(tracked.gradient, gradient, name, holder, owner, given)

    def _keys_of(self, values: Any, addresses: Any) -> dict[Any, None]:
        modules = [each for each in values if is_a(each, "torch.nn", "Module")]
        held = [tensor for module in modules for tensor in (*module.parameters(), *module.buffers())]
        return dict.fromkeys([*map(id, [*values, *held]), *map(self._keys_at.get, addresses)])

    def _changed(
        self, before: Event, value: Any, name: str, holder: str, owner: Event | None, given: dict[str, int]
    ) -> Event:
        self._summaries.forget(value)
        summary = self._summaries.of(value)
        if summary.get("bits") == before.bits and summary.get("learns") == before.value.get("learns"):
            return before
        sources = {**given, "before": before.number}
        if owner and owner.kind == "backward":
            return self._log.effect(owner, name, summary, sources, holder=holder, backward=True)
        return self._log.effect(owner, name, {**summary, "setting": False}, sources, holder=holder)

    def _settings_of(self, optimizer: Any) -> dict[str, tuple[str, Event]] | None:
        known = self._optimizers.get(id(optimizer))
        return known[1] if known and optimizer is not None and known[0]() is optimizer else None

    def _settle_optimizers(self, owner: Event | None) -> None:
        for place, (reference, known) in enumerate(self._optimizers.values()):
            for number, group in enumerate(getattr(reference(), "param_groups", ())[:16]):
                for key in _OPTIMIZER_SETTINGS:
                    name = f"{key} of group {number}" if number else key
                    if key in group and known.get(name, ("",))[0] != repr(group[key]):
                        sources = dict(owner.sources) if owner else {}
                        sources.update({"before": known[name][1].number} if name in known else {})
                        value = {**self._summaries.of(group[key]), "setting": False, "data": True}
                        event = self._log.effect(owner, name, value, sources, holder=f"optimizer {place} {name}")
                        known[name] = repr(group[key]), event

    def settle_generators(self, owner: Event | None) -> None:
        for name, state in _generator_states().items():
            known = self._generators.get(name)
            if known is None or known[0] != state:
                if known and owner:
                    owner.sources[f"random {name}"] = known[1].number
                value = {"text": f"state {state:08x}", "form": state, "bits": state, "setting": known is None}
                sources = dict(owner.sources) if owner else {f"random {name}": known[1].number} if known else {}
                if owner and "seed" in owner.facts.get("call", ""):
                    sources.pop(f"random {name}", None)
                self._generators[name] = (
                    state,
                    self._log.effect(owner, f"{name}'s random stream", value, sources, stream=name),
                )


def _address(state: Any) -> int | None:
    return state[2] if isinstance(state, tuple) else None


def _generator_states() -> dict[str, int]:
    numpy = getattr(getattr(sys.modules.get("numpy.random"), "mtrand", None), "_rand", None)
    generators = {
        "Python": getattr(sys.modules.get("random"), "_inst", None),
        "NumPy": numpy,
        "torch": getattr(sys.modules.get("torch"), "default_generator", None),
    }
    return {name: state for name, each in generators.items() if (state := generator_state(each)) is not None}
