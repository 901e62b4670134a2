"""Names the usual ways in which a step goes wrong when its batch is split or its gradient is scaled."""

import math
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from orchestrator.analysis.differences.tensors import rounding_bounds
from orchestrator.analysis.differences.tensors.pairs import Pair, TensorRecord
from orchestrator.analysis.differences.tensors.whole_steps import WholeStep
from orchestrator.records.notes import Note

_LEFT_BY_A_MULTIPLE = 0.25  # of the gap
_LEFT_BY_WEIGHTS = 0.25  # of the gap between losses; a count of targets may be off by a token a row


def wholes_of(pairs: Sequence[Pair]) -> tuple[WholeStep, WholeStep, bool] | None:
    """From one step's pairs: both sides, and whether they are split otherwise."""
    for pair in pairs:
        if pair.one.role == "whole" and pair.one.facts and pair.other and pair.other.facts:
            return pair.one.facts["step"], pair.other.facts["step"], pair.one.facts["is_split"]
    return None


def name_fault(pairs: Sequence[Pair], found: Pair, labels: tuple[str, str]) -> Note | None:
    """`pairs` are those of the step in which `found` differs."""
    wholes = wholes_of(pairs)
    if found.stage not in ("data", "forward", "gradients"):
        return None
    if found.stage == "data":
        return _samples(*wholes, labels) if wholes else None
    if wholes:
        apart = [side.apart_on_ranks("gradient") for side in wholes[:2]]
        if found.stage == "gradients" and bool(apart[0]) != bool(apart[1]):
            names = sorted(apart[0] | apart[1])
            is_all = 2 * len(names) > sum(pair.one.role == "gradient" for pair in pairs)
            own = {"side": int(bool(apart[1])), "parameters": len(names), "names": () if is_all else tuple(names[:4])}
            return Note("gradients-not-averaged", **own, labels=labels)
    if (scale := gradient_scale(pairs)) is not None:
        return Note("gradient-multiple", scale=scale, labels=labels)
    if resized := resized_batch_norm(pairs):
        return Note("batch-norm-smaller-batch", module=resized[0], sizes=resized[1], labels=labels)
    if wholes and wholes[2] and found.stage == "gradients":
        return _mean_of_means(wholes[0], wholes[1], labels)
    return None


def gradient_scale(pairs: Sequence[Pair]) -> float | None:
    """The second side's gradient over the first's, if it is a plain multiple other than 1."""
    tensors = [pair.tensors for pair in pairs if pair.one.role == "gradient" and pair.same_shape]
    both = [(one, other) for one, other in tensors if one and other and one.is_finite and other.is_finite]
    norms = [math.hypot(*(pair[side].norm for pair in both)) for side in (0, 1)]
    if not all(norms):
        return None
    mine, theirs = ([value for pair in both for value in pair[side].sketch] for side in (0, 1))
    scale = math.copysign(norms[1] / norms[0], sum(a * b for a, b in zip(mine, theirs, strict=True)))
    left = math.dist([scale * value for value in mine], theirs) / norms[1]
    floor = rounding_bounds.floor(step_epsilon(pairs))
    share = min(_LEFT_BY_A_MULTIPLE, 300 * floor)
    if abs(scale - 1) <= floor or left > min(share * abs(scale - 1) / abs(scale), 2 * floor + 0.01):
        return None
    return float(f"{scale:.{5 if left < 1e-4 else 3 if left < 3e-3 or abs(scale - 1) < 0.3 else 2}g}")


def step_epsilon(pairs: Sequence[Pair]) -> float:
    """Of the coarsest arithmetic that went into a step, on either side."""
    graphs = [side.facts for pair in pairs if pair.one.role == "graph" for side in (pair.one, pair.other) if side]
    named = [rounding_bounds.epsilon(dtype) for facts in graphs if facts for dtype in facts["rounding"]]
    seen = [rounding_bounds.epsilon_of(pair) for pair in pairs if pair.one.stage in ("forward", "gradients")]
    return max([*named, *seen], default=0.0)


def _samples(one: WholeStep, other: WholeStep, is_split: bool, labels: tuple[str, str]) -> Note | None:
    """Where no sample is shared and the split is the same, the samples may as well have been read otherwise."""
    sides = (one.samples, other.samples)
    if not all(sides) or sides[0] == sides[1]:
        return None
    repeats = [side.total() - len(side) for side in sides]
    more = int(repeats[1] > repeats[0])
    if repeats[more] - repeats[1 - more] >= max(sides[more].total() / 4, 1 + 2 * repeats[1 - more]):
        return Note(
            "samples-seen-twice", side=more, distinct=len(sides[more]), samples=sides[more].total(), labels=labels
        )
    shared = (sides[0] & sides[1]).total()
    if shared or is_split:
        return Note("other-samples", shared=shared, samples=(sides[0].total(), sides[1].total()), labels=labels)
    return None


def resized_batch_norm(pairs: Sequence[Pair]) -> tuple[str, tuple[int, ...]] | None:
    """The first one that sees another number of samples at a time on each side, with those numbers."""
    if not ((wholes := wholes_of(pairs)) and wholes[2]):
        return None
    one, other, _ = wholes
    for where, mine in one.parts.items():
        theirs = other.parts.get(where, [])
        sizes = [_normalized_together(mine, one), _normalized_together(theirs, other)]
        if all(sizes) and sizes[0] != sizes[1]:
            return mine[0].location.module, tuple(sizes)
    return None


def _normalized_together(parts: Sequence[TensorRecord], step: WholeStep) -> int:
    if not (parts and parts[0].per_batch and parts[0].tensor):
        return 0
    return parts[0].tensor.shape[0] * (len(step.ranks) if parts[0].location.module_class == "SyncBatchNorm" else 1)


def _mean_of_means(one: WholeStep, other: WholeStep, labels: tuple[str, str]) -> Note | None:
    """Whether the parts' losses give the whole's once each is weighed by what it holds, and only then."""
    side = int(len(other.losses) > len(one.losses))
    split, whole = (one, other)[side], (other, one)[side]
    if len(whole.losses) != 1 or len(split.losses) < 2:
        return None
    wanted, plain = whole.losses[0], statistics.fmean(split.losses)
    factor = min((1, len(split.losses) // len(split.ranks)), key=lambda factor: abs(plain * factor - wanted))
    gap = abs(plain * factor - wanted)
    for weights in _weights(split) if gap > 1e-6 * abs(wanted) else ():
        if abs(np.average(split.losses, weights=weights) * factor - wanted) < _LEFT_BY_WEIGHTS * gap:
            losses, sizes = (plain * factor, wanted), tuple(map(round, weights))
            return Note("mean-of-means", side=side, losses=losses, sizes=sizes, labels=labels)
    return None


def _weights(step: WholeStep) -> Iterator[list[float]]:
    """What a part's loss may be a mean over: its rows or values, the targets that count, or a mask's sum."""
    for parts in step.data.values():
        tensors = [entry.tensor for entry in parts if entry.tensor and entry.tensor.shape]
        options: list[list[float]] = [[tensor.shape[0] for tensor in tensors], [tensor.size for tensor in tensors]]
        options += [[entry.counts[index] for entry in parts if entry.counts] for index in (0, 1)]
        options.append([(t.mean or 0.0) * t.size for t in tensors if t.minimum in (0, 1) and t.maximum in (0, 1)])
        yield from (weights for weights in options if len(weights) == len(step.losses) and len(set(weights)) > 1)
