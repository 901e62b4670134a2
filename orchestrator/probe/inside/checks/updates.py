"""`updates`: sees whether each parameter that gets a gradient also moves."""

from __future__ import annotations

from typing import Any

from ..inspection.settings import dtype_name
from ..operators.modes import NARROW
from .findings import Findings
from .samples import is_zero, sample
from .weights import Weight, Weights

_LEAST_STEPS = 3
_PATIENCE = 50  # steps, before what has yet to happen counts as never happening
_NOISE = 1e-4  # of the largest gradient, as for a bias before BatchNorm


class _Effort:
    """What an optimizer has tried on a parameter that has yet to show it."""

    def __init__(self, site: int | None, is_torchs: bool) -> None:
        self.site, self.is_torchs = site, is_torchs
        self.pushes: Any = 0  # for each value, the steps in which it had a gradient and a learning rate
        self.rates: list[float] = []
        self.gradient = 0.0
        self.stuck = 0.0  # the share of the pushed values that never changed
        self.is_settled = False


class Updates:
    def __init__(self, findings: Findings, weights: Weights) -> None:
        self._findings, self._weights = findings, weights
        self._efforts: dict[Weight, _Effort] = {}
        self._made: dict[Weight, int | None] = {}  # where the optimizer that holds it was made
        self.held: set[Weight] = set()  # by an optimizer that has stepped
        self.optimizers: set[int] = set()  # those that have stepped
        self.made = 0
        self._last_made: int | None = None

    def note_optimizer(self, weights: list[Weight], site: int | None) -> None:
        self.made, self._last_made = self.made + 1, site
        self._made.update(dict.fromkeys(weights, site))

    def before_step(self, optimizer: Any, site: int | None) -> None:
        self.optimizers.add(id(optimizer))
        for group in optimizer.param_groups:
            rate = 1.0 if group.get("lr") is None else float(group["lr"])
            for parameter in group["params"]:
                self.held.add(weight := self._weights.of(parameter))
                if parameter.grad is not None:
                    weight.steps += 1
                    if weight not in self._efforts:
                        self._efforts[weight] = _Effort(site, type(optimizer).__module__.startswith("torch.optim"))
                    if not self._efforts[weight].is_settled:
                        self._push(weight, self._efforts[weight], rate)

    def _push(self, weight: Weight, effort: _Effort, rate: float) -> None:
        self._look(weight, effort)
        gradient = weight.gradient
        if not (effort.is_settled or is_zero(gradient)):
            effort.pushes = effort.pushes + gradient.ne(0).int()
            effort.rates.append(rate)
            effort.gradient = max(effort.gradient, float(gradient.abs().mean()))

    def _look(self, weight: Weight, effort: _Effort) -> None:
        now = sample(weight.alive())
        if now is None or weight.first is None or now.shape != weight.first.shape:
            return
        if effort.rates:
            moved, often = now != weight.first, effort.pushes >= min(_LEAST_STEPS, len(effort.rates))
            effort.stuck = float((~moved)[often].float().mean()) if often.any() else 0.0
            effort.is_settled = bool(often.any()) and effort.stuck < 0.5
            weight.kept = None if effort.is_settled else weight.kept

    def finish(self, steps: int, backwards: int, drops: int, has_ended: bool) -> None:
        is_long = has_ended or steps >= _PATIENCE
        self._judge_efforts(is_long)
        still = [each for each in self._weights.all() if each.had_gradient and not each.steps]
        still = [each for each in still if each.is_owned and each.is_training and each not in self.held]
        still = [each for each in still if not each.has_moved] if backwards >= _LEAST_STEPS else []
        unstepped = [each for each in still if each in self._made]
        loose = [each for each in still if each not in self._made]
        if unstepped:
            is_sure = is_long or (not steps and drops >= _LEAST_STEPS)
            names, site = self._weights.names(unstepped), self._made[unstepped[0]]
            self._findings.say("failed" if is_sure else "remark", "updates", "never-stepped", site, names=names)
        if loose and (steps >= _LEAST_STEPS or has_ended):
            # Weights that were trained before may be frozen by leaving them out, unless others took their place.
            has_orphans = any(
                not each.steps and each.alive() is not None and each.alive().requires_grad for each in self.held
            )
            fresh = [each for each in loose if has_orphans or not each.is_loaded]
            site, names = self._last_made, self._weights.names(fresh or loose)
            self._findings.say("failed" if fresh else "remark", "updates", "in-no-optimizer", site, names=names)
        by_hand = not self._made and any(each.had_gradient and each.has_moved for each in self._weights.all())
        if by_hand or any(effort.is_settled for effort in self._efforts.values()):
            self._findings.passed("updates", "weights-move")

    def _judge_efforts(self, is_long: bool) -> None:
        efforts = self._efforts
        for weight, effort in efforts.items():
            if not effort.is_settled:
                self._look(weight, effort)
        noise = _NOISE * max((effort.gradient for effort in efforts.values()), default=0.0)
        tried = {each: own for each, own in efforts.items() if own.gradient > noise}
        stuck = {each: own for each, own in tried.items() if own.stuck >= 0.5 and len(own.rates) >= _LEAST_STEPS}
        unpaid = [each for each, own in stuck.items() if not any(own.rates)]
        if unpaid:
            result = "failed" if is_long and len(unpaid) == len(tried) else "remark"
            site, names = self._made.get(unpaid[0]), self._weights.names(unpaid)
            self._findings.say(result, "updates", "rate-is-zero", site, names=names)
        pushed = {each: own for each, own in stuck.items() if any(own.rates)}
        narrow = [each for each, own in pushed.items() if each.alive().dtype in NARROW and own.is_torchs]
        if narrow or (pushed and len(pushed) > len(tried) / 2):
            chosen = narrow or list(pushed)
            first = pushed[chosen[0]]
            is_warming_up = first.rates[-1] > max(first.rates[:-1])
            fields = {"names": self._weights.names(chosen), "dtype": dtype_name(chosen[0].alive().dtype)}
            result = "remark" if is_warming_up else "failed"
            self._findings.say(result, "updates", "updates-are-lost", first.site, rate=max(first.rates), **fields)
