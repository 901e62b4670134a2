"""Walks one rank of a leader and its follower to the first thing that neither seed nor rounding gives."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from scipy.special import pdtrc

from orchestrator.analysis.differences.tensors.pairs import Pair, TensorTrace, align
from orchestrator.analysis.differences.tensors.rounding_bounds import epsilon_of, floor
from orchestrator.analysis.differences.tensors.scanning import Deviation, scan
from orchestrator.analysis.differences.tensors.step_faults import wholes_of
from orchestrator.analysis.differences.tensors.whole_steps import Looks
from orchestrator.analysis.lockstep.draws import HeldRun, are_other_draws, other_dropout, twin_on_one_side
from orchestrator.analysis.lockstep.gradients import Gradients, Jump
from orchestrator.analysis.lockstep.updates import SharedUpdates
from orchestrator.records.notes import Note

_FEWEST_JUMPS = 3
_UNLIKELY = 0.002  # the chance that tipping gives so many jumps
_RARE = 0.01
_STEPS_TO_KNOW_THE_DATA = 10


@dataclass
class Walk:
    pairs: list[Pair]
    steps: list[int] = field(default_factory=list)  # those that agree
    found: Deviation | None = None
    notes: list[Note] = field(default_factory=list)  # on what was found
    doubt: Note | None = None  # why it can't tell
    hold_from: int | None = None  # a step that can be judged only once the state is held there
    redrawn: list[str] = field(default_factory=list)  # parameters with other initial draws
    tipped: list[int] = field(default_factory=list)
    skipped: Pair | None = None  # by one side's loss scaler
    rounded: bool = False
    could_miss: float = 0.0


class Walker:
    def __init__(self, looks: Looks, held: tuple[HeldRun, HeldRun], without_dropout: bool, first_step: int) -> None:
        self._looks, self._held, self._without_dropout, self._first = looks, held, without_dropout, first_step
        self._result = Walk(align(*looks))
        self._steps: dict[int, list[Pair]] = defaultdict(list)
        for pair in self._result.pairs:
            self._steps[pair.key[0]].append(pair)
        self._gradients, self._updates = Gradients(len(self._steps)), SharedUpdates()
        self._jumps: list[Jump] = []
        self._own_names = {theirs: own for own, theirs in held[1].names.items()}
        wholes = filter(None, map(wholes_of, self._steps.values()))
        self._known_samples = {sample for whole in wholes for sample in whole[0].samples}
        self._known_steps = 0

    def walk(self) -> Walk:
        result = self._result
        for step, pairs in sorted(self._steps.items()):
            if step < self._first or not all(look.covers(step) for look in self._looks):
                for pair in pairs:
                    if pair.one.role == "update":
                        self._updates.start(pair)
            elif not self._visit(step, pairs):
                break
        self._weigh_jumps()
        result.could_miss = max(result.could_miss, self._gradients.could_miss)
        return result

    def _visit(self, step: int, pairs: Sequence[Pair]) -> bool:
        """False once the walk is over."""
        result, follower = self._result, self._held[1]
        result.found = self._initial(step, pairs)
        for kind in ("parameters", "buffers"):
            if follower.holds(step, kind):
                self._updates.take_as_held(buffers=kind == "buffers")
        gradients = [pair for pair in pairs if pair.one.role == "gradient"]
        if result.found:
            return False
        if not self._updates.are_together():
            return self._go_on_unheld(step)
        if skipped := next((pair for pair in pairs if pair.one.role == "skipped" and pair.other is None), None):
            if cause := self._gradients.before_overflow(pairs):
                result.found = _deviation(cause)
            else:
                result.skipped, result.hold_from = skipped, step + 1
            return False
        result.found = self._passes(step, pairs)
        if result.found:
            return False
        if gradients and all(pair.one.tensor and not pair.one.tensor.is_finite for pair in gradients):
            result.doubt = Note("both-non-finite", step=step)
            return False
        same_bits = all(pair.same_bits for pair in gradients)
        result.rounded |= not same_bits
        searches = any(pair.one.location.name == "LBFGS" for pair in pairs if pair.one.role == "optimizer")
        if not same_bits and (searches or not follower.holds(step, "gradients")):
            return self._go_on_unheld(step)
        result.found = self._updates.judge(pairs, self._gradients.eps) or self._evaluation(pairs)
        if not result.found and (gradients or any(pair.one.role == "skipped" for pair in pairs)):
            result.steps.append(step)
        return result.found is None

    def _initial(self, step: int, pairs: Sequence[Pair]) -> Deviation | None:
        leader, follower = self._held
        wholes = wholes_of(pairs)
        apart = wholes[0].apart_on_ranks("init") ^ wholes[1].apart_on_ranks("init") if wholes else set()
        initial = [pair for pair in pairs if pair.one.role == "init" and pair.other and pair.same_shape]
        for pair in initial:
            name = pair.one.location.name
            is_held = follower.holds(step, "init") and name in leader.origins
            self._updates.start(Pair(pair.key, pair.one, pair.one) if is_held else pair)
            if not pair.finiteness_differs and pair.distance() <= floor(epsilon_of(pair)):
                continue
            origins = (leader.origins.get(name, {}), follower.origins.get(self._own_names.get(name, name), {}))
            if twin := twin_on_one_side(pair, initial):
                self._result.notes.append(Note("copy-on-one-side", name=twin.one.location.name))
                return Deviation(pair, pair.distance())
            if is_held and name not in apart and are_other_draws(pair, *origins):
                self._result.redrawn.append(name)
                continue
            if name in apart:
                self._result.notes.append(Note("ranks-start-apart"))
            elif all(origin.get("drawn") for origin in origins) and is_held:
                laws = tuple((origin["law"],) if origin["law"] else () for origin in origins)
                self._result.notes.append(Note("another-distribution", laws=laws if all(laws) else ((), ())))
            return Deviation(pair, pair.distance())
        return None

    def _passes(self, step: int, pairs: Sequence[Pair]) -> Deviation | None:
        draws = (self._held[0].steps[step], self._held[1].steps[step])
        other_order = self._held[1].holds(step, "batches")
        if other_order and (unknown := self._unknown_sample(pairs)):
            return Deviation(unknown, unknown.distance())
        if jump := self._gradients.judge(pairs, other_order):
            self._jumps.append(jump)
            if jump.is_certain:
                return _deviation(jump.origin)
        if self._without_dropout and (note := other_dropout(*draws)):
            self._result.notes.append(note)
            outputs = (pair for pair in pairs if pair.one.role == "output")
            return Deviation(next(outputs, pairs[0]), None)
        return None

    def _unknown_sample(self, pairs: Sequence[Pair]) -> Pair | None:
        """With batches held: one that the leader never met, after a run of steps that had none."""
        wholes = wholes_of(pairs)
        if wholes is None or wholes[1].samples.keys() <= self._known_samples:
            self._known_steps += self._known_steps >= 0
            return None
        is_news, self._known_steps = self._known_steps >= _STEPS_TO_KNOW_THE_DATA, -1
        return next((pair for pair in pairs if pair.stage == "data" and not pair.same_bits), None) if is_news else None

    def _evaluation(self, pairs: Sequence[Pair]) -> Deviation | None:
        """Only a model's output counts, and only where both sides evaluate in passes of the same size."""
        evaluated = [pair for pair in pairs if pair.one.stage == "evaluation" and pair.one.facts is None]
        bar = floor(max([self._gradients.eps, *map(epsilon_of, evaluated)]))
        apart = [pair for pair in evaluated if pair.same_shape and (pair.finiteness_differs or pair.distance() > bar)]
        outputs = [pair for pair in apart if pair.one.role == "output" and not self._gradients.is_harmless(pair)]
        if not outputs or any(pair.one.role == "input" and not pair.same_shape for pair in evaluated):
            return None
        first = next(pair for pair in apart if not self._gradients.is_harmless(pair))
        return Deviation(first, first.distance())

    def _go_on_unheld(self, step: int) -> bool:
        """Past what could be held, rounding grows. What looks like more than that is only a place to hold next."""
        result = self._result
        rest = scan(*(_from(look, step) for look in self._looks))
        stops = [found.pair.one.step for found in (rest.material, rest.doubt) if found]
        stops += [rest.drifted_at] if rest.drifted_at is not None else []
        stops += [rest.unseen[1] + 1] if rest.unseen and rest.unseen[1] >= step else []
        result.hold_from = min(stops, default=None)
        result.rounded = True
        for later, pairs in sorted(self._steps.items()):
            gradients = [pair for pair in pairs if pair.one.role == "gradient"]
            if gradients and step <= later and (result.hold_from is None or later < result.hold_from):
                result.steps.append(later)
                gap = max(pair.gap for pair in gradients) / (max(pair.norm for pair in gradients) or 1.0)
                result.could_miss = max(result.could_miss, min(30 * gap, 1.0))
        return False

    def _weigh_jumps(self) -> None:
        """Tipping comes now and then, at a rate that the model's size gives. A fault that is as small comes again."""
        result = self._result
        jumps = [jump for jump in self._jumps if not jump.is_certain]
        if not jumps:
            return
        expected = jumps[0].tips * (len(result.steps) or 1)
        chance = pdtrc(len(jumps) - 1, min(expected, 1e6))
        large = [jump for jump in jumps if jump.distance > self._gradients.lasting_bar()]
        lasting = [jump for index, jump in enumerate(large) if _is_lasting(large[index:], result.steps)]
        if len(jumps) >= _FEWEST_JUMPS and chance < _UNLIKELY:
            self._end_at(jumps[0])
        elif lasting and not lasting[0].has_choices:
            self._end_at(lasting[0])
        elif result.found and result.found.pair.one.step - jumps[-1].gradient.one.step <= 1 and expected < 1:
            self._end_at(jumps[-1])
        elif lasting or chance < _RARE:
            pair = (lasting or jumps)[0].gradient
            tensor = Note("tensor", location=pair.location, role="gradient", rank=0)
            result.doubt = Note("jump-may-be-rounding", distance=pair.distance(), tensor=tensor, step=pair.one.step)
        result.tipped = [jump.gradient.one.step for jump in jumps if jump.gradient.one.step in result.steps]
        result.could_miss = max(result.could_miss, *(jump.distance for jump in jumps))

    def _end_at(self, jump: Jump) -> None:
        result = self._result
        result.found, result.notes, result.hold_from = _deviation(jump.origin), [], None
        result.steps = [step for step in result.steps if step < jump.gradient.one.step]


def _is_lasting(jumps: Sequence[Jump], steps: Sequence[int]) -> bool:
    first = jumps[0].gradient.one.step
    following = [step for step in steps if step >= first][:10]
    hits = sum(jump.gradient.one.step in following for jump in jumps)
    return hits >= max(_FEWEST_JUMPS, 0.7 * len(following))


def _deviation(pair: Pair) -> Deviation:
    return Deviation(pair, pair.distance() if pair.same_shape and not pair.finiteness_differs else None)


def _from(look: TensorTrace, step: int) -> TensorTrace:
    """With the state that the step began with."""
    records = [e for e in look.records if e.step >= step or (e.step == step - 1 and e.role == "update")]
    windows = tuple((max(first, step), last) for first, last in look.windows if last >= step)
    return replace(look, records=tuple(entry for entry in records if entry.role != "init"), windows=windows)
