"""The verdict on one leader and its follower."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from orchestrator.analysis.differences.locating import Cells, Replayer
from orchestrator.analysis.differences.tensors.comparable import comparable
from orchestrator.analysis.differences.tensors.describing import Labels, describe
from orchestrator.analysis.differences.tensors.extra_evaluations import without_extra_evaluations
from orchestrator.analysis.differences.tensors.matching import left_over
from orchestrator.analysis.differences.tensors.pairs import Pair, Window
from orchestrator.analysis.differences.tensors.scanning import Deviation, Scan
from orchestrator.analysis.differences.tensors.step_faults import wholes_of
from orchestrator.analysis.differences.tensors.whole_steps import Looks
from orchestrator.analysis.lockstep.draws import HeldRun, have_same_draws, other_distribution, read_held
from orchestrator.analysis.lockstep.walking import Walk, Walker
from orchestrator.records.differences import Difference
from orchestrator.records.lockstep import Hold, LockstepResult
from orchestrator.records.notes import Note
from orchestrator.records.tasks import StoredCell

_ABOUT_SEEDS = ("other-draws", "random-streams-differ", "random-streams-agree")  # which lockstep has taken away
_BEYOND_DRAWS = ("gradient-multiple", "samples-seen-twice")
_MOST_NAMED = 12


class LockstepReplayer(Replayer, Protocol):
    def lead(self, stored: StoredCell, windows: Sequence[Window], hold: Hold) -> StoredCell | None: ...
    def follow(
        self, stored: StoredCell, windows: Sequence[Window], hold: Hold, leader: StoredCell
    ) -> StoredCell | None: ...
    def held(self, stored: StoredCell, rank: int = 0) -> Iterator[Mapping[str, Any]]: ...
    def discard(self, replays: Sequence[StoredCell]) -> None: ...


@dataclass(frozen=True)
class StepJudgement:
    """A result, with what another pair of replays could do better."""

    result: LockstepResult
    looks: Looks
    held: tuple[HeldRun, HeldRun]
    walk: Walk
    blames_dropout: bool = False  # masks that couldn't be held may be all that differs


def judge(replays: LockstepReplayer, pair: Cells, labels: Labels, first_step: int = 0) -> LockstepResult:
    orders = ((pair[1].task and pair[1].task.watch) or {}).get("lockstep", {})
    hold = Hold(
        kinds=frozenset(orders.get("kinds", ())),
        steps=tuple((first, last) for first, last in orders.get("steps", ())),
        without_dropout=orders.get("without_dropout", False),
    )
    return weigh(replays, pair, labels, hold, first_step).result


def weigh(replays: LockstepReplayer, pair: Cells, labels: Labels, hold: Hold, first_step: int = 0) -> StepJudgement:
    leader, follower = (read_held(line for r in replays.ranks(cell) for line in replays.held(cell, r)) for cell in pair)
    sides = [[replays.tensors(cell, rank) for rank in replays.ranks(cell)] for cell in pair]
    names = {own: theirs for own, theirs in follower.names.items() if theirs in leader.origins}
    ranks = [without_extra_evaluations(*looks) for looks in comparable(sides[0], sides[1], names)]
    walks = [Walker(looks, (leader, follower), hold.without_dropout, first_step).walk() for looks in ranks]
    rank = min(range(len(walks)), key=lambda rank: _reach(walks[rank]))
    walk, renames = walks[rank], any(own != theirs for own, theirs in names.items())
    result = LockstepResult(
        verdict="same",
        steps=len(walk.steps),
        stepped_over=tuple(_stepped_over(walk, follower, hold, names)),
        could_miss=max(other.could_miss for other in walks) or None,
        hold=replace(hold, names=names if renames else {}),
        replays=(pair[0].id, pair[1].id),
    )
    judgement = StepJudgement(result, ranks[rank], (leader, follower), walk)
    if walk.found:
        judgement = _found(judgement, walk.found, labels, rank)
    elif doubt := walk.doubt or _unfinished(replays, pair, judgement, labels):
        judgement = replace(judgement, result=replace(result, verdict="inconclusive", notes=(doubt,)))
    return _with_left_over(judgement, labels)


def _reach(walk: Walk) -> tuple[bool, float]:
    if walk.found:
        return False, walk.found.pair.one.step + (walk.found.pair.stage not in ("init", "data")) / 2
    return True, len(walk.steps) - bool(walk.doubt)


def _stepped_over(walk: Walk, follower: HeldRun, hold: Hold, names: Mapping[str, str]) -> Iterator[Note]:
    end = walk.found.pair.one.step if walk.found else float("inf")
    steps = sorted((number, step) for number, step in follower.steps.items() if number <= end)
    if count := sum(own != theirs for own, theirs in names.items()):
        yield Note("renamed-parameters", count=count)
    if walk.redrawn:
        yield Note("other-initial-draws", count=len(walk.redrawn), first=walk.redrawn[0])
    if reordered := [number for number, step in steps if step.is_reordered or follower.holds(number, "batches")]:
        yield Note("other-data-order", step=reordered[0])
    if noisy := [number for number, step in steps if step.has_other_noise]:
        yield Note("other-random-draws", step=noisy[0])
    if hold.without_dropout:
        yield Note("dropout-turned-off")
    if walk.skipped:
        yield Note("overflow-stepped-over", step=walk.skipped.one.step)
    if walk.rounded:
        yield Note("rounding-stepped-over", tipped=len(walk.tipped))


def _found(judgement: StepJudgement, found: Deviation, labels: Labels, rank: int) -> StepJudgement:
    walk, result = judgement.walk, judgement.result
    first = describe(found, Scan(walk.pairs, material=found), labels, rank)
    notes = [*(note for note in first.notes if note.code not in _ABOUT_SEEDS), *walk.notes]
    one, other = (run.steps[first.step] for run in judgement.held)
    wholes = wholes_of([pair for pair in walk.pairs if pair.one.step == first.step])
    is_split = bool(wholes and wholes[2])
    is_open = first.stage in ("data", "forward", "gradients", "evaluation") and not walk.notes
    if is_open and (side := _idle_side(walk.pairs, first.step)) is not None:
        note = Note("steps-counted-otherwise", step=first.step, label=labels[side])
        return replace(judgement, result=replace(result, verdict="inconclusive", notes=(note,)))
    if first.stage == "evaluation":  # it follows the update, so its draws count toward the next step
        one, other = (run.steps[first.step + 1] for run in judgement.held)
    if is_open and (law := other_distribution(one, other, inside=first.stage != "data")):
        notes.append(law)
    elif first.stage == "evaluation" and (side := _draws_alone(judgement.looks, first.step)) is not None:
        notes.append(Note("evaluation-draws", label=labels[side]))  # turning dropout off would hide just this
    elif is_open and not any(note.code in _BEYOND_DRAWS for note in notes) and "random" in result.hold.kinds:
        # Rows of masks are handed out in order, which is right only if the batch was split in order.
        drawing = any(step.inside or step.hidden for step in (one, other))
        unsure = drawing and (is_split or not have_same_draws(one, other))
        if result.hold.without_dropout:
            unsure &= any(step.hidden or any("dropout" not in law for law in step.inside) for step in (one, other))
        blamed = unsure and not result.hold.without_dropout and (one.drops_out or other.drops_out)
        judgement = replace(judgement, blames_dropout=blamed)
        if unsure and first.stage != "data" and not any(note.code == "gradients-not-averaged" for note in notes):
            note = Note("draws-not-held", step=first.step, tensor=first.where)
            return replace(judgement, result=replace(result, verdict="inconclusive", notes=(note,)))
    return _different(judgement, replace(first, notes=tuple(notes)))


def _draws_alone(looks: Looks, step: int) -> int | None:
    """The side whose evaluation draws random numbers, if the other's doesn't."""
    drew = [any(one.drew for one in look.records if (one.step, one.stage) == (step, "evaluation")) for look in looks]
    return drew.index(True) if drew[0] != drew[1] else None


def _idle_side(pairs: Sequence[Pair], step: int) -> int | None:
    """With no optimizer, each backward pass counts as a step. One side may add some up, or throw some away."""
    own = [pair for pair in pairs if pair.one.step == step and pair.other]
    if any(pair.one.role == "optimizer" for pair in pairs):
        return None
    moves = [(pair.one.moved, pair.other and pair.other.moved) for pair in own if pair.one.role == "update"]
    moved = [any(move[side] for move in moves) for side in (0, 1)]
    return moved.index(False) if moved[0] != moved[1] else None


def _different(judgement: StepJudgement, first: Difference) -> StepJudgement:
    scale = next((note.fields["scale"] for note in first.notes if note.code == "gradient-multiple"), None)
    result = replace(judgement.result, verdict="different", first_difference=first, gradient_scale=scale)
    return replace(judgement, result=replace(result, steps=result.steps + 1, could_miss=None))


def _unfinished(replays: LockstepReplayer, pair: Cells, judgement: StepJudgement, labels: Labels) -> Note | None:
    """Why agreement so far isn't enough."""
    walk, lengths = judgement.walk, [replays.trace(cell).steps for cell in pair]
    if walk.hold_from is not None:
        return Note("parted-unheld", step=walk.hold_from)
    for cell, label, length in zip(pair, labels, lengths, strict=True):
        if cell.result.status != "done":
            return Note("failed-in-step", label=label, step=length)
    if not walk.steps:
        return Note("no-gradients-to-compare" if all(lengths) else "no-steps-to-compare")
    if lengths[0] != lengths[1]:
        return Note("lengths-differ", steps=tuple(lengths))
    return None


def _with_left_over(judgement: StepJudgement, labels: Labels) -> StepJudgement:
    """Parameters with no match aren't held, so what follows from them says nothing, unless their numbers differ."""
    result, sides = judgement.result, left_over(*judgement.looks)
    if not any(sides):
        return judgement
    names = tuple(tuple(entry.location.name.rstrip("'") for entry in side[:_MOST_NAMED]) for side in sides)
    sizes = tuple(sum(entry.tensor.size for entry in side if entry.tensor) for side in sides)
    result = replace(result, notes=(*result.notes, Note("left-over", names=names, sizes=sizes, labels=labels)))
    first = result.first_difference
    if first and first.stage in ("forward", "gradients"):
        if sizes[0] == sizes[1]:
            result = replace(result, verdict="inconclusive", first_difference=None, gradient_scale=None)
        elif not result.steps - 1:
            side = int(sizes[1] > sizes[0])
            entry = sides[side][0]
            lone = Deviation(
                Pair((entry.step, "init", entry.location.identity, 0), entry, None, swapped=bool(side)), None
            )
            result = replace(result, first_difference=describe(lone, Scan([lone.pair], material=lone), labels))
    return replace(judgement, result=result)
