"""The closeup: a fingerprint of every tensor that matters, in the order in which the script made them."""

from __future__ import annotations

import math
import sys
import time
import weakref
from typing import Any, Container

import torch

from .. import private
from ..inspection import rng_states, settings
from ..inspection.fingerprints import checksum, fingerprint, folded, unpacked
from ..inspection.parts import Part, local_of, slot_of
from ..inspection.rows import row_facts
from ..inspection.tensors import Graph, has_values, is_plain, tensors_in
from ..lockstep.activity import busy
from ..lockstep.sharing import Lockstep
from ..process.trace import IS_PORTABLE, guarded
from .models import Model, Registry, Tracked, class_name
from .operands import OperandSpy
from .passes import Pass, classify

_FIRST_STEPS = 3
_MOST_INPUTS, _MOST_OUTPUTS = 6, 1000
_LARGEST_COPIED = 2_000_000  # values; beyond, an update's norm is estimated from its sketches
_STAGES = {"input": "data", "target": "data", "inner": "forward", "output": "forward", "loss": "forward"}


class Closeup:
    """`watch` is a replay's orders: {"steps": [[first, last], ...]}. With no steps, it looks briefly at the start."""

    def __init__(self, registry: Registry, watch: dict[str, Any] | None) -> None:
        watch = watch if watch and "steps" in watch else None
        self.windows = watch["steps"] if watch else [[0, _FIRST_STEPS - 1]]
        self.lockstep = (
            Lockstep(registry, watch["lockstep"], watch.get("reach")) if watch and "lockstep" in watch else None
        )
        self._firsts = {first for first, _ in self.windows}
        # The steps at which to be woken.
        self.starts: Container[int] = range(sys.maxsize) if self.lockstep else self._firsts
        self.on = False
        self.seconds = 0.0
        self.spy = OperandSpy(self._operand)
        self.may_spy = True
        self._registry, self._is_replay = registry, bool(watch)
        self._step = 0
        self._state_is_due = False
        self._idle_state: list[Tracked] = []  # taken later, since a script may evaluate before it updates an average
        self._records: list[tuple[Pass | None, dict[str, Any]]] = []
        self._passes: list[Pass] = []
        self._seen: dict[int, tuple[Any, int, int]] = {}  # by id: the tensor, its version and its checksum
        self._copies: dict[Tracked, Any] = {}
        self._backwards = self._values = 0
        # Records in a step, passes without gradients in a step, and values within models in all.
        self._limits = (20_000, 2_000, float("inf")) if watch else (2_000, 8, 1e8)
        self._partial = self.lacks_outputs = False
        self._rng_state: list[int] = []
        self._count = 0  # of the records so far
        self._was_detailed = True  # in the step before
        self._is_detailed = True  # or else a model's gradients count as one tensor, and so do its weights
        if self.lockstep:
            self._limits = (20_000, 100_000, float("inf"))
            registry.before_settling = self.catch_up  # a script may drop its model right after the last step

    def move_to(self, step: int, updated: bool) -> None:
        """A step's update, second optimizer and evaluation come after its end, so one more step is watched."""
        self._step = step
        self.on = any(first <= step <= last + 1 for first, last in self.windows)
        self._state_is_due = self.on and updated
        reach = self.lockstep and self.lockstep.reach
        self._was_detailed = self._is_detailed
        self._is_detailed = not reach or reach.is_detailed(step, self._count, self._values)
        if self.on and updated and step in self._firsts:
            self._registry.fresh.clear()  # they were made while nothing watched
        if not (self.on and self._is_detailed):
            self._copies.clear()
        self.watch_operands(self.on and (updated or self._is_replay) and not self._registry.has_modules)
        if self.lockstep:
            self.lockstep.move_to(step) if updated else self.lockstep.begin(step)
            if updated and not self._registry.has_modules and self._registry.optimized:
                self.share_state()  # no module's call will come to ask for it

    def share_state(self) -> None:
        """In lockstep. The script's own state is taken first, as that is what gets compared."""
        if self.lockstep:
            self.lockstep.find_copies()
            self.lockstep.lift()
            if self.on:
                self.catch_up()
            self.lockstep.share_state()

    def watch_operands(self, wanted: bool) -> None:
        self.spy.start() if wanted and self.may_spy and self._is_detailed else self.spy.stop()

    def _add(self, role: str, location: dict[str, Any], tensor: Any, owner: Pass | None = None, **more: Any) -> Any:
        if tensor is not None and not self._is_affordable(role, tensor):
            self._partial = self._partial or not (self.lockstep and role == "inner")  # there they only give a place
            self.lacks_outputs = self.lacks_outputs or role == "output"
            return None
        started = time.perf_counter()
        with busy():
            is_kept = not (self.lockstep and self.lockstep.reach)  # the replays of `verify` are deleted once judged
            found = None if tensor is None else fingerprint(tensor, is_kept and role == "gradient", may_leave=is_kept)
        if isinstance(tensor, Part):
            more.update(part=tensor.place.slot, count=tensor.values.numel())
        if role in ("inner", "output") and self._has_used_rng():
            more["drew"] = True
        if role in ("input", "target"):
            more.update(row_facts(tensor))
            if self.lockstep:
                self.lockstep.share_batch(tensor)
        self._records.append((owner, {"role": role, "location": location, "tensor": found, **more}))
        if found and role == "gradient" and self.lockstep and self.lockstep.reach:
            self.lockstep.reach.norms[location["name"]] = found["norm"]
        if found and role in ("input", "inner"):
            self._seen[id(tensor)] = (weakref.ref(tensor), _version_of(tensor), found["crc"])
        self.seconds += time.perf_counter() - started
        return found and found["crc"]

    def _has_used_rng(self) -> bool:
        """Whether torch has generated random numbers since this was last asked."""
        before, self._rng_state = self._rng_state, rng_states.torch_state()
        return bool(before) and before != self._rng_state

    def _is_affordable(self, role: str, tensor: Any) -> bool:
        most_records, _, most_values = self._limits
        self._values += local_of(tensor).numel()
        room = most_records * (1 if role == "inner" else 20 if self.lockstep else 2)
        return (role != "inner" or self._values <= most_values) and (role not in _STAGES or len(self._records) < room)

    def _note(self, role: str, location: dict[str, Any], facts: dict[str, Any], owner: Pass | None = None) -> None:
        self._records.append((owner, {"role": role, "location": location, "facts": facts}))

    @guarded
    def catch_up(self) -> None:
        """Takes the state as the next pass finds it, which includes whatever the script did after `step()`."""
        fresh = [tracked for model in self._registry.fresh for tracked in model.tracked]
        self._registry.fresh.clear()
        if self._state_is_due:
            self._state_is_due = False
            everything, left_out = self._registry.everything(), set(fresh)
            self._idle_state = [tracked for tracked in self._registry.idle() if tracked not in left_out]
            left_out.update(self._idle_state)
            self._add_state("update", [tracked for tracked in everything if tracked not in left_out], self._step - 1)
        if fresh:
            self._add_state("init", fresh, self._step)

    def _add_idle_state(self) -> None:
        state, self._idle_state = self._idle_state, []
        self._add_state("update", state, self._step - 1)

    def _add_state(self, role: str, state: list[Tracked], step: int) -> None:
        pairs = [(tracked, value) for tracked in state if (value := tracked.value) is not None]
        if role == "update" and not self._is_detailed:
            trained = {item for model in self._registry.models if model.trained for item in model.tracked}
            self.add_together(role, [value for item, value in pairs if item in trained and item.is_trained], step=step)
            idle = set(self._registry.idle())
            pairs = [
                (item, value) for item, value in pairs if not item.is_parameter or item in idle or self._was_detailed
            ]
        may_copy = self._is_detailed and sum(tensor.numel() for _, tensor in pairs) <= _LARGEST_COPIED
        for tracked, tensor in pairs:
            more: dict[str, Any] = {"step": step, **({"tied": tracked.tied} if tracked.tied and role == "init" else {})}
            if may_copy and tracked.is_parameter and tensor.layout == torch.strided and tensor.is_floating_point():
                before, now = self._copies.get(tracked), local_of(tensor).detach().to("cpu", copy=True)
                if before is not None and before.shape == now.shape:
                    more["moved"] = (now.double() - before.double()).norm().item()
                self._copies[tracked] = now
            self._add(role, tracked.location, tensor, **more)

    def add_together(self, role: str, tensors: list[Any], name: str = "", **more: Any) -> None:
        """Its norm is its sketch's, so that it still adds up over the ranks' parts."""
        slots: dict[str, list[Any]] = {}
        for tensor in tensors or [torch.zeros(1)]:
            slots.setdefault(slot_of(tensor), []).append(tensor)
        for slot, own in slots.items():
            with busy():
                part: dict[str, Any] = {"part": slot or "whole"} if any(slots) else {}
                if self._add(role, {"role": "parameters", "name": name}, folded(own), **more, **part) is not None:
                    found = self._records[-1][1]["tensor"]
                    found["norm"] = math.hypot(*unpacked(found["sketch"]))

    def reported(self, location: dict[str, Any], tensor: Any) -> None:
        if self.on:
            self.catch_up()
            self._add("saved", location, tensor, stage="reported", step=max(self._step - 1, 0))

    @guarded
    def finish(self) -> None:
        self.catch_up()
        if self.lockstep:
            self._add_idle_state()
            for name, tensor, first in self.lockstep.copies:
                if checksum(tensor) != first:  # or it is a mere snapshot
                    self.reported({"role": "copy", "name": name}, tensor)

    @guarded
    def enter(self, name: str, model: Model, module: Any, args: Any, kwargs: Any) -> Pass | None:
        self.spy.stop()
        self.catch_up()
        if model.is_idle or (torch.is_grad_enabled() and module.training):
            self._add_idle_state()
            model.is_idle = False
        self._seen.clear()
        self._has_used_rng()
        current = Pass(model, torch.is_grad_enabled(), module.training)
        most_records, most_passes, _ = self._limits
        if len(self._passes) >= (most_records if current.with_gradients else most_passes):
            self._partial = True
            # A recording of a script that never trains has nothing else to go by.
            if not (IS_PORTABLE and not self._step and not self._backwards and len(self._passes) < _MOST_OUTPUTS):
                self.lacks_outputs = True
                return None
            self._passes.append(current)
            current.is_detailed = False
            return current
        produced = set().union(*(one.outputs for one in self._passes[-8:]))
        self._passes.append(current)
        is_early = len(self._passes) <= 8
        current.is_detailed = self._is_detailed and (is_early or current.with_gradients or not self.lockstep)
        if is_early and self._is_detailed:
            with busy():  # it uses a copy of the generator, which is no random call of the script's
                self._note("random", _at("module", name, module), rng_states.positions(), current)
            self._note("mode", _at("module", name, module), {"eval": self._in_eval_mode(module)[:8]}, current)
        for location, tensor in () if model.stage and model.stage.number else _arguments(name, module, args, kwargs):
            crc = self._add("inner" if tensor.grad_fn else "input", location, tensor, current)
            current.inputs.add(crc)
            if crc is not None and crc in produced:
                self._records[-1][1]["role"] = "inner"
        return current

    def _in_eval_mode(self, module: Any) -> list[str]:
        """The largest parts that are."""
        if not module.training:
            return [found[0]] if (found := self._registry.lookup(module)) else []
        return [name for child in module.children() for name in self._in_eval_mode(child)]

    @guarded
    def leave(self, name: str, module: Any, current: Pass, result: Any) -> None:
        stage = current.model.stage
        for location, tensor in () if stage and not stage.is_last else _results(name, module, result):
            current.outputs.add(self._add("output", location, tensor, current))
        current.outputs.discard(None)
        self.watch_operands(True)

    @guarded
    def inner(self, module: Any, values: Any, is_output: bool) -> None:
        """Inputs are taken too, which shows a fault in the code between two modules."""
        found = self._registry.lookup(module)
        if found is None or found[0] == found[1].label:
            return
        labelled = _arguments(found[0], module, *values) if not is_output else _results(found[0], module, values)
        for location, tensor in labelled[:4]:
            known = self._seen.get(id(tensor))
            if known is None or known[0]() is not tensor or known[1] != _version_of(tensor):
                self._add("inner", location, tensor, self._passes[-1], **(_statistics(module) if is_output else {}))
            elif not is_output and len(self._records) < self._limits[0]:
                alias = {"role": "inner", "location": location, "same_as": known[2]}
                self._records.append((self._passes[-1], alias))

    @guarded
    def _operand(self, location: dict[str, Any], tensor: Any, produced: bool) -> None:
        if self.on and is_plain(tensor) and not settings.is_tracing():
            self.catch_up()
            last = self._passes[-1] if self._passes else None
            # Some scripts evaluate with gradients on.
            may_evaluate = not torch.is_grad_enabled() or (last and last.with_gradients and not last.in_training_mode)
            owner = last if may_evaluate else None
            crc = self._add("inner" if produced else "target", location, tensor, owner)
            if crc is not None and self._passes:
                if any(crc in one.outputs for one in self._passes[-8:]):
                    self._records[-1][1]["role"] = "inner"
                if torch.is_grad_enabled():
                    self._passes[-1].inputs.add(crc)

    @guarded
    def backward(self, losses: list[Any], value: Any, dtypes: set[str]) -> None:
        self.spy.stop()
        self.catch_up()
        self._add_idle_state()
        for one in self._passes:
            one.backward = self._backwards if one.backward is None else one.backward
        self._backwards += 1
        graph = Graph(losses if self._is_detailed else [])
        on_tf32 = settings.emulates_tf32() or (losses[0].is_cuda and settings.uses_tf32())
        rounding = sorted(dtypes | ({"tf32"} if on_tf32 else set()))
        self._note(
            "graph",
            {"role": "graph"},
            {"kinks": graph.is_non_smooth, "choices": graph.has_choices, "rounding": rounding},
        )
        if value is not None:
            self._add("loss", {"role": "loss"}, value)

    @guarded
    def gradients(self, parameters: list[Any], gradients: list[Any], optimizer: Any, skipped: bool) -> None:
        self.spy.stop()
        self.catch_up()
        if optimizer is not None:
            self._note("optimizer", {"role": "optimizer", "name": type(optimizer).__name__}, _settings_of(optimizer))
        if skipped:
            self._note("skipped", {"role": "scaler"}, {})
        # From the loss backwards, as they were computed.
        groups = optimizer.param_groups if optimizer is not None else ()
        numbers = {id(each): number for number, group in enumerate(groups) for each in group["params"]}
        given = [
            (item, share, numbers.get(id(parameter), 0))
            for parameter, gradient in zip(parameters, () if skipped else gradients)
            for item, share in self._registry.split(parameter, gradient)
        ][::-1]
        is_readable = [each is None or has_values(each) for _, each, _ in given]
        self._partial = self._partial or bool(self.lockstep and not all(is_readable))
        known = [(item, each, group) for (item, each, group), is_read in zip(given, is_readable) if item and is_read]
        if self._is_detailed:
            for item, gradient, group in known:
                part: dict[str, Any] = {"part": slot} if gradient is None and (slot := slot_of(item.value)) else {}
                self._add("gradient", item.location, gradient, group=group, **part)
        elif known and (lockstep := self.lockstep) and lockstep.reach:
            for tiny in {False, bool(lockstep.reach.tiny)}:
                own = [each for item, each, _ in known if each is not None and lockstep.is_tiny(item.name) == tiny]
                self.add_together("gradient", own, "faint" * tiny)

    def take(self, step: int, cut_short: bool = False, keep_training: bool = True) -> list[dict[str, Any]]:
        """The line for all since the last one, as part of `step`, which a crash or a stop may have cut short."""
        for one in self._passes if cut_short else ():
            if one.with_gradients and one.in_training_mode and one.backward is None and one.model.trained:
                one.backward = -1
        if self.lockstep:
            self.lockstep.compiles = not self.may_spy
            self.lockstep.move_to(step + 1)
        classify(self._passes)
        records, begun = [], False
        for owner, record in self._records:
            evaluating = owner is not None and not owner.is_training
            begun = begun or not (evaluating or "step" in record)
            if evaluating:
                record.update(stage="evaluation", step=step if begun else max(self._step - 1, 0))
            elif not keep_training and "step" not in record:
                continue
            record.setdefault("stage", _STAGES.get(record["role"], record["role"].replace("gradient", "gradients")))
            record.setdefault("step", step)
            records.append(record)
        line = {"type": "close", "windows": self.windows, "partial": self._partial, "records": records}
        self._records, self._passes, self._seen = [], [], {}
        self._count += len(records)
        return [line] if records or self._partial else []


def _version_of(tensor: Any) -> int:
    return 0 if hasattr(tensor, "is_inference") and tensor.is_inference() else int(private.version_of(tensor))


def _statistics(module: Any) -> dict[str, bool]:
    is_batch_norm = isinstance(module, private.BatchNorm)
    return {"per_batch": True} if is_batch_norm and (module.training or module.running_mean is None) else {}


def _at(role: str, name: str, module: Any, /, **more: Any) -> dict[str, Any]:
    """The fields of a Location."""
    return {"role": role, "module": name, "module_class": class_name(module), **more}


def _arguments(name: str, module: Any, args: Any, kwargs: Any) -> list[tuple[dict[str, Any], Any]]:
    given = [(_at("input", name, module, index=index), value) for index, value in enumerate(args[:_MOST_INPUTS])]
    given += [(_at("input", name, module, name=key), kwargs[key]) for key in sorted(kwargs)]
    return [({**at, "item": item}, tensor) for at, value in given for item, tensor in tensors_in(value)]


def _results(name: str, module: Any, result: Any) -> list[tuple[dict[str, Any], Any]]:
    return [(_at("output", name, module, item=item), tensor) for item, tensor in tensors_in(result)]


def _settings_of(optimizer: Any) -> dict[str, Any]:
    found = {}
    for index, group in enumerate(optimizer.param_groups[:1024]):
        for key, value in group.items():
            if is_plain(value) and value.numel() == 1:
                value = value.item()
            items = list(value) if isinstance(value, (list, tuple)) else [value]
            if key != "params" and len(items) <= 4 and all(isinstance(item, (int, float)) for item in items):
                found[f"{key} of group {index}" if index else str(key)] = items
    return found
