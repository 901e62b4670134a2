"""Puts what a scan found into words."""

import math
from collections.abc import Sequence
from typing import Literal

from orchestrator.analysis.differences.tensors.pairs import Fingerprint, Pair
from orchestrator.analysis.differences.tensors.scanning import Deviation, Scan
from orchestrator.records.differences import Difference

Labels = tuple[str, str]
_PLAIN = 0.5  # of a gap
_DRAWS = (
    "Random numbers went into it, as with dropout, and releases and devices draw them differently. "
    "That acts like another seed, and would hide a later fault: turn the draws off to look further."
)


def describe(found: Deviation, scan: Scan, labels: Labels, rank: int = 0) -> Difference:
    pair, entry = found.pair, found.pair.one
    kind: Literal["material", "rounding"] = "material" if found is scan.material else "rounding"
    notes = [f"The optimizer differs: {'; '.join(found.settings)}."] if found.settings else []
    if kind == "material" and entry.stage in ("init", "data", "forward"):
        notes += _streams(scan.pairs, pair)
    subject = subject_of(pair) + (f" on rank {rank}" if rank else "")
    one, other = pair.tensors
    if kind == "material" and _could_be_other_draws(pair):
        notes.append(_DRAWS)
    return Difference(
        step=entry.step,
        stage=pair.stage,
        where=entry.where or "the loss scaler",
        kind=kind,
        description=f"{subject[0].upper()}{subject[1:]} {_contrast(found, labels, kind)}.",
        distance=found.distance,
        sides=(one.summary() if one else None, other.summary() if other else None),
        notes=tuple(notes),
        rank=rank,
    )


def _could_be_other_draws(pair: Pair) -> bool:
    one, other = pair.tensors
    if not (pair.one.drew and pair.other and pair.other.drew and one and other and pair.same_shape):
        return False
    return not pair.finiteness_differs and abs(one.norm - other.norm) <= _PLAIN * pair.gap


def subject_of(pair: Pair) -> str:
    where = pair.one.where
    subjects = {
        "init": f"the initial {where}",
        "gradient": f"the gradient of {where}",
        "update": f"the buffer {where}" if pair.one.is_buffer else f"the update of {where}",
        "skipped": "the loss scaler",
    }
    return subjects.get(pair.one.role, where)


def _contrast(found: Deviation, labels: Labels, kind: str) -> str:
    pair = found.pair
    one, other = pair.tensors
    if pair.other is None:
        what = "met an overflow and skipped this step" if pair.one.role == "skipped" else "exists"
        return f"{what} only with {labels[pair.swapped]}"
    if one is None or other is None or pair.finiteness_differs:
        return _both("is", [_state(one), _state(other)], labels)
    if not pair.same_shape:
        return _both("has shape", [str(list(one.shape)), str(list(other.shape))], labels)
    if kind == "rounding":
        return f"differs in its bits{f', as {one.dtype} against {other.dtype}' * (one.dtype != other.dtype)}"
    if norms := found.update_norms:
        explains = abs(norms[0] - norms[1]) > _PLAIN * (found.distance or 0.0) * max(norms)
        return _both("has norm", _numbers(norms), labels) if explains else "points another way"
    return _values(one, other, pair.gap, labels)


def _values(one: Fingerprint, other: Fingerprint, gap: float, labels: Labels) -> str:
    """By the statistic that accounts for the gap, if one does."""
    means, norms = (one.mean or 0.0, other.mean or 0.0), (one.norm, other.norm)
    if abs(means[0] - means[1]) * math.sqrt(one.size) > _PLAIN * gap:
        return _both("is" if one.size == 1 else "has mean", _numbers(means), labels)
    if abs(norms[0] - norms[1]) > _PLAIN * gap:
        return _both("has norm", _numbers(norms), labels)
    ends = [(one.minimum or 0.0, other.minimum or 0.0), (one.maximum or 0.0, other.maximum or 0.0)]
    if all(math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-6 * one.rms) for a, b in [means, norms, *ends]):
        return "holds the same values in another order"
    return "holds other values"


def _numbers(values: tuple[float, float]) -> list[str]:
    digits = next((digits for digits in range(3, 10) if len({f"{value:.{digits}g}" for value in values}) > 1), 3)
    return [f"{value:.{digits}g}" for value in values]


def _both(verb: str, texts: Sequence[str], labels: Labels) -> str:
    return f"{verb} {texts[0]} with {labels[0]} and {texts[1]} with {labels[1]}"


def _state(tensor: Fingerprint | None) -> str:
    if tensor is None:
        return "None"
    if not tensor.is_finite:
        kind, count = ("NaN", tensor.nans) if tensor.nans else ("infinite", tensor.infinities)
        return kind if count == tensor.size else f"{kind} in {count:,} of {tensor.size:,} values"
    return f"finite (norm {tensor.norm:.3g})" if tensor.norm else "all zeros"


def _streams(pairs: Sequence[Pair], found: Pair) -> list[str]:
    """From the last reading before the difference, or for a parameter, the first one after it."""
    position = next(index for index, pair in enumerate(pairs) if pair is found)
    near = pairs[position:] if found.one.stage == "init" else pairs[position::-1]
    reading = next((pair for pair in near if pair.one.role == "random" and pair.one.step == found.one.step), None)
    if reading is None or reading.other is None:
        return []
    one, other = reading.one.facts or {}, reading.other.facts or {}
    if differing := [name for name in one if name in other and one[name] != other[name]]:
        return [f"The random stream of {' and of '.join(differing)} differs too: the runs drew different numbers."]
    return [] if found.one.stage == "forward" else ["The global random streams agree."]
