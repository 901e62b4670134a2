"""`checkpoint`: compares what a script saves with its weights at that moment."""

from __future__ import annotations

import collections
import re
import weakref
from typing import Any, Callable, NamedTuple

import torch

from .. import private
from ..inspection.tensors import is_plain
from ..recording.models import unwrapped
from ..results.contents import leaves
from ..results.outlets import Outlets
from ..wrapping import around
from .findings import Findings
from .samples import are_equal, cosine, sample
from .weights import Weight, Weights

_OF_AN_OPTIMIZER = re.compile(r"optim|exp_avg|momentum|square_avg|(^|\.)state\.\d")
_MOST_MOMENTS = 6


class _Taken(NamedTuple):
    """When a state dict was taken. Its tensors are the model's own, and go on training."""

    step: int
    site: int | None
    values: Any


class _Moment:
    """All that is saved between two steps."""

    def __init__(self, step: int, site: int | None) -> None:
        self.step, self.site = step, site
        self.trained: dict[int, str] = {}  # by id, the names of the tensors that it should hold
        self.held: set[int] = set()
        self.initial: set[int] = set()  # saved under their names, as they were before training
        self.unrelated: set[int] = set()
        self.other: set[int] = set()  # saved under their names with other values, as an average's
        self.is_converted = False
        self.is_of_whole_modules = False

    @property
    def present(self) -> set[int]:
        return self.held | self.initial | self.other | self.unrelated


class Checkpoints(Outlets):
    def __init__(self, findings: Findings, weights: Weights, folders: list[str], run: Any) -> None:
        """`run` tells the `step`, and the `models` that were called, and keeps the tape off while it is `unwatched`."""
        self._findings, self._weights, self._run = findings, weights, run
        self._moments: list[_Moment] = []
        self._taken: dict[int, _Taken] = {}  # by the id of one tensor in each state dict
        self._depth = 0
        super().__init__(folders)
        around(torch.nn.Module, "state_dict", self._take)
        around(torch.nn.Module, "load_state_dict", self._load)

    def _follow_stream(self, stream: Any) -> None:
        """What is printed is no checkpoint."""

    def _write(self, kind: str, **facts: Any) -> None:
        """Nor are a checkpoint's numbers and texts."""

    def _has_begun(self) -> bool:
        return bool(self._run.step) and self._run.is_on

    def _take(self, original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._depth += 1
        try:
            state = original(module, *args, **kwargs)
        finally:
            self._depth -= 1
        if not self._depth and self._has_begun() and not self._run.tape.is_paused:
            with self._run.unwatched():
                addresses = {each.data_ptr() for each in module.parameters() if is_plain(each) and each.requires_grad}
                shared = (each for each in state.values() if is_plain(each) and each.data_ptr() in addresses)
                if (tensor := next(shared, None)) is not None and not isinstance(tensor, torch.nn.Parameter):
                    self._taken[id(tensor)] = _Taken(self._run.step, self._findings.places.here(), sample(tensor))
                    weakref.finalize(tensor, self._taken.pop, id(tensor), None).atexit = False
        return state

    def _load(self, original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._depth:
            self._weights.note_loaded(module)
            with self._run.unwatched(), self._findings.attempt("checkpoint"):
                for _, tensor in leaves((args, kwargs)) if self._has_begun() else ():
                    self._check_taken(tensor, module)
        return original(module, *args, **kwargs)

    def _check_taken(self, tensor: Any, module: Any = None) -> None:
        taken = self._taken.get(id(tensor))
        is_own = module is None or any(each.data_ptr() == tensor.data_ptr() for each in module.parameters() if taken)
        if taken and is_own and taken.step < self._run.step and not are_equal(taken.values, sample(tensor)):
            self._findings.failed("checkpoint", "state-is-no-copy", taken.site, taken=taken.step, step=self._run.step)

    def _take_apart(self, source: str, content: Any) -> list[str]:
        step = self._run.step
        with self._run.unwatched(), self._findings.attempt("checkpoint"):
            saved = [(key, each) for key, each in leaves(content) if is_plain(each) and each.is_floating_point()]
            for _, tensor in saved:
                self._check_taken(tensor)
            saved = [
                (key, each) for key, each in saved if not _OF_AN_OPTIMIZER.search(key) and each.layout == torch.strided
            ]
            if saved and not self._run.is_sharded:
                trained = self._trained()
                if not self._moments or self._moments[-1].step != step:
                    del self._moments[_MOST_MOMENTS:]
                    self._moments.append(_Moment(step, self._findings.places.here()))
                    self._moments[-1].trained = {id(tensor): name for name, tensor, _ in trained}
                self._compare(self._moments[-1], trained, saved)
        return []

    def _trained(self) -> list[tuple[str, Any, Weight | None]]:
        """Of the models that are training now, and not of an earlier fold or stage."""
        weights = [each for each in self._weights.all() if each in self._run.training and each.has_moved]
        found: list[tuple[str, Any, Weight | None]] = [
            (self._weights.name(each), each.alive(), each) for each in weights
        ]
        keys = {each.key for each in weights}
        for model in self._run.models():
            for name, module in model.named_modules():
                is_trained = not keys.isdisjoint(map(id, module.parameters(recurse=False)))
                if is_trained and isinstance(module, private.BatchNorm) and module.running_mean is not None:
                    found += [(f"{name}.running_mean", module.running_mean, None)] * bool(module.running_mean.any())
        return [each for each in found if is_plain(each[1])]

    def _compare(self, moment: _Moment, trained: list[tuple[str, Any, Weight | None]], saved: list[Any]) -> None:
        models = list(self._run.models())
        samples = [(key, tensor, sample(tensor)) for key, tensor in saved]
        by_size: dict[int, list[Any]] = {}
        for entry in samples:
            by_size.setdefault(entry[1].numel(), []).append(entry)
        before, explained = len(moment.present), set()
        others = [
            ("", each, None) for model in models for each in model.state_dict(keep_vars=True).values() if is_plain(each)
        ]
        unequal = []
        for name, tensor, weight in (*trained, *others):
            if (now := sample(tensor)) is None:
                continue
            alike = by_size.get(tensor.numel(), [])
            equal = [id(each) for _, each, values in alike if are_equal(values, now.to(each.dtype).double())]
            explained.update(equal)
            if name and equal:
                moment.held.add(id(tensor))
            elif name:
                unequal.append((name, tensor, weight, now))
        named = set()
        for name, tensor, weight, now in unequal:
            for key, each, values in by_size.get(tensor.numel(), []):
                is_namesake = f".{key}".endswith(f".{name}") or f".{name}".endswith(f".{key}")
                if is_namesake and each.shape == tensor.shape and id(each) not in explained:
                    named.add(id(each))
                    self._place(moment, tensor, weight, values, now)
        explained |= named
        rest = [each for _, each, _ in samples if id(each) not in explained and each.dim() > 1]
        moment.is_converted = moment.is_converted or bool(rest)
        if not before:
            moment.site = self._findings.places.here()
        moment.is_of_whole_modules = all(
            _is_whole(unwrapped(model), moment.held | moment.other, set(moment.trained)) for model in models
        )

    def _place(self, moment: _Moment, tensor: Any, weight: Weight | None, values: Any, now: Any) -> None:
        if weight and are_equal(values, weight.first):
            moment.initial.add(id(tensor))
        elif (
            weight
            and len(now) >= 64
            and tensor.dim() > 1
            and max(cosine(values, each) for each in (now, weight.first)) < 0.3
        ):
            moment.unrelated.add(id(tensor))
        else:
            moment.other.add(id(tensor))

    def conclude(self, is_supervised: bool) -> None:
        """One whole checkpoint is enough, since a script may also export parts of its model."""
        findings = self._findings
        moments = [each for each in self._moments if each.present]
        if any(each.held >= each.trained.keys() for each in moments):
            findings.passed("checkpoint", "checkpoint-is-whole")
        elif moments:
            last = moments[-1]
            initial, unrelated = (
                [last.trained[key] for key in last.trained if key in keys - last.held]
                for keys in (last.initial, last.unrelated)
            )
            present = last.present
            missing = [name for key, name in last.trained.items() if key not in present]
            if len(initial) > len(last.other - last.held):
                findings.failed("checkpoint", "checkpoint-is-initial", last.site, names=initial, step=last.step)
            elif unrelated and not last.held:
                findings.failed("checkpoint", "checkpoint-is-unrelated", last.site, names=unrelated, step=last.step)
            elif missing and not last.is_converted:
                is_meant = last.is_of_whole_modules and not is_supervised
                findings.say(
                    "remark" if is_meant else "failed", "checkpoint", "checkpoint-lacks", last.site, names=missing
                )
            else:
                findings.skipped("checkpoint", "checkpoint-is-converted")


def _is_whole(module: Any, saved: set[int], trained: set[int]) -> bool:
    """Whether what is left out is whole layers, but for weights that they share with others."""
    owned = collections.Counter(id(tensor) for each in module.modules() for tensor in each.parameters(recurse=False))
    tied = {key for key, count in owned.items() if count > 1}
    saved, trained = saved - tied, trained - tied
    for each in module.modules():
        own = {id(tensor) for tensor in (*each.parameters(recurse=False), *each.buffers(recurse=False))} & trained
        if own - saved and not saved.isdisjoint(map(id, each.parameters())):
            return False
    return True
