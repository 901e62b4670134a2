"""Which of two known runs a third one follows at their first difference."""

from typing import Literal

from orchestrator.analysis.differences.tensors.pairs import Pair, TensorTrace
from orchestrator.records.differences import Difference

_NEAR = 0.1


def side_of(
    candidate: TensorTrace, good: TensorTrace, bad: TensorTrace, difference: Difference
) -> Literal["good", "bad"] | None:
    """None where the candidate is near neither, or where the ends themselves don't differ there."""
    place = (difference.step, difference.stage, difference.location and difference.location.identity)
    pairs = (Pair(key, seen, bad.keyed[key]) for key, seen in good.keyed.items() if key in bad.keyed)
    ends = [pair for pair in pairs if (pair.one.step, pair.stage, pair.one.location.identity) == place]
    farthest = max(map(_apart, ends), default=0.0)
    between = next((pair for pair in ends if _apart(pair) > _NEAR * farthest), None)
    if between is None or between.other is None or between.key not in candidate.keyed:
        return None
    own = candidate.keyed[between.key]
    to_good, to_bad = (Pair(between.key, end, own) for end in (between.one, between.other))
    if _is_broken(between):
        is_good, is_bad = not _is_broken(to_good), not _is_broken(to_bad)
    else:
        is_good, is_bad = (not _is_broken(pair) and pair.gap <= _NEAR * between.gap for pair in (to_good, to_bad))
    return None if is_good == is_bad else "good" if is_good else "bad"


def _is_broken(pair: Pair) -> bool:
    return pair.finiteness_differs or not (pair.same_bits or pair.same_shape)


def _apart(pair: Pair) -> float:
    return 2.0 if _is_broken(pair) else pair.distance()
