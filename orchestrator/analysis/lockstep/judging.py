"""The verdict on two replays in lockstep, and the further replays that it takes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.analysis.differences.fidelity import position
from orchestrator.analysis.differences.locating import Cells
from orchestrator.analysis.differences.tensors.describing import Labels, subject_of
from orchestrator.analysis.lockstep import printed
from orchestrator.analysis.lockstep.findings import (
    Finding,
    allowing_for_randomness,
    described,
    printed_difference,
    with_left_over,
)
from orchestrator.analysis.lockstep.gaps import Alignment, Gap, aligned, names_of
from orchestrator.analysis.lockstep.initial import Start, judge_start
from orchestrator.analysis.lockstep.observations import LockstepReplayer, NoReplay, Trial, Trials, observe
from orchestrator.analysis.lockstep.passes import deciding, origin_of, skipped_on_one_side, unknown_sample
from orchestrator.analysis.lockstep.precision import first_loss
from orchestrator.analysis.lockstep.random_calls import other_dropout
from orchestrator.analysis.lockstep.results import Results
from orchestrator.analysis.lockstep.rounding import Controls, IsReal, beyond_doubt, could_miss, shares
from orchestrator.analysis.lockstep.settings import other_settings, uncancelled
from orchestrator.analysis.lockstep.unseen import doubts_of
from orchestrator.records.differences import Difference
from orchestrator.records.lockstep import LockstepResult, Question, Sharing
from orchestrator.records.notes import Note

_STEPS_PAST_A_GROSS_GAP = 2
_OF_THE_WORST_RANK = 0.01


def judge(replays: LockstepReplayer, pair: Cells, labels: Labels, question: Question) -> LockstepResult:
    """Of a leader and a follower that were recorded."""
    orders = pair[1].watch.get("lockstep", {})
    sharing = Sharing(
        kinds=frozenset(orders.get("kinds", ())),
        steps=tuple((first, last) for first, last in orders.get("steps", ())),
        without_dropout=orders.get("without_dropout", False),
    )
    trials = Trials(replays, pair, observe(replays, pair[0]), sharing.steps, sharing)
    trials.know(Trial(1), observe(replays, pair[1]))
    return Judge(trials, labels, question).result()


class Judge:
    """At a `glance` it asks for no further replay, and finds only what is beyond doubt. A judge that comes `after`
    a glance at the same trials takes its alignment over."""

    def __init__(
        self, trials: Trials, labels: Labels, question: Question, *, glance: bool = False, after: "Judge | None" = None
    ) -> None:
        self._trials, self._labels, self._question = trials, labels, question
        self._intervenes = trials.can_intervene and not glance
        self.ran = self._trials.need([Trial(0), Trial(1)], "in lockstep")
        self._shared = (self.ran[0].shared, self.ran[1].shared)
        self.ranks: list[Alignment]
        self.ranks = self._as_run = after.ranks if after else aligned(*self.ran, trials.leader)
        self._compared, self._is_lifted = self.ran, False
        self._notes: list[Note] = []
        self._doubts: list[Note] = []
        self._passed: list[tuple[float, Gap]] = []  # for each rank: the most that was taken for rounding, and where
        self._flipped_steps: set[int] = set()
        self._training_differs = False
        self.start = Start()
        self.finding = self._find()

    def _find(self) -> Finding | None:
        if self._intervenes and any(side.is_narrow for side in self.ran):
            if found := self._initial(last_step=0):
                return found
            self._compared = self._trials.need([Trial(0, lifted=True), Trial(1, lifted=True)], "in float32")
            self.ranks, self._is_lifted = aligned(*self._compared, self._trials.leader), True
        found = self._initial(last_step=math.inf)
        if found and not found.difference.step:
            return found
        for find in (self._tensors, self._dropout, self._settings, self._lengths):
            found = min(filter(None, (found, find())), key=lambda each: position(each.difference), default=None)
        found, notes = with_left_over(found, self.ranks[0], self._labels)
        self._notes += notes
        if "results" not in self._trials.sharing.kinds or not self._intervenes:
            return found
        results = Results(self._trials, self._compared, self._labels, is_lifted=self._is_lifted)
        before = found.difference.step if found else math.inf
        found = results.first_difference(self.ranks[0], before) or found or self._precision()
        if not found:
            results.check_unread_files()
        self._notes += results.notes
        self._doubts += results.doubts
        return found

    def _initial(self, last_step: float) -> Finding | None:
        for rank, sides in enumerate(self.ranks):
            start = judge_start(sides, (self._compared[0].shared, self._compared[1].shared), last_step)
            self.start = start if not rank else self.start
            if start.found:
                return Finding(described(start.found, sides, self._labels, rank, start.notes))
        return None

    def _tensors(self) -> Finding | None:
        """The controls go only as far as the first gross gap, unless that turns out to be rounding."""
        kinds = self._trials.sharing.kinds
        gaps = [list(deciding(sides, "gradients" in kinds)) for sides in self.ranks]
        suspects = [[gap for gap in own if gap.is_suspect] for own in gaps]
        eps = max(side.epsilon for side in self._compared)
        tests = [beyond_doubt(sides, eps) if any(suspects) else bool for sides in self.ranks]
        gross = [gap.step for own, test in zip(suspects, tests, strict=True) for gap in filter(test, own)]
        last = max((gap.step for own in suspects for gap in own), default=-1)
        controls: list[Controls] = []
        near = min(min(gross, default=last) + _STEPS_PAST_A_GROSS_GAP, last)
        likely = gross or [
            gap.step for sides, own in zip(self.ranks, suspects, strict=True) for gap in own if _is_wide(gap, sides)
        ]
        forks = self._trials.in_forks() if self._intervenes and likely else None
        rounds = [(forks, min(min(likely) + _STEPS_PAST_A_GROSS_GAP, last))] if forks else []
        for trials, horizon in [*rounds, *((self._trials, each) for each in sorted({near, last}))]:
            if self._intervenes and horizon >= 0:
                try:
                    nudged = aligned(*trials.controls(self._is_lifted, horizon), self._trials.leader)
                except NoReplay:
                    if trials is forks:
                        continue
                    raise
                controls = [Controls(*both) for both in zip(self.ranks, nudged, strict=True)]
                tests = [each.is_real for each in controls]
            known = [[gap for gap in own if gap.step <= horizon or not controls] for own in suspects]
            if found := [each for rank in range(len(gaps)) if (each := self._real(rank, known[rank], tests[rank]))]:
                return self._with_ranks(found)
        for rank, sides in enumerate(self.ranks):
            size = controls[rank].left_open if controls else lambda gap: gap.norm if gap.is_broken else gap.size
            # An update's rounding counts by what it does to the later passes, and a saved one's by the updates.
            passed = [gap for gap in gaps[rank] if gap.pair.one.role not in ("update", "saved") or gap.is_broken]
            if any(gap.size or gap.is_broken for gap in [*gaps[rank], *deciding(self._as_run[rank], True)]):
                worst = max(passed or gaps[rank], key=lambda gap: size(gap) / (sides.whole_norm(gap) or 1.0))
                self._passed.append((could_miss(shares(sides, passed, size)), worst))
            self._flipped_steps |= {gap.step for gap in suspects[rank] if gap.size > 1e-3 * sides.whole_norm(gap) > 0}
        return None

    def _with_ranks(self, found: Sequence[Finding]) -> Finding:
        """The earliest of the ranks' findings. Every rank sees a sharded tensor whole, so each says what it had."""
        earliest = min(found, key=lambda each: (position(each.difference), -len(each.difference.notes)))
        first, apart = earliest.difference, self._compared[1].shared.steps[earliest.difference.step].apart
        ranks = tuple(rank for rank, gap in sorted(apart.items()) if gap > _OF_THE_WORST_RANK * max(apart.values()))
        if first.stage != "gradients" or not 0 < len(ranks) < len(apart):
            return earliest
        note = Note("on-ranks", ranks=ranks, count=len(apart), label=self._labels[1])
        return replace(earliest, difference=replace(first, rank=ranks[0], notes=(*first.notes, note)))

    def _real(self, rank: int, suspects: Sequence[Gap], is_real: IsReal) -> Finding | None:
        sides, sharing = self.ranks[rank], self._trials.sharing
        real = list(filter(is_real, suspects))
        self._training_differs |= any(gap.pair.one.role in ("gradient", "update") for gap in real)
        found = origin_of(real[0], sides, is_real, "batches" in sharing.kinds) if real else None
        if (
            "batches" in sharing.kinds
            and (sample := unknown_sample(sides))
            and not (found and found.step < sample.step)
        ):
            found = sample
        if found is None:
            return None
        is_update = found.pair.one.role == "update" and not found.pair.one.is_buffer
        settings = [each for each in other_settings(sides.pairs) if each.step == found.step] if is_update else []
        own = [each for each in settings if each.parameter.one.location.identity == found.pair.one.location.identity]
        notes = dict.fromkeys(note for each in own or settings for note in each.notes())
        first = described(found, sides, self._labels, rank, list(notes))
        if found.pair.swapped and first.stage == "reported":
            self._doubts.append(Note("second-side-adds", what=first.description))
            return self._real(
                rank, [gap for gap in real if not (gap.pair.swapped and gap.pair.stage == "reported")], is_real
            )
        is_compiled = self._is_lifted and any(step.compiled for run in self._shared for step in run.steps.values())
        if is_compiled and first.stage in ("forward", "gradients", "evaluation") and (first.distance or 1) < 0.1:
            return Finding(first, Note("compiled-not-lifted", step=first.step, tensor=first.where))
        return allowing_for_randomness(first, sides, self._shared, sharing, self._labels)

    def _dropout(self) -> Finding | None:
        """Replays without dropout can't show another rate in their numbers."""
        gaps = self.ranks[0].gaps.values() if self._trials.sharing.without_dropout else ()
        for gap in (gap for gap in gaps if gap.pair.one.role in ("output", "gradient")):
            if note := other_dropout(self._shared[0].steps[gap.step], self._shared[1].steps[gap.step]):
                return Finding(described(gap, self.ranks[0], self._labels, 0, [note]))
        return None

    def _settings(self) -> Finding | None:
        by_rank = enumerate(uncancelled(list(other_settings(sides.pairs)), sides) for sides in self.ranks)
        rank, setting = next(((rank, setting) for rank, setting in by_rank if setting), (0, None))
        if setting is None:
            return None
        self._training_differs, location = True, setting.parameter.one.location
        found = Difference(
            step=setting.step,
            stage="update",
            where=Note("location", location=location),
            location=location,
            kind="material",
            description=Note("rule-differs", name=location.name),
            notes=tuple(setting.notes()),
            rank=rank,
        )
        return Finding(found)

    def _lengths(self) -> Finding | None:
        steps = (self.ran[0].steps, self.ran[1].steps)
        if steps[0] == steps[1]:
            return None
        note = Note("lengths-differ", steps=steps)
        if self.ran[1].was_stopped and steps[1] > steps[0]:
            note = Note("trains-longer", steps=steps[0], labels=self._labels)
        found = Difference(step=min(steps), stage="update", where=Note("run-length"), kind="material", description=note)
        is_whole = self._question.steps is None and "results" in self._trials.sharing.kinds
        # It comes before whatever the shorter run then prints and saves.
        return Finding(replace(found, step=max(found.step - 1, 0)), None if is_whole else note)

    def _precision(self) -> Finding | None:
        if not self._is_lifted:
            return None
        leader = self._trials.leader
        losses = [aligned(lifted, ran, leader)[0] for lifted, ran in zip(self._compared, self.ran, strict=True)]
        for side in (1, 0):
            excuses = [losses[1 - side].gaps]
            if self.ran[side].is_narrow and first_loss(losses[side], excuses):
                trial = Trial(side, lifted=True, nudge=self.ran[side].epsilon / 2)
                control = self._trials.need([trial], "to see what its format must lose")[0]
                gaps = aligned(self._compared[side], control, leader)[0].gaps
                excuses.append({key: gap for key, gap in gaps.items() if gap.pair.one.role != "update"})
                if lost := first_loss(losses[side], excuses):
                    labels = (f"{self._labels[side]} in float32", self._labels[side])
                    note = Note("precision-lost", label=self._labels[side])
                    first = described(lost, losses[side], labels, 0, [note])
                    self._is_lifted, self._training_differs = False, first.stage not in ("evaluation", "reported")
                    as_run = self._as_run[0].gaps.get(lost.pair.key)
                    return Finding(described(as_run, self._as_run[0], self._labels, 0, [note]) if as_run else first)
        is_exact = all(gap.pair.same_bits for gap in deciding(self._as_run[0], True) if gap.pair.one.role != "saved")
        mismatch = printed.lost_to_precision(self.ran, self._compared, 2 * self.ran[1].epsilon if is_exact else None)
        if mismatch is None:
            return None
        first = printed_difference(mismatch, self._labels)
        return Finding(replace(first, notes=(Note("precision-lost", label="one of them"),)))

    def uncopied(self) -> frozenset[str]:
        """The initial tensors of a large model that differ, and that the leader didn't hand over."""
        origins, pairs = self._trials.leader.shared.origins, (pair for sides in self._as_run for pair in sides.pairs)
        apart = (pair for pair in pairs if pair.one.role == "init" and pair.same_shape and not pair.same_bits)
        return frozenset(name for pair in apart if origins.get(name := pair.one.location.name, {}).get("uncopied"))

    def first_unshared(self) -> int | None:
        """The step from which the sides' weights drift apart, since there was no room to hand its gradients over."""
        gaps = (gap for gap in self.ranks[0].gaps.values() if gap.pair.one.role == "gradient" and gap.size)
        unshared = (gap.step for gap in gaps if not self._compared[1].shared.shares(gap.step, "gradients"))
        return (
            next(unshared, None) if "gradients" in self._trials.sharing.kinds and self._trials.can_intervene else None
        )

    def result(self) -> LockstepResult:
        names = names_of(self.ran[1], self._trials.leader)
        renames = any(own != theirs for own, theirs in names.items())
        compared = {gap.step for gap in self.ranks[0].gaps.values() if gap.pair.one.role == "gradient"}
        compared |= {pair.key[0] for pair in self.ranks[0].pairs if pair.one.role == "skipped"}
        result = LockstepResult(
            verdict="inconclusive",
            steps=len(compared),
            phases=self.ran[0].phases,
            stepped_over=tuple(self._stepped_over()),
            notes=tuple(self._notes),
            sharing=replace(self._trials.sharing, names=names if renames else {}, lifted=self._is_lifted),
        )
        if found := self.finding:
            first = found.difference
            result = replace(result, steps=sum(step < first.step for step in compared))
            if found.doubt:
                return replace(result, notes=(found.doubt, *result.notes))
            scale = next((note.fields["scale"] for note in first.notes if note.code == "gradient-multiple"), None)
            training_same = first.stage in ("evaluation", "reported") and not self._training_differs
            result = replace(result, first_difference=first, gradient_scale=scale, training_same=training_same)
            return replace(result, verdict="different", steps=result.steps + 1)
        bound, worst = max(self._passed, key=lambda each: each[0], default=(0.0, None))
        doubts = [*doubts_of(self._compared, self.ranks, self.start, self._labels), *self._doubts]
        if worst and bound > self._question.tolerance:
            where = subject_of(worst.pair)
            doubts.append(
                Note(
                    "floor-too-high",
                    bound=bound,
                    tolerance=self._question.tolerance,
                    tensor=where,
                    step=worst.step,
                    has_controls=self._intervenes,
                )
            )
        extra = next(iter(self.ranks[0].lone_evaluations[1]), None)
        notes = [Note("extra-evaluation", label=self._labels[1], step=extra.step)] if extra else []
        notes += [Note("steps-not-held", step=unshared)] if (unshared := self.first_unshared()) is not None else []
        result = replace(result, could_miss=bound, notes=(*doubts[:1], *result.notes, *notes))
        return result if doubts else replace(result, verdict="same", training_same=True)

    def _stepped_over(self) -> Iterator[Note]:
        end, follower = self.finding.difference.step if self.finding else math.inf, self._shared[1]
        steps = sorted((number, step) for number, step in follower.steps.items() if number <= end)
        if count := sum(own != theirs for own, theirs in names_of(self.ran[1], self._trials.leader).items()):
            yield Note("renamed-parameters", count=count)
        if resampled := self.start.resampled:
            yield Note("other-initial-draws", count=len(resampled), first=resampled[0])
        if reordered := [number for number, step in steps if step.is_reordered or follower.shares(number, "batches")]:
            yield Note("other-data-order", step=reordered[0])
        if noisy := [number for number, step in steps if step.has_other_noise]:
            yield Note("other-random-draws", step=noisy[0])
        if self._trials.sharing.without_dropout:
            yield Note("dropout-turned-off")
        if skipped := [step for step in skipped_on_one_side(self._as_run[0]) if step < end]:
            yield Note("overflow-stepped-over", step=min(skipped))
        if any(
            gap.size and gap.step < end and gap.pair.one.role == "gradient" for gap in self._as_run[0].gaps.values()
        ):
            yield Note("rounding-stepped-over", tipped=len(self._flipped_steps))
        if self._is_lifted:
            yield Note("lifted-to-float32")


def _is_wide(gap: Gap, sides: Alignment) -> bool:
    """Worth a short replay first. A tiny gradient may be all rounding."""
    return gap.pair.one.role == "gradient" and gap.distance > 1e-3 and gap.norm > 1e-4 * sides.whole_norm(gap)
