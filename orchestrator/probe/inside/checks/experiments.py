"""Chooses the experiments that a backward pass or an evaluation allows, and judges them once the run is over."""

from __future__ import annotations

import collections
from typing import Any

import torch

from ..inspection.tensors import is_plain
from .batch import check_batch
from .evaluation import check_twice
from .findings import Findings
from .future import check_future
from .origins import Contrast
from .padding import check_padding
from .reruns import Experiment
from .tape import Call, Loss, Op, Tape
from .visits import Visit

_TURNS = (1, 4)  # of a line's backward passes. A layer that starts at zero hides what comes before it in the first
_MOST_CALLS = 6


class Experiments:
    def __init__(self, findings: Findings, tape: Tape) -> None:
        self._findings, self._tape = findings, tape
        self._turns: collections.Counter[int | None] = collections.Counter()
        self._time: int | None = None

    def _on(self, steps: list[Any], mode: str = "evaluation") -> Experiment:
        return Experiment(self._findings.places, steps, is_narrow=self._tape.is_narrow, mode=mode)

    def after_backward(self, site: int | None, ops: list[Op], losses: list[Loss], size: int | None) -> None:
        self._turns[site] += 1
        if self._turns[site] not in _TURNS:
            return
        findings, tape, reached = self._findings, self._tape, set(ops)
        led = frozenset().union(*(op.calls for op in ops))
        calls = [step for step in tape.steps if isinstance(step, Call) and step in led]
        with findings.attempt("future"):
            given = {id(each): each for call in calls for each in call.inputs if _may_be_a_sequence(each)}
            experiment = self._on(list(tape.steps), "training")
            self._time = check_future(findings, experiment, losses[:4], list(given.values())[:6])
        for call in list({call.visit: call for call in reversed(calls)}.values())[::-1][:_MOST_CALLS]:
            experiment = self._on([call])
            outputs = [each for each in call.results if tape.maker(each) in reached]
            outputs += [loss.input for loss in call.losses if loss.op in reached]
            time = self._time if any(map(_may_be_a_sequence, call.inputs)) else None
            with findings.attempt("padding"):
                check_padding(findings, experiment, call, outputs, tape)
            with findings.attempt("batch"):
                check_batch(findings, experiment, call, outputs, size, time)
            with findings.attempt("evaluation"):
                check_twice(findings, experiment, call, outputs, is_scripts=False)

    def after_evaluation(self, call: Call, size: int | None) -> None:
        """A call that can't be repeated, such as one within `generate`, leaves nothing open."""
        experiment, outputs = self._on([call], "as set"), call.results[:2]
        try:
            check_twice(self._findings, experiment, call, outputs, is_scripts=True)
            if call.visit.is_training:
                check_batch(self._findings, experiment, call, outputs, size, self._time)
        except Exception:
            return
        finally:
            call.visit.pending_as_set, call.visit.pending = call.visit.pending, []

    def non_finite_site(self, calls: list[Call]) -> int | None:
        """Where a model's first NaN arises, if it does so again."""
        for call in calls:
            for result in [each for each in call.results if each.is_floating_point() and each.isnan().any()][:1]:
                rerun = self._on([call], "as set").run({id(each): each for each in call.inputs}, keeps_values=True)
                origin = Contrast(rerun, rerun).origin(result, lambda one, _: bool(one.isnan().any()))
                if origin and any(each.isnan().any() for each in origin.values):
                    return origin.site
        return None

    def conclude(self, trained: list[Visit], is_adversarial: bool, is_supervised: bool) -> None:
        """An adversarial pair may keep its dropout on, and its critic may look across the batch."""
        is_sampled = any(visit.repeats and not visit.trains for visit in trained)
        for visit in trained:
            for check, code, site, fields in visit.pending_as_set if visit.evaluates else visit.pending:
                is_meant = is_adversarial or (is_sampled and code == "evaluation-drops-out")
                if code == "evaluation-is-noisy":
                    is_meant = is_sampled or not is_supervised
                elif code == "padding-is-pooled":
                    is_meant = len({shape[1:] for each in trained for shape in each.shapes}) == 1
                self._findings.say("remark" if is_meant else "failed", check, code, site, **fields)
            if visit.trains and visit.has_gradients and visit.idles:
                self._findings.remark("evaluation", "trains-in-evaluation-mode", visit.site, model=visit.name)


def _may_be_a_sequence(tensor: Any) -> bool:
    is_data = is_plain(tensor) and tensor.grad_fn is None and tensor.layout == torch.strided
    return is_data and tensor.dim() >= 2 and tensor.numel() > 0 and tensor.dtype != torch.bool
