"""Replays two runs in lockstep, as often as it takes to judge their steps. Mostly that is once each."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.analysis.differences.fidelity import departure
from orchestrator.analysis.differences.locating import Cells, labels_of
from orchestrator.analysis.differences.scalar_gaps import find_parting, windows_for
from orchestrator.analysis.differences.tensors.matching import have_same_names, matchings
from orchestrator.analysis.differences.tensors.pairs import Window
from orchestrator.analysis.differences.tensors.step_faults import wholes_of
from orchestrator.analysis.lockstep.judging import LockstepReplayer, StepJudgement, weigh
from orchestrator.records.lockstep import SEED, STATE, Hold, LockstepResult
from orchestrator.records.notes import Note
from orchestrator.records.tasks import StoredCell

_EVERYTHING = SEED | STATE | {"gradients"}
_MOST_ROUNDS = 5
_RECORDS_A_REPLAY = 40_000
_VALUES_A_REPLAY = 5e9
_MOST_LEAPS = 12


def compare_steps(
    replays: LockstepReplayer, cells: Cells, steps: int = 50, *, hold: Hold | None = None, first_step: int = 0
) -> LockstepResult:
    """Whether two tasks do the same in each of so many steps. Other samples are a difference here, unless other
    initial draws or masks have only moved the one random stream that picks them."""
    windows = ((first_step, first_step + steps - 1),)
    search = _Search(replays, cells)
    result = search.run(windows, hold or Hold(kinds=_EVERYTHING | {"copies"}, steps=windows))
    return search.with_own_order(result) if result.verdict == "same" else result


def find_fault(replays: LockstepReplayer, cells: Cells) -> LockstepResult:
    """The first difference between two stored runs that is neither rounding nor another seed."""
    windows = _worth_watching(replays, cells)
    search = _Search(replays, cells)
    result = search.run(windows, Hold(kinds=_EVERYTHING, steps=windows))
    if search.last and _is_other_order(search.last):
        result = search.run(windows, replace(result.hold, kinds=_EVERYTHING | {"batches"}, steps=windows))
    first = result.first_difference
    if first and search.leader and not result.hold.without_dropout:
        left = departure(replays, cells[0], search.leader, (first.step, first.stage), 0)
        if left and left.is_material:
            return LockstepResult(verdict="inconclusive", notes=(left.note(search.labels[0]),))
    return result


class _Search:
    def __init__(self, replays: LockstepReplayer, cells: Cells) -> None:
        self._replays, self._cells, self.labels = replays, cells, labels_of(cells)
        self.leader: StoredCell | None = None
        self.last: StepJudgement | None = None
        self._follower: StoredCell | None = None

    def run(self, windows: Sequence[Window], hold: Hold) -> LockstepResult:
        earlier: LockstepResult | None = None
        result = LockstepResult(verdict="inconclusive")
        for _ in range(_MOST_ROUNDS):
            judgement = self._round(windows, hold)
            if judgement is None:
                return _after(earlier, replace(result, steps=0, notes=(Note("no-replay", problem=self._problem()),)))
            result, hold = _after(earlier, judgement.result), judgement.result.hold
            start = judgement.walk.hold_from
            if judgement.blames_dropout:
                hold = replace(hold, without_dropout=True)
            elif start is not None and not judgement.walk.found and windows[0][0] < start <= windows[-1][1]:
                # From the step before, so that an optimizer that lost its state isn't simply given it back.
                start -= start - 1 > windows[0][0] and not judgement.walk.skipped
                earlier = replace(result, steps=result.steps - sum(step >= start for step in judgement.walk.steps))
                windows = tuple((max(first, start), last) for first, last in windows if last >= start)
                hold = replace(hold, kinds=hold.kinds | _EVERYTHING, steps=tuple(windows))
            else:
                break
        return result

    def _problem(self) -> Note:
        return self._replays.problem or Note("no-steps-to-compare")

    def _round(self, windows: Sequence[Window], hold: Hold) -> StepJudgement | None:
        if self.leader:
            self._replays.discard([self.leader])  # only one leader's tensors are on disk at a time
        self.last, self.leader = None, self._replays.lead(self._cells[0], _with_start(windows), hold)
        judgement = self._follow(windows, hold)
        if judgement and _fails_at_once(judgement) and self.leader and self._follower:
            judgement = self._with_other_names(judgement, windows)
        self.last = judgement
        return judgement

    def _follow(self, windows: Sequence[Window], hold: Hold) -> StepJudgement | None:
        follower = self.leader and self._replays.follow(self._cells[1], _with_start(windows), hold, self.leader)
        if not (self.leader and follower):
            return None
        self._follower = follower
        return weigh(self._replays, (self.leader, follower), self.labels, hold, windows[0][0])

    def _with_other_names(self, judgement: StepJudgement, windows: Sequence[Window]) -> StepJudgement:
        """Tries each likely way to pair the parameters up for one step, and keeps the one that agrees longest."""
        assert self.leader and self._follower
        looks = self._replays.tensors(self.leader), self._replays.tensors(self._follower)
        hold, tried = judgement.result.hold, judgement.held[1].names
        for names in () if have_same_names(*looks) else matchings(*looks):
            if names.items() <= tried.items() and len(names) >= len(tried):
                continue
            trial = self._follow([(windows[0][0], windows[0][0])], replace(hold, names=names))
            if trial and not trial.walk.found:
                return self._follow(windows, replace(hold, names=names)) or judgement
            judgement = max(judgement, trial or judgement, key=_agreement)
        return judgement

    def with_own_order(self, result: LockstepResult) -> LockstepResult:
        """Lets the second side pick its own samples, if nothing explains why it picked others."""
        step = self.last and _unexplained_order(self.last)
        if step is None or self.last is None:
            return result
        hold = replace(result.hold, kinds=result.hold.kinds - {"random"})
        windows = self.last.looks[0].windows
        free = self._follow([(windows[-1][0], windows[-1][1])], hold)
        first = free.result.first_difference if free else None
        if free is None or first is None or first.stage not in ("init", "data"):
            return result
        if first.stage == "init":
            return free.result
        is_named = any(note.code in ("other-samples", "samples-seen-twice") for note in first.notes)
        notes = first.notes if is_named else (*first.notes, Note("other-samples", shared=0, samples=()))
        return replace(free.result, first_difference=replace(first, notes=notes), notes=(Note("same-but-for-order"),))


def _with_start(windows: Sequence[Window]) -> list[Window]:
    """The first step is always watched, since parameters are paired up by what it shows."""
    return list(windows) if windows[0][0] == 0 else [(0, 0), *windows]


def _after(earlier: LockstepResult | None, result: LockstepResult) -> LockstepResult:
    if earlier is None:
        return result
    codes = {note.code for note in earlier.stepped_over}
    return replace(
        result,
        steps=earlier.steps + result.steps,
        stepped_over=(*earlier.stepped_over, *(note for note in result.stepped_over if note.code not in codes)),
        could_miss=result.could_miss and max(result.could_miss, earlier.could_miss or 0.0),
    )


def _fails_at_once(judgement: StepJudgement) -> bool:
    found = judgement.walk.found
    return bool(found and found.pair.stage != "data" and not judgement.walk.steps)


def _agreement(judgement: StepJudgement) -> int:
    """How many tensors agree in the step before the difference."""
    found = judgement.walk.found
    pairs = [pair for pair in judgement.walk.pairs if found and pair.one.step == found.pair.one.step]
    return next((index for index, pair in enumerate(pairs) if found and pair is found.pair), 0)


def _unexplained_order(judgement: StepJudgement) -> int | None:
    leader, follower = judgement.held
    moved = bool(judgement.walk.redrawn)
    for number, step in sorted(follower.steps.items()):
        seeds = leader.steps[number].seeds
        reseeded = any(seeds.get(law) != step.seeds[law] for law, inside in step.replaced if not inside)
        if any(not inside for _, inside in step.replaced) and (reseeded or not moved):
            return number
        moved = moved or bool(step.replaced or step.hidden != leader.steps[number].hidden)
    return None


def _is_other_order(judgement: StepJudgement) -> bool:
    """Whether the samples that the second side took where the data differ are ones that the first takes as well."""
    first = judgement.result.first_difference
    if first is None or first.stage != "data" or any(note.code == "samples-seen-twice" for note in first.notes):
        return False
    wholes = {pair.one.step: found for pair in judgement.walk.pairs if (found := wholes_of([pair]))}
    known = {sample for one, _, _ in wholes.values() for sample in one.samples}
    own = wholes[first.step][1].samples.keys() if first.step in wholes else set()
    moved = own - wholes[first.step][0].samples.keys() if own else set()
    return bool(moved) and len(moved & known) > len(moved) / 2 and not wholes[first.step][2]


def _worth_watching(replays: LockstepReplayer, cells: Cells) -> tuple[Window, ...]:
    """Every step if that is cheap. Else the first ones, those at which the stored curves leap apart, and the last."""
    traces = [replays.trace(cell) for cell in cells]
    crashed = any(cell.result.failure == "crash" for cell in cells)
    last = max(min(trace.steps for trace in traces) - 1 + crashed, 0)
    step = [entry for entry in replays.tensors(cells[0]).records if entry.step == 0]
    values = sum(entry.tensor.size for entry in step if entry.tensor)
    room = max(3, int(min(_RECORDS_A_REPLAY / max(len(step), 20), _VALUES_A_REPLAY / max(values, 1))))
    if last < room:
        return ((0, last),)
    leaps = find_parting(traces[0], traces[1]).leaps
    points = sorted(sorted(leaps, key=lambda point: -leaps[point])[:_MOST_LEAPS])
    return tuple(windows_for([*points, last], [(0, room // 2)], room))
