"""Whether two runs ended with the same weights, up to rounding."""

import math

from orchestrator.analysis.differences.tensors.pairs import unpacked
from orchestrator.records.events import Finished, LastWeights, SymptomSeen, WeightSketch
from orchestrator.records.runs import Trace

# Gaps are compared with how far training moved the weights: beside their size, any short fine-tuning would agree.
_IN_ALL = 1e-3
_IN_ONE_TENSOR = 1e-2
_NEGLIGIBLE = 1e-5


def weights_agree(one: Trace, other: Trace) -> bool | None:
    """None where the traces can't tell, as when nothing was trained or format 1 kept only a checksum."""
    mine, theirs = _sketches(one), _sketches(other)
    if not (mine and theirs):
        stuck = any(seen.kind.startswith("no-") for trace in (one, other) for seen in trace.all(SymptomSeen))
        trained = "grad_norm" in one.curves and not stuck
        return True if trained and one.weight_bits and one.weight_bits == other.weight_bits else None
    if [tensor.size for tensor in mine] != [tensor.size for tensor in theirs]:
        return False
    known = _known(mine, theirs)
    gaps = [math.dist(unpacked(a.sketch), unpacked(b.sketch)) for a, b in known]
    moves = [max(a.moved, b.moved) for a, b in known]
    gap, moved = math.hypot(*gaps), math.hypot(*moves)
    if not (gap or moved):
        return None
    each = (own <= max(_IN_ONE_TENSOR * move, _NEGLIGIBLE * moved) for own, move in zip(gaps, moves, strict=True))
    return gap <= _IN_ALL * moved and all(each)


def bits_differ(one: Trace, other: Trace) -> bool:
    """A checksum runs on from one process to the next, so runs in unlike stages are told by their last weights."""
    mine, theirs = _sketches(one), _sketches(other)
    if (known := _known(mine, theirs)) and len(one.all(Finished)) != len(other.all(Finished)):
        return len(mine) != len(theirs) or any(a.sketch != b.sketch for a, b in known)
    return bool(one.bits and other.bits) and one.bits != other.bits


def _known(mine: list[WeightSketch], theirs: list[WeightSketch]) -> list[tuple[WeightSketch, WeightSketch]]:
    """A recording withholds the sketches of small tensors."""
    return [(a, b) for a, b in zip(mine, theirs, strict=False) if a.sketch and b.sketch]


def _sketches(trace: Trace) -> list[WeightSketch]:
    """By size and then in order, since a refactoring renames them."""
    last = next(reversed(trace.all(LastWeights)), None)
    return sorted(last.tensors, key=lambda tensor: tensor.size) if last else []
