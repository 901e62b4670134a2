"""Follows the script's models, backward passes and optimizers, and tells each check what concerns it."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import threading
from typing import Any, Callable, Iterator

import torch

from ..flow.places import Places
from ..hooks.stepping import Stepping
from ..inspection import settings, shards
from ..inspection.tensors import is_plain, readable, tensors_in
from ..lockstep.reach import Deadline
from ..operators.modes import tensors_of
from ..process.trace import guarded
from ..recording.models import unwrapped
from ..recording.optimizers import parameters_of
from ..recording.recorder import Recorder
from ..wrapping import around, calls
from .checkpoints import Checkpoints
from .examples import Examples
from .experiments import Experiments
from .findings import Findings
from .gradients import Gradients
from .loaders import Loaders
from .losses import check_losses, is_supervised
from .replicas import Replicas
from .samples import hash_of
from .seeds import Seeds
from .tape import Call, Op, Tape, ancestors
from .updates import Updates
from .visits import Visit
from .weights import Weight, Weights

_TAPED_PASSES = _WATCHED_STEPS = 12  # of each phase
_MOST_PHASES = 8
_TAPED_FUNCTIONS = 200_000  # from one model's call to the next
_TAPED_CALLS = 2  # of each visit, after those passes
_MOST_VISITS = 200
_MOST_DROPS = 50  # backward passes, in a script that never steps


class Watcher:
    def __init__(self, recorder: Callable[[], Recorder], orders: dict[str, Any], folders: list[str]) -> None:
        self._recorder, self._places = recorder, Places(folders[0])
        self._findings = findings = Findings(self._places)
        self.tape = Tape(self._places)
        self._weights = Weights(lambda tensor: getattr(recorder().registry.tracked(tensor), "name", None))
        self._gradients, self._updates = Gradients(findings, self._weights), Updates(findings, self._weights)
        self._replicas, self._examples = Replicas(findings, self._weights), Examples(findings)
        self._experiments = Experiments(findings, self.tape)
        self._loaders = Loaders(findings, lambda: self._updates.made, self._within_loader)
        self._seeds = Seeds(findings, lambda: self._loaders.is_fetching or self.tape.is_paused)
        self._checkpoints = Checkpoints(findings, self._weights, folders, self)
        self._deadline = Deadline(orders)
        self._visits: dict[tuple[Any, ...], Visit] = {}
        self._calls: list[Call] = []  # since the last backward pass
        self._sites: dict[str, int | None] = {}  # of the last of each event
        self._backwards = self._phases = 0
        self._phase = 0, 0  # the backward pass and the step at which it began
        self._thread = threading.get_ident()
        self._is_in_call = self._is_in_backward = self._is_in_step = self._is_pretrained = self._was_sharded = False
        self._is_supervised, self._is_redirected = True, False
        self._scaled: tuple[Op | None, float] = (None, 1.0)
        self.training: set[Weight] = set()  # those of the optimizers that stepped last
        self._made_at_step: dict[int, int] = {}

    def start(self) -> None:
        around(torch.nn.Module, "__call__", self._call)
        around(torch.autograd, "backward", self._backward)
        around(Stepping, "step", self._step)
        around(Stepping, "made", self._made)
        around(Stepping, "scaled", self._note_scaled)
        around(torch.optim.Optimizer, "zero_grad", self._clear)
        around(torch.nn.Module, "zero_grad", self._clear)
        around(torch.nn.utils, "clip_grad_norm_", self._clip)
        around(torch.nn.parallel.DistributedDataParallel, "__init__", self._wrap)
        os.register_at_fork(after_in_child=lambda: setattr(self, "_thread", threading.get_ident()))
        self.tape.__enter__()

    @property
    def step(self) -> int:
        return self._recorder().step

    @property
    def is_on(self) -> bool:
        return threading.get_ident() == self._thread and not self._recorder().muted

    @property
    def _is_taping(self) -> bool:
        return self._backwards < self._phase[0] + _TAPED_PASSES

    @property
    def _follows_gradients(self) -> bool:
        return self.step < self._phase[1] + _WATCHED_STEPS

    def _begin_phase(self) -> None:
        """Another optimizer, or layers that are no longer frozen, make another training."""
        if self._phases < _MOST_PHASES and self._phase != (self._backwards, self.step):
            if not self._follows_gradients:
                self._gradients.begin_again()
            self._phase, self._phases = (self._backwards, self.step), self._phases + 1
        self.tape.left = _TAPED_FUNCTIONS * self._is_taping

    @property
    def is_sharded(self) -> bool:
        """Once it has been, since the script's optimizers may be gone by its end."""
        self._was_sharded = self._was_sharded or shards.any_sharded(self._recorder().optimizers.parameters())
        return self._was_sharded

    def models(self) -> list[Any]:
        found = (visit.model() for visit in self._visits.values() if visit.trains)
        return list({id(each): each for each in found if each is not None}.values())

    @contextlib.contextmanager
    def unwatched(self, paused: bool = True) -> Iterator[None]:
        before, self.tape.is_paused = self.tape.is_paused, paused
        try:
            yield
        finally:
            self.tape.is_paused = before

    @contextlib.contextmanager
    def _within_loader(self) -> Iterator[None]:
        is_start = not self._loaders.is_fetching
        with self.unwatched():
            yield
            if is_start or not self._loaders.last or not self._loaders.last.trained:
                self._seeds.disregard_random_calls()

    @contextlib.contextmanager
    def _experimenting(self) -> Iterator[None]:
        before, calls.inner = calls.inner, False  # so the run's own record has none of it
        try:
            with self.unwatched():
                yield
        finally:
            calls.inner = before

    def _call(self, original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        tape = self.tape
        if tape.is_paused or self._is_in_backward or not self.is_on:
            return original(module, *args, **kwargs)
        if _is_redirected(module):
            self._is_redirected = True
            try:
                return original(module, *args, **kwargs)
            finally:
                self._is_redirected = False
        with self.unwatched():
            call = self._begin_call(module, args, kwargs)
        if call is None:
            return original(module, *args, **kwargs)
        is_taped = call.visit.count <= _TAPED_CALLS or (self._is_taping and call.visit.trains)
        left = tape.left
        tape.left, tape.call, self._is_in_call = _TAPED_FUNCTIONS * is_taped, call, True
        try:
            result = original(module, *args, **kwargs)
            with self.unwatched():
                self._end_call(call, result, is_taped)
        finally:
            tape.left, tape.call, self._is_in_call = tape.left if is_taped else left, None, False
        may_evaluate = not (call.visit.has_gradients and call.visit.is_training) or self._backwards > 0
        if call.visit.count == 1 and may_evaluate and not self._was_sharded:
            with self._experimenting():
                self._experiments.after_evaluation(call, self._loaders.size)
        if not call.visit.has_gradients:
            call.release()
        return result

    @guarded
    def _begin_call(self, module: Any, args: Any, kwargs: Any) -> Call | None:
        if self._is_in_call and self.tape.left <= 0:
            return None
        if settings.is_tracing() or settings.is_intercepted():
            return None
        if self._is_in_call or next(module.parameters(), None) is None:
            if self.tape.left > 0 and not self._was_sharded:
                self._weights.note_owner(module, self._is_pretrained)
            return None
        self._was_sharded = self.is_sharded
        key = id(module), self._places.here(), torch.is_grad_enabled(), module.training
        visit = self._visits.get(key)
        if visit is None or visit.model() is None:
            if len(self._visits) >= _MOST_VISITS:
                return None
            visit = self._visits[key] = Visit(module, key[1], key[2])
            visit.is_wrapped = visit.is_wrapped or self._is_redirected
        visit.count += 1
        call = Call(module, args, kwargs, visit)
        makers = [op for op in map(self.tape.maker, call.inputs) if op]
        others = {each.visit for op in makers for each in op.calls}
        visit.judges = visit.judges or any(other.parameters.isdisjoint(visit.parameters) for other in others)
        source = self._source(call)
        visit.has_loader = visit.has_loader or bool(source and not source.trained and not source.shuffles)
        given = self._examples.add(visit, [each for each in call.inputs if each.grad_fn is None], source)
        visit.repeats = visit.repeats or (bool(given) and visit.last == (self._backwards, given))
        visit.is_constant = visit.is_constant and (visit.last is None or visit.last[1] == given)
        visit.last = self._backwards, given
        if call.inputs and len(visit.shapes) < _MOST_VISITS:
            visit.shapes.add(tuple(call.inputs[0].shape))
        if visit.has_gradients:
            self._sites["call"] = visit.site
            trainable = sum(each.requires_grad for each in module.parameters())
            if trainable > (visit.trainable or trainable):
                self._begin_phase()
            visit.trainable = max(trainable, visit.trainable)
        return call

    def _source(self, call: Call) -> Any:
        """The loader's pass, if the call's examples may be those of its last batch."""
        size = self._loaders.size
        return self._loaders.last if size and any(size in each.shape[:2] for each in call.inputs) else None

    @guarded
    def _end_call(self, call: Call, result: Any, is_taped: bool) -> None:
        tape, visit = self.tape, call.visit
        call.results = [tensor for _, tensor in tensors_in(result)]
        learning = [(place, each) for place, each in enumerate(call.results) if each.grad_fn]
        if not visit.has_gradients:
            self._seeds.disregard_random_calls()
        elif len(self._calls) < _MOST_VISITS:
            self._calls.append(call)
        for _, each in learning[:4] if not visit.trains else ():
            each.register_hook(visit.note_gradient)
        if not is_taped:
            return
        if visit.count == 1:
            self._is_pretrained = bool(getattr(visit.model(), "name_or_path", ""))
            for module in () if self.is_sharded else call.function.modules():
                self._weights.note_owner(module, self._is_pretrained)
        for each in call.results:
            op = tape.maker(each) or tape.add("call", visit.site or 0, call.inputs, [each])
            op.parents += [export for export in call.exports if export.number < op.number]
        for place, each in learning:
            if each.dim() > 2:
                each.register_hook(functools.partial(_note_counted, call.counted, place))
        if visit.has_gradients:
            tape.steps.append(call)

    def _backward(self, original: Callable[..., Any], tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_in_backward or self._is_in_call or not self.is_on or settings.is_tracing():
            return original(tensors, *args, **kwargs)
        self._is_in_backward = True
        try:
            with self.unwatched():
                roots = [self.tape.maker(each) for each in tensors_of(tensors)]
                ops = self._before_backward(tensors_of(tensors), roots) or []
                result = original(tensors, *args, **kwargs)
                self._after_backward(roots, ops)
        finally:
            self._is_in_backward = False
        if not self.step and self._gradients.drops >= _MOST_DROPS and shards.world_size() == 1:
            self._recorder().stop()
        return result

    @guarded
    def _before_backward(self, losses: list[Any], roots: list[Op | None]) -> list[Op]:
        site = self._sites["backward"] = self._places.here()
        self._deadline.start_clock()
        ops = list(ancestors(roots))
        for call in frozenset().union(*(op.calls for op in ops)):
            call.visit.trains = True
        if self._is_taping and not self.is_sharded:
            self._gradients.note_cuts(ops)
        if self._follows_gradients:
            self._gradients.before_backward(is_by_hand=not self._updates.made)
        self._loaders.note_backward()
        self._seeds.note_backward(self.step, self._updates.made)
        values = [float(each) for each in map(readable, losses) if each is not None and each.numel() == 1]
        labelled, self.tape.labelled = self.tape.labelled, []
        if (
            labelled
            and not any(counts for _, counts in labelled)
            and not any(0 < abs(each) < math.inf for each in values)
        ):
            self._findings.failed("loss", "no-label-counts", labelled[0][0], step=self.step)
        elif not all(map(math.isfinite, values)) and "non-finite" not in self._sites and self._scaled[1] == 1:
            self._sites["non-finite"] = roots[0].site if roots[0] else site
            with self._experimenting(), contextlib.suppress(Exception):
                found = None if self.is_sharded else self._experiments.non_finite_site(self._calls)
                self._sites["non-finite"] = self._sites["non-finite"] if found is None else found
            self._findings.failed("loss", "loss-is-not-finite", self._sites["non-finite"], step=self.step)
        if shards.world_size() > 1 and self._is_taping and self._calls:
            inputs = [each for call in self._calls for each in call.inputs if is_plain(each) and each.grad_fn is None]
            source = self._source(self._calls[0])
            random_sites = (op.site for op in ancestors(map(self.tape.maker, inputs)) if op.name.startswith("rand"))
            self._findings.write(
                "inputs",
                hash=hash_of(inputs) if inputs else None,
                is_shared_out=bool(source and source.is_distributed),
                is_wrapped=any(call.visit.is_wrapped for call in self._calls),
                place=self._findings.place(source.made if source else next(random_sites, self._calls[0].visit.site)),
            )
        return ops

    @guarded
    def _after_backward(self, roots: list[Op | None], ops: list[Op]) -> None:
        tape, reached, site = self.tape, set(ops), self._sites["backward"]
        if self._follows_gradients:
            scaled, scale = self._scaled
            self._gradients.after_backward(site, roots[0], (scale, scaled in reached if scaled and roots[0] else None))
        if shards.world_size() > 1:
            self._replicas.after_backward(self.step)
        if ops and self._is_taping:
            losses = [loss for loss in tape.losses if loss.op in reached]
            self._is_supervised = self._is_supervised and is_supervised(losses, roots)
            with self._findings.attempt("loss"):
                check_losses(self._findings, losses, ops)
            if not self.is_sharded:
                with self._experimenting():
                    self._experiments.after_backward(site, ops, losses, self._loaders.size)
        self._backwards += 1
        tape.left = _TAPED_FUNCTIONS * self._is_taping
        tape.steps.clear()
        tape.losses = []
        for call in self._calls:
            call.release()
        self._calls = []

    def _made(self, original: Callable[..., Any], stepping: Any, optimizer: Any) -> None:
        original(stepping, optimizer)
        with self.unwatched():
            self._note_optimizer(optimizer)

    @guarded
    def _note_optimizer(self, optimizer: Any) -> None:
        site = self._sites["optimizer"] = self._places.here()
        self._updates.note_optimizer([self._weights.of(each) for each in parameters_of(optimizer)], site)
        self._made_at_step[id(optimizer)] = self.step
        self._begin_phase()

    def _note_scaled(self, original: Callable[..., Any], stepping: Any, scaler: Any, loss: Any, scaled: Any) -> None:
        with self.unwatched():
            original(stepping, scaler, loss, scaled)
            self._scaled = self.tape.maker(scaled), float(scaler.get_scale())

    def _wrap(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self._sites["wrapper"] = self._places.here()
        with self.unwatched():
            original(*args, **kwargs)

    def _clear(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._follows_gradients:
            self._gradients.note_clearing(self._places.here())
        with self.unwatched():
            return original(*args, **kwargs)

    def _clip(self, original: Callable[..., Any], parameters: Any, max_norm: Any, *args: Any, **kwargs: Any) -> Any:
        with self.unwatched():
            if self.is_on and self._follows_gradients:
                self._sites["clip"] = self._places.here()
                guarded(self._gradients.note_clipping)(self._sites["clip"], float(max_norm))
            return original(parameters, max_norm, *args, **kwargs)

    def _step(
        self,
        step: Callable[..., Any],
        stepping: Any,
        update: Any,
        optimizer: Any,
        args: Any,
        kwargs: Any,
        skipped: bool = False,
    ) -> Any:
        if skipped and self.is_on:
            self._gradients.note_skipped_step()
        if skipped or self._is_in_step or not self.is_on:
            return step(stepping, update, optimizer, args, kwargs, skipped)
        number, is_seen = self.step, False

        def see() -> None:
            nonlocal is_seen
            if not is_seen:
                is_seen = True
                self._before_step(optimizer, site)

        def watched(closure: Callable[..., Any]) -> Callable[..., Any]:
            """Its first evaluation gives the step's gradients. Later ones, as in LBFGS, are part of the update."""

            def evaluate(*args: Any, **kwargs: Any) -> Any:
                before, self._is_in_backward = self._is_in_backward, is_seen
                try:
                    with self.unwatched(is_seen):
                        result = closure(*args, **kwargs)
                finally:
                    self._is_in_backward = before
                see()
                return result

            return evaluate

        site, self._is_in_step = self._places.here(), True
        try:
            with self.unwatched():
                if args and callable(args[0]):
                    args = (watched(args[0]), *args[1:])
                elif callable(kwargs.get("closure")):
                    kwargs = {**kwargs, "closure": watched(kwargs["closure"])}
                else:
                    see()
                result = step(stepping, update, optimizer, args, kwargs)
                self._after_step(optimizer, number)
        finally:
            self._is_in_step = False
        return result

    @guarded
    def _before_step(self, optimizer: Any, site: int | None) -> None:
        self._sites["step"] = site
        weights = [self._weights.of(each) for each in parameters_of(optimizer)]
        if self._made_at_step.pop(id(optimizer), 0) >= max(self.step, 1):  # another fold or stage begins
            self.training = set()
        self.training.update(weights)
        if self._follows_gradients:
            self._gradients.before_step(optimizer, weights, site)
        self._updates.before_step(optimizer, site)
        if shards.world_size() > 1:
            self._replicas.before_step(weights, self.step)

    @guarded
    def _after_step(self, optimizer: Any, number: int) -> None:
        weights = [self._weights.of(each) for each in parameters_of(optimizer)]
        if self._follows_gradients:
            self._gradients.after_step(weights)
        if shards.world_size() > 1:
            self._replicas.after_step(weights, number, self._sites, self.tape.writers)
        if self.step > number:
            self._recorder().stop_at(self._deadline.last_step(self.step))

    @guarded
    def finish(self) -> None:
        findings, has_ended = self._findings, not self._recorder().stopping
        with self.unwatched():
            with findings.attempt("gradients"):
                self._gradients.finish(self._updates.held, self._backwards)
            with findings.attempt("updates"):
                self._updates.finish(self.step, self._backwards, self._gradients.drops, has_ended)
            with findings.attempt("data"):
                self._loaders.finish()
                self._examples.finish()
            moved = self._weights.stepped() | {each.key for each in self._weights.all() if each.has_moved}
            trained = [visit for visit in self._visits.values() if visit.parameters & moved]
            is_adversarial = len(self._updates.optimizers) > 1 and any(visit.judges for visit in trained)
            is_supervised = self._is_supervised and not is_adversarial
            with findings.attempt("checkpoint"):
                self._checkpoints.conclude(is_supervised)
            with findings.attempt("evaluation"):
                self._experiments.conclude(trained, is_adversarial, is_supervised)
        places = {name: findings.place(site) for name, site in self._sites.items()}
        findings.write("end", backwards=self._backwards, has_ended=has_ended, is_sharded=self.is_sharded, places=places)


def _is_redirected(module: Any) -> bool:
    """Lightning gets its `training_step` through a wrapper by putting it in the place of `forward`."""
    inner = unwrapped(module)
    return "forward" in vars(inner) and "lightning" in getattr(inner.forward, "__module__", "")


@guarded
def _note_counted(counted: dict[int, Any], place: int, gradient: Any) -> None:
    if is_plain(gradient):  # a wrapper passes None on for an output that the loss doesn't use
        counted[place] = gradient.ne(0).flatten(2).any(2)
