"""Walks two runs' records in the order of execution, and finds the first difference that rounding can't explain."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import takewhile

from orchestrator.analysis.differences.tensors import rounding_bounds
from orchestrator.analysis.differences.tensors.pairs import Pair, TensorTrace, Window, align
from orchestrator.analysis.differences.tensors.rounding_drift import RoundingDrift
from orchestrator.analysis.differences.tensors.updates import Updates, differing_settings
from orchestrator.records.locations import Identity
from orchestrator.records.notes import Note

_UNSEEN_LEAP = 1000


@dataclass(frozen=True)
class Deviation:
    pair: Pair
    distance: float | None
    settings: tuple[Note, ...] = ()  # the optimizer's, where they differ
    update_norms: tuple[float, float] | None = None
    update_gap: float | None = None  # where `distance` isn't relative to the larger of them


@dataclass
class Scan:
    pairs: list[Pair]
    material: Deviation | None = None
    first_bit: Deviation | None = None
    doubt: Deviation | None = None  # a jump that rounding could have made, though it need not have
    drifted_at: int | None = None
    unseen: Window | None = None  # unwatched steps in which the state began to differ


@dataclass
class _Step:
    """What holds for a whole step, some of which the probe learns only after the forward pass."""

    is_non_smooth: bool = False
    choices: bool = False
    eps: float = 0.0
    gradient_norm: float = 0.0
    state: list[Pair] = field(default_factory=list)


def scan(one: TensorTrace, other: TensorTrace) -> Scan:
    pairs = align(one, other)
    scanner = _Scanner(pairs)
    last_watched = -1
    for pair in pairs:
        step = pair.one.step
        if one.covers(step) and other.covers(step):
            last_watched = max(last_watched, step)
            if scanner.visit(pair):
                break
        else:
            scanner.resume(pair, (last_watched + 1, step))
    return scanner.result


def _survey(pairs: list[Pair]) -> dict[int, _Step]:
    steps: dict[int, _Step] = defaultdict(_Step)
    for pair in pairs:
        step, role = steps[pair.one.step], pair.one.role
        if role == "graph":
            for facts in (side.facts for side in (pair.one, pair.other) if side and side.facts):
                step.is_non_smooth, step.choices = (
                    step.is_non_smooth or facts["kinks"],
                    step.choices or facts["choices"],
                )
                step.eps = max([step.eps, *map(rounding_bounds.epsilon, facts["rounding"])])
        elif role == "gradient":
            step.gradient_norm = max(step.gradient_norm, pair.norm)
        elif role in ("init", "update"):
            step.state.append(pair)
    return steps


class _Scanner:
    def __init__(self, pairs: list[Pair]) -> None:
        self.result = Scan(pairs)
        self._steps = _survey(pairs)
        self._noise = RoundingDrift()
        self._updates = Updates(self._noise)
        self._step = -1
        self._evaluation_eps = 0.0
        self._output_size = 0.0  # the root mean square of the last output
        self._suspects: list[
            Deviation
        ] = []  # jumps inside a model, which count only if they reach its output or the loss
        self._independent: set[Identity] = set()  # data that stayed equal while the models' outputs differed
        self._rounded = False  # this step's passes differ in their bits
        self._outputs_differ = self._fed_back = self._flipped = False

    def visit(self, pair: Pair) -> bool:
        """True once a material difference is found."""
        if pair.one.step > self._step:
            self._begin(pair.one.step)
        found = self._facts(pair) if pair.one.facts is not None else self._tensor(pair)
        if found:
            material = self.result.material = self._origin(found)
            earlier = takewhile(lambda other: other is not material.pair, self.result.pairs)
            if not (bits := self.result.first_bit) or not any(other is bits.pair for other in earlier):
                self.result.first_bit = material
        return found is not None

    def resume(self, pair: Pair, unwatched: Window) -> None:
        """Takes the state at the end of some unwatched steps as the new ground."""
        noise = self._noise
        leap = noise.state_distance(pair) > max(rounding_bounds.floor(noise.eps), _UNSEEN_LEAP * noise.in_state())
        if not pair.same_bits and (self.result.first_bit is None or leap):
            self.result.unseen = self.result.unseen or unwatched
            self.result.first_bit = self.result.first_bit or Deviation(pair, pair.distance())
        noise.record_state(pair)
        self._updates.resume(pair)

    def _begin(self, step: int) -> None:
        noise, facts = self._noise, self._steps[step]
        noise.exposure += noise.outputs * (step - self._step)
        noise.eps, noise.gradients = max(noise.eps, facts.eps), noise.gradients / 2
        noise.gradient_peak = max(noise.gradient_peak, facts.gradient_norm)
        noise.weigh(facts.state)
        self._step, self._rounded, self._flipped = step, False, False

    def _facts(self, pair: Pair) -> Deviation | None:
        if pair.one.role == "random":
            self._noise.new_in_pass, self._fed_back = 0.0, self._outputs_differ
        elif pair.one.role == "optimizer":
            self._updates.use(pair)
        elif pair.one.role == "skipped" and pair.other is None and self._noise.outputs <= rounding_bounds.UNRELATED:
            return Deviation(pair, None)
        return None

    def _tensor(self, pair: Pair) -> Deviation | None:
        role = pair.one.role
        if role in ("input", "target"):
            found = self._data(pair)
        elif role == "gradient":
            found = self._gradient(pair)
        elif role in ("init", "update"):
            found = self._init(pair) if role == "init" else self._update(pair)
        else:
            found = self._forward(pair)
        if not found and self.result.first_bit is None and not pair.same_bits and pair.same_shape:
            self.result.first_bit = Deviation(pair, pair.distance())
        return found

    def _origin(self, found: Deviation) -> Deviation:
        """The earliest jump in this step that led to what was found."""
        here = found.pair.one
        if here.role in ("input", "target", "init", "update"):
            return found
        same_phase = [
            suspect
            for suspect in self._suspects
            if suspect.pair.one.step == here.step
            and (suspect.pair.one.stage == "evaluation") == (here.stage == "evaluation")
        ]
        return next(iter(same_phase), found)

    def _broken(self, pair: Pair) -> Deviation | None:
        """Differences that need no yardstick: None against a tensor, another shape, or NaN against a number."""
        if pair.finiteness_differs:
            return Deviation(pair, None)
        if pair.same_bits or pair.same_shape:
            return None
        noise = self._noise.outputs
        chosen = (self._flipped or self._steps[self._step].choices) and noise > rounding_bounds.CHOICES_FLIP
        return (
            self._in_doubt(Deviation(pair, None))
            if chosen or noise > rounding_bounds.UNRELATED
            else Deviation(pair, None)
        )

    def _in_doubt(self, found: Deviation) -> Deviation | None:
        if self.result.drifted_at is None:
            self.result.doubt = self.result.doubt or found
        return None

    def _init(self, pair: Pair) -> Deviation | None:
        self._updates.start(pair)
        if pair.other is None or (pair.one.is_buffer and not pair.same_shape):
            # Another torch may name or cache things differently and still compute the same.
            self._suspects.append(Deviation(pair, None))
            return None
        bar = max(rounding_bounds.floor(rounding_bounds.epsilon_of(pair)), rounding_bounds.jump(self._noise.in_state()))
        found = self._broken(pair) or (Deviation(pair, pair.distance()) if pair.distance() > bar else None)
        self._noise.record_state(pair)
        return found

    def _data(self, pair: Pair) -> Deviation | None:
        noise, where = self._noise, pair.one.location.identity
        if pair.same_bits:
            if noise.outputs and noise.level(pair.one.group, where) == 0:
                self._independent.add(where)
            return None
        evaluating = pair.one.stage == "evaluation"
        upstream = max(noise.upstream(), noise.evaluation if evaluating else 0.0, noise.level(pair.one.group, where))
        derived = where not in self._independent and (self._fed_back or pair.one.role == "target")
        exact = all(tensor and tensor.is_exact for tensor in pair.tensors)
        bar = max(
            rounding_bounds.floor(rounding_bounds.epsilon_of(pair)),
            rounding_bounds.jump(upstream) if derived and not exact else 0.0,
        )
        distance, broken = pair.distance(), pair.finiteness_differs or not pair.same_shape
        if broken or distance > bar:
            found = Deviation(pair, None if broken else distance)
            if not (self._fed_back and upstream > rounding_bounds.CHOICES_FLIP):
                return found
            self._in_doubt(found)
            self._flipped, distance = True, max(distance, rounding_bounds.UNRELATED)
        self._rounded = True
        self._independent.discard(where)
        noise.record(pair.one.group, where, distance)
        noise.new_in_pass = max(noise.new_in_pass, distance)
        return None

    def _forward(self, pair: Pair) -> Deviation | None:
        noise, entry = self._noise, pair.one
        if entry.stage == "evaluation":
            self._evaluation_eps = max(self._evaluation_eps, rounding_bounds.epsilon_of(pair))
        else:
            noise.eps = max(noise.eps, rounding_bounds.epsilon_of(pair))
        distance, (smooth_bar, bar) = pair.distance(), self._forward_bars(pair)
        jumped = self._broken(pair)
        if not jumped and pair.same_shape and distance > smooth_bar and noise.outputs <= rounding_bounds.DRIFTED:
            jumped = Deviation(pair, distance) if distance > bar else self._in_doubt(Deviation(pair, distance))
        self._rounded = self._rounded or not pair.same_bits
        if entry.role != "inner":
            return self._output(pair, jumped, bar)
        is_news = noise.record(entry.group, entry.location.identity, distance)
        sizes = {tensor.size for tensor in pair.tensors if tensor}
        if jumped and (is_news or pair.finiteness_differs) and (pair.same_shape or len(sizes) > 1):
            self._suspects.append(jumped)
        elif not jumped and pair.same_shape:
            noise.new_in_pass = max(noise.new_in_pass, is_news)
            self._flipped = self._flipped or bool(distance and entry.tensor and entry.tensor.is_exact)
        return None

    def _forward_bars(self, pair: Pair) -> tuple[float, float]:
        """What smooth arithmetic could give, and what a flipped choice could give as well."""
        noise, entry = self._noise, pair.one
        before, eps, least = max(noise.upstream(), noise.level(entry.group, entry.location.identity)), noise.eps, 0.0
        if entry.stage == "evaluation":
            before, eps = max(before, noise.evaluation), max(eps, self._evaluation_eps)
            # Running statistics lag behind a wandering bias, so they don't take it away as a batch's own do.
            least = 5 * noise.in_state() if noise.largest.get("buffers") else 0.0
        smooth = max(rounding_bounds.floor(eps), rounding_bounds.jump(before), least)
        chooses = self._steps[self._step].choices or bool(entry.tensor and entry.tensor.is_exact)
        if self._flipped:
            return smooth, max(smooth, 0.5)
        return smooth, max(smooth, noise.non_smooth_bar()) if chooses and self._rounded and before else smooth

    def _output(self, pair: Pair, jumped: Deviation | None, bar: float) -> Deviation | None:
        noise, entry, tensor = self._noise, pair.one, pair.one.tensor
        is_scalar = tensor is not None and tensor.size == 1
        distance = pair.distance(self._output_size if is_scalar else 0.0)
        if (
            jumped
            and is_scalar
            and jumped.distance
            and distance <= rounding_bounds.cancellation(max(noise.upstream(), noise.eps))
        ):
            self._suspects.append(jumped)  # a loss near zero may be all rounding: let the gradients say
            return None
        diluted = (
            self._suspects
            and bar == rounding_bounds.floor(noise.eps)
            and distance > max(bar / 10, rounding_bounds.jump(noise.upstream()))
        )
        if jumped or (
            diluted and noise.eps <= rounding_bounds.FLOAT32 and self._origin(Deviation(pair, None)).pair is not pair
        ):
            return jumped or Deviation(pair, distance)
        if tensor and not is_scalar and not tensor.is_exact:
            self._output_size = tensor.rms
            is_constant = not tensor.norm if tensor.minimum is None else tensor.minimum == tensor.maximum
            if not is_constant:  # a head that starts at zero hides all before it
                self._suspects.clear()
        self._outputs_differ = self._outputs_differ or not pair.same_bits
        noise.record(entry.group, entry.location.identity, distance)
        if entry.stage == "evaluation":
            noise.evaluation = max(noise.evaluation, distance)
        else:
            noise.outputs = max(noise.outputs, distance)
            if noise.outputs > rounding_bounds.DRIFTED and self.result.drifted_at is None:
                self.result.drifted_at = entry.step
        return None

    def _gradient(self, pair: Pair) -> Deviation | None:
        noise, step = self._noise, self._steps[self._step]
        self._outputs_differ = self._fed_back = False
        self._updates.take_gradient(pair)
        if found := self._broken(pair):
            return found
        neighbours = max(step.gradient_norm, noise.gradient_peak / 100)
        before, distance = max(noise.upstream(), noise.gradients), pair.distance()
        stands_out = pair.gap > neighbours * rounding_bounds.cancellation(max(noise.outputs, noise.eps))
        smooth = max(rounding_bounds.floor(noise.eps), rounding_bounds.jump(before))
        if stands_out and distance > smooth and pair.same_shape and noise.outputs <= rounding_bounds.DRIFTED:
            flip_bar = (
                math.inf if self._flipped else noise.non_smooth_bar() if step.is_non_smooth and self._rounded else 0.0
            )
            if distance > flip_bar:
                return Deviation(pair, distance)
            self._in_doubt(Deviation(pair, distance))
        noise.gradients = max(noise.gradients, pair.distance(neighbours / 100) if stands_out else 0.0)
        return None

    def _update(self, pair: Pair) -> Deviation | None:
        noise = self._noise
        if pair is self._first_update(pair.one.step):
            noise.new_in_state = noise.new_in_pass = 0.0
        found = None if pair.one.is_buffer and not pair.same_shape else self._broken(pair)
        judged = self._updates.judge(pair)
        if not found and judged and judged.is_material and noise.outputs <= rounding_bounds.DRIFTED:
            found = Deviation(pair, judged.distance, update_norms=judged.norms)
        noise.record_state(pair)
        return found and replace(found, settings=differing_settings(self._updates.optimizer_of(pair)))

    def _first_update(self, step: int) -> Pair | None:
        return next((pair for pair in self._steps[step].state if pair.one.role == "update"), None)
