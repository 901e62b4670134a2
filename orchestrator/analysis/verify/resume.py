"""Whether a resumed run goes on as the uninterrupted one does, and what it lost.

The probe says which kinds of state differ across the kill. Those are lost that a replay must get back to have the
numbers of one that gets back everything.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from orchestrator.analysis.differences.scalar_gaps import (
    GROWN_ROUNDING,
    NORM_BLUR,
    STAGES,
    StepGap,
    gaps_by_name,
    probed_series,
    step_gaps,
)
from orchestrator.analysis.differences.unapplied import unapplied_axes
from orchestrator.analysis.lockstep.observations import NoReplay
from orchestrator.analysis.shrinking.subsets import Shrinker
from orchestrator.records.differences import Difference
from orchestrator.records.events import Ending, KilledAfterCheckpoint, Resumed, ResumedState
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import CellTask, StoredCell
from orchestrator.records.verification import STATE_KINDS, Equivalence

STEPS_PAST_A_RESUME = 20
_ROUNDING = 1e-6
_NOISE_MARGIN = 30  # rounding that was seen before the kill may grow this much after it
_USAGE_ERROR = 2
_STEPS_TO_MATCH = 3
_OF_THE_WHOLE = ("grad_norm", "lr", "further_lr")
_CUTS = (KilledAfterCheckpoint, Resumed)
# State whose loss may show only later. Other RNG states or another mode show at once, if the script uses them.
_LASTING = frozenset({"parameters", "buffers", "optimizer", "schedule"})


class ResumeLab(Protocol):
    problem: Note | None

    def ranks(self, stored: StoredCell) -> list[int]: ...
    def trace(self, stored: StoredCell, rank: int = 0) -> Trace: ...
    def execute(self, cells: Sequence[StoredCell], tasks: Sequence[CellTask], why: str) -> list[StoredCell] | None: ...


@dataclass(frozen=True)
class _ReadRun:
    stored: StoredCell
    ranks: tuple[Trace, ...]

    @classmethod
    def of(cls, lab: ResumeLab, stored: StoredCell) -> "_ReadRun":
        return cls(stored, tuple(lab.trace(stored, rank) for rank in lab.ranks(stored)))

    def gaps_to(self, other: "_ReadRun", steps: range) -> list[StepGap]:
        """On every rank, earliest first. The weights are compared whole, across the kill."""
        cuts = [event.step for run in (self, other) for event in run.ranks[0].events if isinstance(event, _CUTS)]
        # Passes without gradients mark the step before their own, which the kill splits between two processes.
        split = {("evaluation", step - back) for step in cuts for back in (0, 1)}
        by_rank = list(enumerate(map(gaps_by_name, self.ranks, other.ranks)))
        if self.changes_ranks or other.changes_ranks:  # a rank's own batch and loss then pair up with none
            by_rank = [(0, {name: gaps for name, gaps in by_rank[0][1].items() if name in _OF_THE_WHOLE})]
        gaps = (gap for rank, by_name in by_rank for gap in step_gaps(by_name, rank) if gap.step in steps)
        kept = (gap for gap in gaps if gap.name != "weights" and (gap.name, gap.step) not in split)
        return sorted(kept, key=lambda gap: (gap.step, list(STAGES).index(gap.name)))

    def values(self, name: str, rank: int = 0) -> dict[int, float]:
        curve = probed_series(self.ranks[rank]).get(name)
        return dict(zip(curve.steps.tolist(), curve.values.tolist(), strict=True)) if curve else {}

    @property
    def steps(self) -> int:
        return self.ranks[0].steps

    @property
    def changes_ranks(self) -> bool:
        return "world_sizes" in self.ranks[0].observed

    def last(self, part: str) -> list[int]:
        return [getattr(state, part) for trace in self.ranks for state in trace.all(ResumedState)]


@dataclass(frozen=True)
class _Losses:
    restored: _ReadRun  # with everything put back
    lost: frozenset[str] = frozenset()
    dormant: bool = False  # a schedule is still out of step at the end


def killed_at(trace: Trace) -> int | None:
    return next((event.step for event in trace.all(KilledAfterCheckpoint)), None)


def without_a_resume(resumed: StoredCell, trace: Trace) -> Equivalence | None:
    """The answer where the interrupted run leaves nothing to compare."""
    result, step = resumed.result, killed_at(trace)
    if step is None:
        why = next(unapplied_axes(resumed, trace), None)
        summary = Note("not-interrupted", what=why.what, remedy=why.remedy) if why else None
        return Equivalence(verdict="inconclusive", summary=summary or Note("failed-before-kill", reason=result.reason))
    if result.status == "done":
        return None
    is_its_own = result.failure == "crash" and result.exit_code != _USAGE_ERROR
    files = trace.all(KilledAfterCheckpoint)[0].files
    summary = Note("resume-failed", step=step, files=files, reason=result.reason)
    return Equivalence(verdict="different" if is_its_own else "inconclusive", summary=summary, steps=trace.steps)


def check_resume(lab: ResumeLab, straight_cell: StoredCell, resumed_cell: StoredCell) -> Equivalence:
    """Both runs have ended, by themselves or at the same limit of steps."""
    straight, resumed = _ReadRun.of(lab, straight_cell), _ReadRun.of(lab, resumed_cell)
    killed, events = (
        killed_at(resumed.ranks[0]) or 0,
        [event for trace in resumed.ranks for event in trace.all(Resumed)],
    )
    if not events:
        skipped = max(straight.steps - killed, 0)
        summary = Note("resume-made-no-step", step=killed)
        return Equivalence(verdict="different", summary=summary, steps=killed, steps_skipped=skipped)
    step = events[0].step
    noise = _largest(straight.gaps_to(resumed, range(step)))
    unrestored = _unrestored(events)
    answer = Equivalence(verdict="same", steps=min(straight.steps, resumed.steps), resumed_at=step)
    notes = [Note("resumed-from-earlier", step=step, killed=killed)] * (step < killed)
    if noise > GROWN_ROUNDING:
        return _unrepeatable(
            replace(answer, notes=tuple(notes)), step, Note("differs-before-the-kill", gap=noise), unrestored
        )
    if resumed.changes_ranks:  # which add their gradients up in another order
        noise = max(noise, GROWN_ROUNDING / _NOISE_MARGIN)
        unrestored.pop("random", None)
    floor = max(_ROUNDING, _NOISE_MARGIN * noise)
    after = range(step, answer.steps)
    gaps = straight.gaps_to(resumed, after)
    losses: _Losses | None = _Losses(resumed)
    if unrestored and (gaps or not _LASTING.isdisjoint(unrestored)):
        has_other_batches = any(gap.name == "inputs" for gap in gaps)
        losses = _put_back(lab, resumed, step, set(unrestored), floor if noise else 0.0, has_other_batches)
    if losses is None:
        notes.append(Note("no-replay", problem=lab.problem))
        left, lost = [], set()
    else:
        left = [gap for gap in straight.gaps_to(losses.restored, after) if gap.size > floor]
        lost = {*losses.lost, *_beyond_putting_back(left)}
    if resumed.changes_ranks and gaps and any(resumed.last("draws")):
        return _unrepeatable(answer, step, Note("other-ranks-draw"), unrestored)
    inputs = [{} if resumed.changes_ranks else run.values("inputs") for run in (straight, resumed)]
    shift = batch_shift(inputs[0], inputs[1], step) or straight.steps - resumed.steps
    lost |= {"data-position"} if shift and not lost else set()
    notes += [Note("state-lost", kind=kind, names=unrestored.get(kind, ())) for kind in STATE_KINDS if kind in lost]
    if not left and any(resumed.last("average_lost")):  # what training itself reads would have left a gap
        lost.add("parameters")
        notes.append(Note("average-lost"))
    if shift:
        notes.append(Note("steps-skipped", count=shift) if shift > 0 else Note("steps-repeated", count=-shift))
    if losses and (unused := tuple(kind for kind in unrestored if kind not in lost)):
        notes.append(Note("state-unused", kinds=unused))
    if left and not _beyond_putting_back(left) and left[0].size > GROWN_ROUNDING:
        notes.append(Note("other-state-lost", step=left[0].step))
    answer = replace(
        answer,
        lost=tuple(kind for kind in STATE_KINDS if kind in lost),
        steps_repeated=max(-shift, 0),
        steps_skipped=max(shift, 0),
        notes=tuple(notes),
    )
    # Without noise, the smallest gap is the resume's doing. Ranks add up their first step in another order, though.
    is_exact = not noise and len(resumed.ranks) <= 2
    if lost or (left and (is_exact or left[0].size > GROWN_ROUNDING)) or (not losses and _largest(gaps) > floor):
        summary = Note("resume-differs", step=step, lost=answer.lost)
        if events[0].parameters_of == 0 and _starts_over(straight, resumed, step):
            summary = Note("resume-from-scratch", step=step)
        first = _first_difference(next(iter(gaps), None), (straight, resumed), step, answer.lost)
        return replace(answer, verdict="different", summary=summary, first_difference=first)
    return _cleared(answer, straight, resumed, losses, floor, left)


def _unrestored(events: Sequence[Resumed]) -> dict[str, tuple[str, ...]]:
    by_rank = [event.unrestored or {} for event in reversed(events)]
    return {kind: names for found in by_rank for kind, names in found.items()}


def _unrepeatable(answer: Equivalence, step: int, why: Note, unrestored: dict[str, tuple[str, ...]]) -> Equivalence:
    """Only the state itself, which was compared within one run, still says anything."""
    lost = tuple(kind for kind in ("parameters", "optimizer") if kind in unrestored)
    notes = (*answer.notes, *(Note("state-lost", kind=kind, names=unrestored[kind]) for kind in lost))
    if others := tuple(kind for kind in unrestored if kind not in lost):
        notes += (Note("state-unjudged", kinds=others),)
    if not lost:
        return replace(answer, verdict="inconclusive", summary=why, notes=notes)
    summary, first = Note("resume-differs", step=step, lost=lost), _first_difference(None, (), step, lost)
    return replace(answer, verdict="different", summary=summary, lost=lost, first_difference=first, notes=(*notes, why))


def _cleared(
    answer: Equivalence,
    straight: _ReadRun,
    resumed: _ReadRun,
    losses: _Losses | None,
    floor: float,
    left: Sequence[StepGap],
) -> Equivalence:
    """No fault was found, which is `same` only if one would have been seen."""
    step = answer.resumed_at or 0
    was_stopped = any(ending.stopped for ending in resumed.ranks[0].all(Ending))
    doubt = None
    if left:
        doubt = Note("resume-gap-grew", step=left[0].step, gap=_largest(left))
    elif losses is None or any(event.unrestored is None for trace in resumed.ranks for event in trace.all(Resumed)):
        doubt = Note("state-not-compared", step=step)
    elif losses.dormant and was_stopped:
        doubt = Note("schedule-out-of-step", step=answer.steps)
    elif not any(
        at >= step for name in ("grad_norm", "loss")[: 2 - resumed.changes_ranks] for at in resumed.values(name)
    ):
        doubt = Note("nothing-measured-after-resume", step=step)
    if doubt:
        return replace(answer, verdict="inconclusive", summary=doubt)
    is_identical = straight.ranks[0].bits == resumed.ranks[0].bits
    could_miss = 0.0 if is_identical else max(floor, NORM_BLUR)
    summary = Note("resume-same", step=step, steps=answer.steps - step, could_miss=could_miss)
    return replace(answer, summary=summary, could_miss=could_miss)


def _put_back(
    lab: ResumeLab, resumed: _ReadRun, step: int, kinds: set[str], floor: float, has_other_batches: bool
) -> _Losses | None:
    task = resumed.stored.task
    assert task and task.settings.interruption
    asked = task.settings.interruption
    steps_after = asked.steps_after or STEPS_PAST_A_RESUME
    runs = {frozenset[str](): resumed} if asked.steps_after else {}

    def replayed(choices: Sequence[Collection[str]]) -> list[_ReadRun]:
        lacking, tasks = [each for each in dict.fromkeys(map(frozenset, choices)) if each not in runs], []
        for chosen in lacking:
            put_back = (*sorted(chosen), *["random-at-load"] * (has_other_batches and "random" in chosen))
            wanted = replace(asked, steps_after=steps_after, put_back=put_back, put_back_at=step)
            limit = (killed_at(resumed.ranks[0]) or step) + steps_after
            tasks.append(replace(task, steps=limit, settings=replace(task.settings, interruption=wanted)))
        why = "putting back what the resumed run lacks"
        if (ran := lab.execute([resumed.stored] * len(tasks), tasks, why) if tasks else []) is None:
            raise NoReplay
        runs.update(zip(lacking, (_ReadRun.of(lab, stored) for stored in ran), strict=True))
        return [runs[frozenset(each)] for each in choices]

    def suffice(choices: Sequence[Sequence[str]]) -> list[bool]:
        whole, *others = replayed([kinds, *choices])
        # With noise no two runs end on the same bits, and tensors that differed at the start are the evidence.
        tensors = kinds & {"parameters", "buffers"}
        return [
            (tensors <= set(chosen) if floor else whole.last("tensors") == run.last("tensors"))
            and _largest(whole.gaps_to(run, range(step, whole.steps))) <= floor
            for chosen, run in zip(choices, others, strict=True)
        ]

    try:
        shrinker = Shrinker(suffice, width=2)
        lost = [] if shrinker.trial([]) else shrinker.shrink(sorted(kinds))
        restored, least = replayed([kinds, lost])
    except NoReplay:
        return None
    return _Losses(restored, frozenset(lost), dormant=least.last("schedule") != restored.last("schedule"))


def _beyond_putting_back(left: Sequence[StepGap]) -> set[str]:
    """A loader's place, and a rate that the script computes itself, show only in what they lead to."""
    by_name = {"inputs": "data-position", "lr": "schedule", "further_lr": "schedule"}
    return {by_name[gap.name] for gap in left if gap.name in by_name}


def _largest(gaps: Sequence[StepGap]) -> float:
    return max((gap.size for gap in gaps), default=0.0)


def batch_shift(straight: dict[int, float], resumed: dict[int, float], step: int) -> int:
    """How many steps later, or if negative earlier, the straight run had the batches that the resumed one starts on."""
    start = [resumed[at] for at in range(step, step + _STEPS_TO_MATCH) if at in resumed]
    places = [at for at in straight if start and [straight.get(at + ahead) for ahead in range(len(start))] == start]
    return min((at - step for at in places), key=lambda shift: (shift != 0, shift > 1, abs(shift)), default=0)


def _starts_over(straight: _ReadRun, resumed: _ReadRun, step: int) -> bool:
    first, again = straight.values("loss").get(0), resumed.values("loss").get(step)
    return first is not None and again is not None and abs(first - again) <= GROWN_ROUNDING * abs(first)


def _first_difference(
    first: StepGap | None, runs: Sequence[_ReadRun], step: int, lost: Sequence[str]
) -> Difference | None:
    """Lost state acts before the step's numbers show it, as an optimizer's does in the update."""
    shows_at_once = first and first.step == step and first.name != "evaluation"
    if first and (shows_at_once or not {"optimizer", "parameters"} & set(lost)):
        quantity = first.name.rstrip("_0123456789")  # a further optimizer's loss is worded as a loss
        values = tuple(run.values(first.name, first.rank)[first.step] for run in runs)
        return Difference(
            step=first.step,
            stage=STAGES[first.name],
            where=Note("step-quantity", quantity=quantity),
            kind="material",
            description=Note("step-quantity-differs", quantity=quantity, values=values),
            distance=first.size,
            rank=first.rank,
        )
    if not (kinds := [kind for kind in ("optimizer", "parameters", "buffers") if kind in lost]):
        return None
    where = Note("state-kind", kind=kinds[0])
    return Difference(
        step=step, stage="update", where=where, kind="material", description=Note("state-differs", kind=kinds[0])
    )
