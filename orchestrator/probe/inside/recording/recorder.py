"""Follows the run from step to step, and writes its trace."""

from __future__ import annotations

import os
import sys
import threading
import time
import zlib
from typing import IO, Any

import torch

from ..inspection import settings, shards
from ..inspection.tensors import Graph, is_plain, tensors_in
from ..process import hangs, trace
from ..process.trace import guarded
from .closeup import Closeup
from .marks import INPUT_SAMPLES, OUTPUT_SAMPLES, WeightsMark, mark
from .models import Registry
from .optimizers import Optimizers, TrackedOptimizer, keys_of, parameters_of
from .scalars import BLOCK, Blocks, Norms, TotalNorm, norms_in, number, on_host, plus

_EARLY_STEPS = 4
_MARKS_A_STEP = 4
_OVERRIDABLE = ("threads", "deterministic")


class Recorder:
    """One process's record. `begin` comes before all else, at the first sign of a model."""

    def __init__(self, orders: dict[str, Any]) -> None:
        self.orders = orders
        self.registry, self.optimizers = Registry(), Optimizers()
        self.closeup = Closeup(self.registry, orders.get("watch"))
        self.reporting: Any = None  # in a replay that watches what leaves the run
        self.thread = threading.get_ident()
        self.begun = self.muted = self.stopping = False
        self.is_routine = False  # nothing is closely watched, so a plain step may take the short ways
        self.step = self.first_step = self.backwards = self.calls = 0
        self.autocast: set[str] = set()
        self.blocks = Blocks(0)
        self.row: dict[str, Any] = {}
        self._rank = self._marks = self._losses_crc = 0
        self._lock: IO[bytes] | None = None
        self._observed: dict[str, Any] = {}
        self._step_began = time.perf_counter()
        self._fallback_loss: Any = None
        self._has_discarded = False
        self._weights = WeightsMark([])

    @guarded
    def begin(self) -> None:
        self.begun = True
        self.muted = torch.utils.data.get_worker_info() is not None
        if not self.muted:
            settings.require_backend(self.orders.get("backend"))
            self._rank = trace.rank()
            self.step = self.first_step = trace.last_end(trace.path_of("trace", self._rank)).get("steps", 0)
            self.blocks, self._step_began = Blocks(self.step), time.perf_counter()
            self.closeup.move_to(self.step, updated=False)
            if self.orders.get("watch") and shards.world_size() > 1 and not trace.IS_PORTABLE:
                hangs.watch(lambda: (self.step, self.backwards, self.calls), spins=torch.cuda.is_initialized())

    def mute(self) -> None:
        self.muted, self.is_routine = True, False

    @property
    def is_early(self) -> bool:
        return self.step - self.first_step < _EARLY_STEPS

    @property
    def has_run_enough(self) -> bool:
        return bool(self.orders.get("steps")) and self.step >= self.orders["steps"]

    def stop_at(self, last: int | None) -> None:
        if last:
            self.orders["steps"] = min(self.orders.get("steps") or last, last)
            self.is_routine = False

    @guarded
    def mark_inputs(self, args: Any, kwargs: Any) -> None:
        if "weights" not in self.row and not self.blocks.waits:
            if not self.is_routine and self.is_early:
                self._weights = WeightsMark(self.registry.everything())
            self.row["weights"] = self._weights.take()
        if self._marks < _MARKS_A_STEP:
            simple = len(args) == 1 and not kwargs and is_plain(args[0])
            for tensor in args if simple else (tensor for _, tensor in tensors_in((args, kwargs))):
                if self._marks < _MARKS_A_STEP and tensor.grad_fn is None and tensor.layout == torch.strided:
                    self._marks += 1
                    self._add(self.row, "inputs", mark(tensor, INPUT_SAMPLES))
                    self.row["inputs_size"] = min(tensor.numel(), self.row.get("inputs_size", sys.maxsize))

    @guarded
    def mark_evaluation(self, result: Any) -> None:
        for _, tensor in tensors_in(result):
            row = self.blocks.rows[-1] if self.blocks.rows else self.row
            self._add(row, "evaluation", mark(tensor, OUTPUT_SAMPLES))
            row["evaluation_size"] = row.get("evaluation_size", 0) + tensor.numel()
            break

    def _add(self, row: dict[str, Any], name: str, value: Any) -> None:
        if type(value) is not float:
            self.blocks.waits = True
        row[name] = plus(row[name], value) if name in row else value

    @guarded
    def add_loss(self, losses: list[Any], value: Any, is_fallback: bool) -> None:
        """A fallback, such as what `autograd.grad` was given, counts only in a step that has no other loss."""
        self.thread = threading.get_ident()
        self.backwards += 1
        if value is not None and is_fallback:
            self._fallback_loss = number(value)
            self.blocks.waits = self.blocks.waits or not on_host(value)
        elif value is not None:
            self._add(self.row, "loss", number(value))
        if not len(self.optimizers) and (self.is_early or self.step % 100 == 0 or not self.registry.has_modules):
            self.registry.adopt_leaves(Graph(losses).leaves)
        if self.closeup.on:
            self.closeup.backward(losses, value, self.autocast)

    def discard_loss(self) -> None:
        """The gradients of this step's passes so far were thrown away."""
        del self.row["loss"]
        self._has_discarded = True

    @guarded
    def identify(self, optimizer: Any) -> tuple[TrackedOptimizer, bool]:
        """The optimizer's record, and whether its step ends a step of the run."""
        known = self.optimizers.find(optimizer) or self.optimizers.add(optimizer, self.step)
        if (keys := keys_of(parameters_of(optimizer))) != known.keys:
            known.keys, known.tracked, known.total_norm = keys, [], None
        return known, self.optimizers.leads(known, self.step)

    @guarded
    def measure_routinely(self, optimizer: Any) -> TrackedOptimizer | None:
        """`identify` and `measure` at once, for the leading optimizer. None if it needs them after all."""
        known, rate = self.optimizers.leader, optimizer.param_groups[0].get("lr")
        if known is None or optimizer is not known.optimizer() or not known.total_norm or not known.tracked:
            return None
        if self.blocks.waits or type(rate) is not float or hasattr(optimizer, "grad_scale"):
            return None
        parameters = parameters_of(optimizer)
        if keys_of(parameters) != known.keys or not (norm := known.total_norm.of(parameters)):
            return None
        self.row["lr"], self.row["grad_norm"] = rate, norm
        return known

    @guarded
    def measure(self, known: TrackedOptimizer, optimizer: Any, leads: bool, skipped: bool, seen: Any = None) -> None:
        """Takes the gradients as the optimizer is about to see them, or as it has `seen` them, by a parameter's id."""
        parameters = parameters_of(optimizer)
        if not known.tracked or self.is_early:
            self.registry.adopt(parameters, optimizer)
            known.tracked = [self.registry.tracked(parameter) for parameter in parameters]
            self.registry.note_trained(parameters)
            self.blocks.waits = self.blocks.waits or not all(map(on_host, parameters))
        if self.is_early:
            self.registry.note_gradients(self.registry.models)
        row, suffix, rate = self.row, "", "lr"
        if not leads:
            row, loss = self.blocks.rows[-1], self._take_loss()
            rate = "further_lr"
            if loss is not None:
                suffix = f"_{self.optimizers.number(known)}"
                name = f"loss{suffix}"
                row[name] = plus(row.get(name), loss)
        if (value := optimizer.param_groups[0].get("lr")) is not None:
            row[rate] = number(value)
        scale = getattr(optimizer, "grad_scale", None)  # a fused optimizer unscales for itself
        if self.closeup.on:
            lockstep, overflowed = self.closeup.lockstep, skipped or bool(getattr(optimizer, "found_inf", None))
            if lockstep and seen is None:
                lockstep.share_rule(optimizer)
            given = [each.grad if seen is None else seen.get(id(each)) for each in parameters]
            gradients = [each if scale is None or each is None else each / scale for each in given]
            self.closeup.gradients(parameters, gradients, optimizer, overflowed)
            if lockstep:
                lockstep.share_gradients(list(zip(parameters, given)), optimizer, overflowed)
        if not skipped and seen is None:
            name, norms = f"grad_norm{suffix}", self._norms(known, parameters, scale)
            row[name] = [*norms_in(row[name]), norms] if name in row else norms

    def _norms(self, known: TrackedOptimizer, parameters: list[Any], scale: Any) -> Norms | float:
        if known.total_norm and scale is None and not self.blocks.waits and (norm := known.total_norm.of(parameters)):
            return float(norm)
        norms = Norms(parameters, known.tracked, scale)
        if not known.total_norm and norms.are_all_healthy(len(parameters)) and TotalNorm.suits(parameters):
            known.total_norm = TotalNorm(parameters)
        return norms

    @guarded
    def measure_by_hand(self, given: list[tuple[Any, Any]] | None, skipped: bool) -> None:
        """With no optimizer. `given` pairs the inputs and results of `autograd.grad`."""
        pairs = given or [(tensor, tensor.grad) for tensor in self.registry.trainable()]
        parameters, gradients = [parameter for parameter, _ in pairs], [gradient for _, gradient in pairs]
        if self.is_early:
            self.registry.note_trained(parameters)
            self.blocks.waits = self.blocks.waits or not all(map(on_host, parameters))
        if self.closeup.on:
            self.closeup.gradients(parameters, gradients, None, skipped)
            if self.closeup.lockstep:
                self.closeup.lockstep.share_gradients(pairs, None, skipped)
        if not skipped:
            tracked = [self.registry.tracked(parameter) for parameter in parameters]
            self.row["grad_norm"] = Norms(parameters, tracked, gradients=gradients)

    def _take_loss(self) -> Any:
        loss, self._fallback_loss = self.row.pop("loss", self._fallback_loss), None
        return loss

    @guarded
    def end_step(self) -> None:
        now = time.perf_counter()
        loss = self._take_loss()
        row, self.row, self._marks = self.row, {}, 0
        closeup = self.closeup
        row["loss"], row["step_time"] = loss, max(now - self._step_began - closeup.seconds, 0.0)
        self.step += 1
        closeup.seconds = 0.0
        if reach := closeup.lockstep and closeup.lockstep.reach:
            self.stop_at(reach.last_step(self.step))
        is_due = self.blocks.add(row, now)
        if self._lock is None and not self.muted:
            self._claim()
        if closeup.on or self.step in closeup.starts:
            self.end_part(self.step - 1)
        is_special = closeup.on or closeup.lockstep or self.muted or self.step - self.first_step < _EARLY_STEPS
        self.is_routine = not (is_special or self.has_run_enough)
        if is_due:
            self._write_block()
        self._step_began = time.perf_counter()

    @guarded
    def end_part(self, step: int) -> None:
        """After any optimizer's step."""
        if self.closeup.on:
            self._write("close", self.closeup.take(step))
        self.closeup.move_to(self.step, updated=True)

    def _claim(self) -> None:
        self._lock = trace.claim(trace.path_of("trace", self._rank))
        if self._lock is None:
            self.mute()
            trace.warn("several-processes")
            return
        self._write("trace", self._changes({**settings.versions(), **settings.hardware()}))
        if card := settings.other_card():
            trace.warn("other-card", card=card)
        self._write("trace", [{"type": "symptom", **symptom} for symptom in self.registry.take_placements()])

    def _write(self, stem: str, lines: list[dict[str, Any]]) -> None:
        if lines and not self.muted:
            trace.append(trace.path_of(stem, self._rank), *lines)

    def _write_block(self, everything: bool = False) -> None:
        observes = everything or self.is_early or self.blocks.first // BLOCK != self.step // BLOCK
        lines = self.blocks.take(everything)
        losses = "".join(repr(loss) for line in lines for loss in line["values"].get("loss", ()))
        self._losses_crc = zlib.crc32(losses.encode(), self._losses_crc)
        self._write("trace", [*lines, *(self._changes({}) if observes else ())])

    def _changes(self, more: dict[str, Any]) -> list[dict[str, Any]]:
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        observed: dict[str, Any] = {
            **more,
            **settings.flags(),
            **({"world_size": torch.distributed.get_world_size()} if distributed else {}),
            "device": "+".join(sorted(self.registry.devices)) or None,
            "dtype": "+".join(sorted(self.registry.dtypes)) or None,
            "autocast": "+".join(sorted(self.autocast)) or None,
        }
        changed = {key: value for key, value in observed.items() if self._observed.get(key, ...) != value}
        earlier = {key: value for key, value in self._observed.items() if key in _OVERRIDABLE and key in changed}
        self._observed.update(changed)
        lines: list[dict[str, Any]] = [{"type": "overridden", **earlier}, {"type": "observed", **changed}]
        return [line for line in lines if len(line) > 1]

    @guarded
    def finish(self) -> None:
        if not self.begun or self.muted:
            return
        self.closeup.spy.stop()
        if self._lock is None:
            self._claim()
        if self.reporting:
            self.reporting.finish()
        if self.closeup.on:
            self.closeup.finish()
            crashed = hasattr(sys, "last_value")
            self._write("close", self.closeup.take(self.step, crashed or self.stopping, keep_training=crashed))
        self._write_block(everything=True)
        if self.backwards and self.step == self.first_step and not self.stopping:
            trace.warn("no-optimizer-step")
        for model in list(self.registry.models):
            self.registry.settle(model)
        earlier = trace.last_end(trace.path_of("trace", self._rank))
        bits = zlib.crc32(f"{earlier.get('bits')} {self.registry.bits}".encode())
        lines = [{"type": "symptom", **symptom} for symptom in self.registry.diagnose(self.backwards)]
        if self._observed.get("world_size", 1) > 1:
            lines.append({"type": "replica", "parameters": self.registry.final})
        steps = max(self.step, earlier.get("steps", 0))
        if self._has_discarded:
            lines.append({"type": "discarded"})
        seen = {"modules": self.registry.has_modules, "has_outputs": not (steps or self.closeup.lacks_outputs)}
        lines.append({"type": "ending", "stopped": self.stopping, **seen})
        lines.append({"type": "weights", "tensors": self.registry.last_weights})
        end = {"type": "end", "bits": f"{bits:08x}{self._losses_crc:08x}", "steps": steps}
        self._write("trace", [*lines, end])
        self.mute()

    def stop(self) -> None:
        """Ends the script as `sys.exit(0)` would, so its `finally` blocks run; if it carries on, ends it outright."""
        if self.stopping or threading.current_thread() is not threading.main_thread():
            self.stopping = True
            self.finish()
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)
        self.stopping = True
        raise SystemExit(0)

    def abandon(self) -> None:
        """In a forked child: the parent's record is not the child's to write."""
        self.mute()
        self.closeup.spy.stop()
        self.closeup.on = False
        self.registry.models.clear()
        if self._lock is not None:
            self._lock.close()
