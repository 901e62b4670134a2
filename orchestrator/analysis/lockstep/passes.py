"""Which gaps decide, and where in its step one of those began."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from orchestrator.analysis.differences.tensors.pairs import Pair
from orchestrator.analysis.differences.tensors.step_faults import gradient_scale, resized_batch_norm, wholes_of
from orchestrator.analysis.lockstep.gaps import Alignment, Gap
from orchestrator.analysis.lockstep.rounding import IsReal

_STEPS_TO_KNOW_THE_DATA = 10
_WIDE, _STRICTER = 0.01, 1 / 32


def skipped_on_one_side(sides: Alignment) -> set[int]:
    """The steps whose gradients only one side's loss scaler threw away."""
    return {pair.key[0] for pair in sides.pairs if pair.one.role == "skipped" and pair.other is None}


def deciding(sides: Alignment, shares_gradients: bool) -> Iterator[Gap]:
    """What leaves a step. A batch, an activation or a loss may differ and lead to the same, as in a sum for a mean."""
    skipped = skipped_on_one_side(sides)
    # Such as the scores at padded positions. If they matter, the gradients show it first.
    wide = [gap for gap in sides.gaps.values() if gap.pair.one.role == "output" and gap.distance > _WIDE]
    counts = Counter(gap.place[1] for gap in wide if gap.pair.one.group == "pass")
    harmless = {place for place, count in counts.items() if 2 * count > len(sides.by_step)}
    for gap in sides.gaps.values():
        entry = gap.pair.one
        by_outputs = gap.step in skipped or not shares_gradients
        if entry.role == "update":
            decides = gap.pair.same_shape or not entry.is_buffer  # a cache may grow otherwise
        elif entry.stage == "evaluation":
            decides = entry.role == "output" and not (gap.is_suspect and gap.place[1] in harmless)
        elif entry.group == "pass":
            decides = by_outputs and (entry.role == "output" or (entry.role == "loss" and gap.is_broken))
        else:
            decides = entry.role == "saved" or (entry.role == "gradient" and not by_outputs)
        if decides:
            yield gap


def _apart(found: Gap, gaps: Iterable[Gap], is_real: IsReal, shares_batches: bool) -> list[Gap]:
    """The real gaps in the passes that lead to it, unless their place differed before to no effect."""
    group = "evaluation" if found.pair.one.stage == "evaluation" else "pass"
    gaps = [gap for gap in gaps if gap.pair.one.group in (group, "pass") and gap.is_suspect]
    harmless = {gap.place[1:] for gap in gaps if gap.step < found.step or gap.pair.one.group != group}
    apart = [
        gap
        for gap in gaps
        if (gap.step, gap.pair.one.group) == (found.step, group)
        and (gap.place[1:] not in harmless or gap is found)
        and not (shares_batches and gap.pair.stage == "data")
        and (gap.pair.same_shape or gap.pair.one.role != "inner" or gap.pair.stage == "data")
        and is_real(gap)
    ]
    # A gap within a model counts only if one came out of it.
    came_out = any(gap.pair.one.role != "inner" or gap.pair.one.location.role == "loss-argument" for gap in apart)
    return apart if came_out else []


def origin_of(found: Gap, sides: Alignment, is_real: IsReal, shares_batches: bool) -> Gap:
    entry, in_step, gaps = found.pair.one, sides.by_step[found.step], sides.gaps.values()
    if entry.role in ("update", "saved"):
        return found
    # In a deep model, what one block does wrong may come out far too small to count by itself.
    stricter = (
        replace(gap, allowed=gap.allowed * _STRICTER) for gap in gaps if gap.pair.one.role in ("inner", "output")
    )
    apart = _apart(found, gaps, is_real, shares_batches) or _apart(found, stricter, is_real, shares_batches) or [found]
    origin = apart[0]
    if entry.role == "gradient" and gradient_scale(in_step):
        return found if origin.pair.one.role == "loss" else origin
    if entry.role == "gradient" and origin.pair.stage != "data" and (resized := resized_batch_norm(in_step)):
        # Its output has the same mean and norm however the batch is split.
        norms = (pair for pair in in_step if pair.one.per_batch and pair.one.location.module == resized[0])
        return next((sides.gaps[pair.key] for pair in norms), origin)
    return origin


def unknown_sample(sides: Alignment) -> Gap | None:
    """With batches shared: one that the first side never met, after a run of steps that had none."""
    steps = [(pairs, wholes) for pairs in sides.by_step.values() if (wholes := wholes_of(pairs))]
    known = {sample for _, wholes in steps for sample in wholes[0].samples}
    for count, (pairs, wholes) in enumerate(steps):
        if not wholes[1].samples.keys() <= known:
            other = (pair for pair in pairs if pair.stage == "data" and not pair.same_bits)
            found = next((sides.gaps.get(pair.key) for pair in other), None)
            return found if count >= _STEPS_TO_KNOW_THE_DATA else None
    return None


def idle_side(in_step: list[Pair], has_optimizer: bool) -> int | None:
    """With no optimizer, each backward pass counts as a step. One side may add some up, or throw some away."""
    moves = [(pair.one.moved, pair.other.moved) for pair in in_step if pair.other and pair.one.role == "update"]
    moved = [any(move[side] for move in moves) for side in (0, 1)]
    return moved.index(False) if moved[0] != moved[1] and not has_optimizer else None
