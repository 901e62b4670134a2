"""Replays two runs in lockstep, as often as it takes to judge their steps."""

from dataclasses import replace

from orchestrator.analysis.differences.fidelity import departure, order, position
from orchestrator.analysis.differences.locating import Cells, labels_of
from orchestrator.analysis.differences.scalar_gaps import find_gap_growth, windows_for
from orchestrator.analysis.differences.tensors.matching import have_same_names, matchings
from orchestrator.analysis.differences.tensors.pairs import Window
from orchestrator.analysis.differences.tensors.step_faults import wholes_of
from orchestrator.analysis.lockstep.judging import Judge
from orchestrator.analysis.lockstep.observations import LockstepReplayer, NoReplay, Orders, Trials, observe
from orchestrator.analysis.lockstep.settings import other_settings
from orchestrator.records.lockstep import SEED, STATE, LockstepResult, Question, Sharing
from orchestrator.records.notes import Note

EVERYTHING = SEED | STATE | {"gradients"}
_RECORDS_A_REPLAY = 40_000
_VALUES_A_REPLAY = 5e9
_MOST_LEAPS = 12


class NoTraining(Exception):
    """The first side ended without a step."""


def find_fault(replays: LockstepReplayer, cells: Cells) -> LockstepResult:
    """The first difference between two stored runs that is neither rounding nor another seed."""
    search = Search(replays, cells, Question())
    result = search.run(Sharing(kinds=EVERYTHING, steps=_worth_watching(replays, cells)))
    if search.last and _is_other_order(search.last):
        result = search.run(replace(result.sharing, kinds=EVERYTHING | {"batches"}))
    first = result.first_difference
    if first and search.last and not result.sharing.without_dropout:
        left = departure(replays, cells[0], search.last.ran[0].cell, (first.step, first.stage), 0)
        if left and left.is_material:
            return LockstepResult(verdict="inconclusive", notes=(left.note(search.labels[0]),))
    return result


class Search:
    def __init__(self, replays: LockstepReplayer, cells: Cells, question: Question) -> None:
        self._replays, self._cells, self._question, self.labels = replays, cells, question, labels_of(cells)
        self.last: Judge | None = None
        self._trials: Trials | None = None

    def run(self, sharing: Sharing, orders: Orders | None = None) -> LockstepResult:
        """Over `sharing.steps`. The leader gets `orders`."""
        self.last, sharing = None, replace(sharing, lifted=False)
        try:
            self.last = self._round(sharing, orders)
            while self._trials and (firmer := _firmer(self.last, self._trials.sharing)):
                self.last = self._round(firmer, orders)
            return self._unless_cancelled(self.last)
        except NoReplay:
            if self._replays.failure == "out-of-memory" and self._trials and not self._trials.sharing.lean:
                return self.run(replace(self._trials.sharing, lean=True), orders)
            problem = self._replays.problem or Note("no-steps-to-compare")
            return LockstepResult(verdict="inconclusive", notes=(Note("no-replay", problem=problem),), sharing=sharing)

    def _judge(self, trials: Trials, *, glance: bool = False) -> Judge:
        return Judge(trials, self.labels, self._question, glance=glance)

    def _round(self, sharing: Sharing, orders: Orders | None) -> Judge:
        if self._trials:
            self._replays.discard([self._trials.leader.cell])  # only one leader's tensors are on disk at a time
        # The first step is always watched, since parameters are paired up by what it shows.
        windows = list(sharing.steps) if sharing.steps[0][0] == 0 else [(0, 0), *sharing.steps]
        if (leader := self._replays.lead(self._cells[0], windows, sharing, orders)) is None:
            raise NoReplay
        self._trials = Trials(self._replays, self._cells, observe(self._replays, leader), windows, sharing)
        if orders and not self._trials.leader.steps and leader.result.status == "done":
            raise NoTraining
        glance = self._judge(self._trials, glance=True)
        if _to_be_copied(glance, sharing):
            return glance
        if _fails_at_once(glance) and not sharing.names:
            self._trials = self._with_other_names(self._trials, glance)
            glance = self._judge(self._trials, glance=True)
        is_known = glance.finding and (glance.finding.blames_dropout or not self._trials.can_intervene)
        return glance if is_known else Judge(self._trials, self.labels, self._question, after=glance)

    def _with_other_names(self, trials: Trials, glance: Judge) -> Trials:
        """Tries each likely way to pair the parameters up for one step, and keeps the one that agrees longest."""
        tensor_traces, tried = [side.tensor_traces[0] for side in glance.ran], glance.ran[1].shared.names
        best = (_agreement(glance), trials)
        for names in () if have_same_names(*tensor_traces) else matchings(*tensor_traces):
            if names.items() <= tried.items() and len(names) >= len(tried):
                continue
            sharing = replace(trials.sharing, names=names)
            attempt = self._judge(trials.with_sharing(sharing, [(0, 0)]), glance=True)
            if not _fails_at_once(attempt):
                return trials.with_sharing(sharing)
            best = max(best, (_agreement(attempt), trials.with_sharing(sharing)), key=lambda each: each[0])
        return best[1]

    def _unless_cancelled(self, judged: Judge) -> LockstepResult:
        """Other gradients and other settings may give the same updates, as a summed loss with a lower rate does."""
        result, trials = judged.result(), self._trials
        first = result.first_difference
        if not (first and first.stage in ("forward", "gradients") and trials and trials.can_intervene):
            return result
        if not any(setting.step <= first.step for setting in other_settings(judged.ranks[0].pairs)):
            return result
        free = self._judge(
            trials.with_sharing(replace(trials.sharing, kinds=trials.sharing.kinds - STATE - {"gradients"}))
        )
        if free.finding and free.finding.difference.stage != "reported":
            return result
        self.last, result = free, free.result()
        return replace(result, notes=(*result.notes, Note("settings-cancel")))

    def with_own_order(self, result: LockstepResult) -> LockstepResult:
        """Lets the second side pick its own samples, if nothing explains why it picked others."""
        if not (self.last and self._trials and _is_order_unexplained(self.last)):
            return result
        sharing = replace(self._trials.sharing, kinds=self._trials.sharing.kinds - {"random"})
        try:
            free = self._judge(self._trials.with_sharing(sharing), glance=True).result()
        except NoReplay:
            return replace(result, verdict="inconclusive", notes=(Note("no-replay", problem=self._replays.problem),))
        first = free.first_difference
        if first is None or first.stage not in ("init", "data"):
            return result
        if first.stage == "init":
            return free
        is_named = any(note.code in ("other-samples", "samples-seen-twice") for note in first.notes)
        notes = first.notes if is_named else (*first.notes, Note("other-samples", shared=0, samples=()))
        return replace(free, first_difference=replace(first, notes=notes), notes=(Note("same-but-for-order"),))


def _firmer(judged: Judge, sharing: Sharing) -> Sharing | None:
    """What is costly or coarse is shared only once a replay has shown that the answer depends on it."""
    found, unshared = judged.finding, judged.first_unshared()
    if lacking := _to_be_copied(judged, sharing):
        return replace(sharing, copied=sharing.copied | lacking)
    if found and found.blames_dropout and not sharing.without_dropout:
        return replace(sharing, without_dropout=True)
    if unshared is None or sharing.ample or (found and position(found.difference) <= order(unshared, "gradients")):
        return None
    is_open = found or any(note.code == "floor-too-high" for note in judged.result().notes)
    return replace(sharing, ample=True) if is_open else None


def _to_be_copied(judged: Judge, sharing: Sharing) -> frozenset[str]:
    """None where the initial values are the difference themselves."""
    found = judged.finding
    if found and found.difference.stage == "init" and not found.doubt:
        return frozenset()
    return judged.uncopied() - sharing.copied


def _fails_at_once(judged: Judge) -> bool:
    first = judged.finding and judged.finding.difference
    return bool(first and not first.step and first.stage != "data")


def _agreement(judged: Judge) -> int:
    """How many tensors agree in the first step before one differs widely."""
    gaps = [gap for gap in judged.ranks[0].gaps.values() if not gap.step and gap.pair.one.role != "init"]
    return next((index for index, gap in enumerate(gaps) if gap.distance > 0.1), len(gaps))


def _is_order_unexplained(judged: Judge) -> bool:
    leader, follower = (side.shared for side in judged.ran)
    moved = bool(judged.start.resampled)
    for number, step in sorted(follower.steps.items()):
        seeds = leader.steps[number].seeds
        reseeded = any(
            seeds.get(distribution) != step.seeds[distribution] for distribution, inside in step.replaced if not inside
        )
        if any(not inside for _, inside in step.replaced) and (reseeded or not moved):
            return True
        moved = moved or bool(step.replaced or step.hidden != leader.steps[number].hidden)
    return False


def _is_other_order(judged: Judge) -> bool:
    """Whether the samples that the second side took where the data differ are ones that the first takes as well."""
    first = judged.finding.difference if judged.finding else None
    if first is None or first.stage != "data" or any(note.code == "samples-seen-twice" for note in first.notes):
        return False
    wholes = {pair.one.step: found for pair in judged.ranks[0].pairs if (found := wholes_of([pair]))}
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
    leaps = find_gap_growth(traces[0], traces[1]).leaps
    points = sorted(sorted(leaps, key=lambda point: -leaps[point])[:_MOST_LEAPS])
    return tuple(windows_for([*points, last], [(0, room // 2)], room))
