"""Puts a real gap into a Difference, or says why other random numbers or other names may be all of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.analysis.differences.tensors.describing import Labels, describe
from orchestrator.analysis.differences.tensors.matching import left_over
from orchestrator.analysis.differences.tensors.pairs import Pair, update_gap
from orchestrator.analysis.differences.tensors.scanning import Deviation, Scan
from orchestrator.analysis.differences.tensors.step_faults import wholes_of
from orchestrator.analysis.lockstep.gaps import Alignment, Gap
from orchestrator.analysis.lockstep.passes import idle_side
from orchestrator.analysis.lockstep.printed import Mismatch
from orchestrator.analysis.lockstep.random_calls import SharedRun, have_same_random_numbers, other_distribution
from orchestrator.records.differences import Difference
from orchestrator.records.lockstep import Sharing
from orchestrator.records.notes import Note

_ABOUT_SEEDS = ("other-draws", "random-streams-differ", "random-streams-agree")  # which lockstep has taken away
_BEYOND_RANDOMNESS = ("gradient-multiple", "samples-seen-twice")
_MOST_NAMED = 12


@dataclass(frozen=True)
class Finding:
    difference: Difference
    doubt: Note | None = None  # why it may be none
    blames_dropout: bool = False  # masks that couldn't be shared may be all that differs


def described(gap: Gap, sides: Alignment, labels: Labels, rank: int, notes: Sequence[Note] = ()) -> Difference:
    size, norms = (gap.before and update_gap(gap.before, gap.pair)) or (None, None)
    found = Deviation(gap.pair, None if gap.is_broken else gap.distance, update_norms=norms, update_gap=size)
    first = describe(found, Scan(sides.pairs, material=found), labels, rank)
    return replace(first, notes=(*(note for note in first.notes if note.code not in _ABOUT_SEEDS), *notes))


def printed_difference(mismatch: Mismatch, labels: Labels) -> Difference:
    shown = mismatch.shown
    where = Note("printed-value", label=shown.label, source=shown.source)
    where = where if shown.is_number else Note("printed-words", words=shown.text, source=shown.source)
    one, other = mismatch.sides
    description = Note("exists-on-one-side", tensor=where, label=labels[mismatch.side])
    if one and other:
        description = Note("states-differ", tensor=where, values=(one.text, other.text), labels=labels)
    return Difference(step=mismatch.shown.step, stage="reported", where=where, kind="material", description=description)


def allowing_for_randomness(
    first: Difference, sides: Alignment, shared: tuple[SharedRun, SharedRun], sharing: Sharing, labels: Labels
) -> Finding:
    if first.stage not in ("data", "forward", "gradients", "evaluation"):
        return Finding(first)
    in_step = sides.by_step[first.step]
    if (side := idle_side(in_step, any(pair.one.role == "optimizer" for pair in sides.pairs))) is not None:
        return Finding(first, Note("steps-counted-otherwise", step=first.step, label=labels[side]))
    # An evaluation follows the update, so its random calls count toward the next step.
    one, other = (run.steps[first.step + (first.stage == "evaluation")] for run in shared)
    if note := other_distribution(one, other, inside=first.stage != "data"):
        return Finding(replace(first, notes=(*first.notes, note)))
    if first.stage == "evaluation":
        used_rng = [
            any(entry.used_rng for entry in trace.records if (entry.step, entry.stage) == (first.step, "evaluation"))
            for trace in sides.tensor_traces
        ]
        if used_rng[0] != used_rng[1]:  # turning dropout off would hide just this
            return Finding(replace(first, notes=(*first.notes, Note("evaluation-draws", label=labels[used_rng[1]]))))
    codes = {note.code for note in first.notes}
    if codes.intersection(_BEYOND_RANDOMNESS) or None in first.sides or "random" not in sharing.kinds:
        return Finding(first)
    # Rows of masks are handed out in order, which is right only if the batch was split in order.
    is_split = bool((wholes := wholes_of(in_step)) and wholes[2])
    unsure = any(step.inside or step.hidden for step in (one, other)) and (
        is_split or not have_same_random_numbers(one, other)
    )
    if sharing.without_dropout:
        unsure &= any(step.hidden or any("dropout" not in name for name in step.inside) for step in (one, other))
    is_open = unsure and first.stage != "data" and "gradients-not-averaged" not in codes
    doubt = Note("draws-not-held", step=first.step, tensor=first.where) if is_open else None
    return Finding(first, doubt, unsure and not sharing.without_dropout and (one.drops_out or other.drops_out))


def with_left_over(found: Finding | None, sides: Alignment, labels: Labels) -> tuple[Finding | None, list[Note]]:
    """Parameters with no match aren't shared, so what follows from them says nothing, unless their numbers differ."""
    lone = left_over(*sides.tensor_traces)
    if not any(lone):
        return found, []
    names = tuple(tuple(entry.location.name.rstrip("'") for entry in side[:_MOST_NAMED]) for side in lone)
    sizes = tuple(sum(entry.tensor.size for entry in side if entry.tensor) for side in lone)
    note = Note("left-over", names=names, sizes=sizes, labels=labels)
    side = int(sizes[1] > sizes[0])
    entry = lone[side][0]
    pair = Pair((entry.step, "init", entry.location.identity, 0), entry, None, swapped=bool(side))
    at_the_start = described(
        Gap(pair, 0.0, 0.0, 0.0, is_broken=True), replace(sides, pairs=[pair, *sides.pairs]), labels, 0
    )
    places = {(number, each.location.identity) for number in (0, 1) for each in lone[number]}
    is_trained = any(
        each.role == "gradient" and each.tensor and each.tensor.norm and (number, each.location.identity) in places
        for number in (0, 1)
        for each in sides.tensor_traces[number].records
    )
    follows = found.difference.stage in ("forward", "gradients") if found else is_trained
    if follows and sizes[0] == sizes[1]:
        return Finding(at_the_start, note), []
    is_at_once = not found or found.difference.step == entry.step
    return Finding(at_the_start) if follows and is_at_once else found, [note]
