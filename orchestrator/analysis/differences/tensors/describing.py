"""Turns what a scan found into a Difference."""

import math
from collections.abc import Sequence
from typing import Literal

from orchestrator.analysis.differences.tensors.pairs import Fingerprint, Pair
from orchestrator.analysis.differences.tensors.scanning import Deviation, Scan
from orchestrator.analysis.differences.tensors.step_faults import name_fault
from orchestrator.records.differences import Difference
from orchestrator.records.notes import Note

Labels = tuple[str, str]
_PLAIN = 0.5  # of a gap


def describe(found: Deviation, scan: Scan, labels: Labels, rank: int = 0) -> Difference:
    pair, entry = found.pair, found.pair.one
    kind: Literal["material", "rounding"] = "material" if found is scan.material else "rounding"
    notes = [Note("optimizer-differs", settings=found.settings)] if found.settings else []
    in_step = [other for other in scan.pairs if other.key[0] == entry.step]
    if kind == "material" and (fault := name_fault(in_step, pair, labels)):
        notes.append(fault)
    if kind == "material" and entry.stage in ("init", "data", "forward"):
        notes += _rng_state_notes(scan.pairs, pair)
    if kind == "material":
        notes += _modes(in_step, pair, labels)
        notes += _ties(scan.pairs, pair, labels)
    for label, side in zip(labels, (pair.one, pair.other), strict=True):
        if side and side.role == "saved" and side.tensor and side.count is not None:
            notes.append(Note("shard-saved", label=label, count=side.count, size=side.tensor.size))
    contrast = _contrast(found, labels, kind)
    one, other = pair.tensors
    if kind == "material" and _could_be_other_random_numbers(pair):
        notes.append(Note("other-draws"))
    return Difference(
        step=entry.step,
        stage=pair.stage,
        where=Note("location", location=pair.location),
        location=pair.location,
        kind=kind,
        description=Note(contrast.code, tensor=subject_of(pair, rank), **contrast.fields),
        distance=found.distance,
        sides=(one.summary() if one else None, other.summary() if other else None),
        notes=tuple(notes),
        rank=rank,
    )


def _modes(in_step: Sequence[Pair], found: Pair, labels: Labels) -> list[Note]:
    """Of the passes that lead to what was found."""
    if found.stage not in ("forward", "gradients", "evaluation") and not found.one.is_buffer:
        return []
    for pair in in_step:
        if pair.one.role == "mode" and pair.other and (pair.one.stage == "evaluation") == (found.stage == "evaluation"):
            sides = [list((entry.facts or {})["eval"]) for entry in (pair.one, pair.other)]
            if len(sides[0]) != len(sides[1]):
                side = int(len(sides[1]) > len(sides[0]))
                modules = tuple(name for name in sides[side] if name not in sides[1 - side])
                return [Note("mode-differs", modules=modules, side=side, labels=labels)]
    return []


def _ties(pairs: Sequence[Pair], found: Pair, labels: Labels) -> list[Note]:
    for pair in pairs:
        if pair.one.role == "init" and pair.other and len(pair.one.tied) != len(pair.other.tied):
            side = int(len(pair.other.tied) > len(pair.one.tied))
            names = (pair.one.location.name, *(pair.one, pair.other)[side].tied)
            if not pair.one.is_buffer and found.stage != "data":
                return [Note("ties-differ", names=names, side=side, labels=labels)]
    return []


def _could_be_other_random_numbers(pair: Pair) -> bool:
    one, other = pair.tensors
    if not (pair.one.used_rng and pair.other and pair.other.used_rng and one and other and pair.same_shape):
        return False
    return not pair.finiteness_differs and abs(one.norm - other.norm) <= _PLAIN * pair.gap


def subject_of(pair: Pair, rank: int = 0) -> Note:
    return Note("tensor", location=pair.location, role=pair.one.role, rank=rank)


def _contrast(found: Deviation, labels: Labels, kind: str) -> Note:
    pair = found.pair
    one, other = pair.tensors
    if pair.other is None:
        return Note(
            "skipped-on-one-side" if pair.one.role == "skipped" else "exists-on-one-side", label=labels[pair.swapped]
        )
    if one is None or other is None or pair.finiteness_differs:
        return Note("states-differ", values=(_state(one), _state(other)), labels=labels)
    if not pair.same_shape:
        return Note("shapes-differ", values=(one.shape, other.shape), labels=labels)
    if pair.one.role == "saved" and one.dtype != other.dtype:
        return Note("states-differ", values=(one.dtype, other.dtype), labels=labels)
    if kind == "rounding":
        return Note("bits-differ" if one.dtype == other.dtype else "dtypes-differ", dtypes=(one.dtype, other.dtype))
    if norms := found.update_norms:
        explains = abs(norms[0] - norms[1]) > _PLAIN * (found.update_gap or (found.distance or 0.0) * max(norms))
        return Note("norms-differ", values=norms, labels=labels) if explains else Note("directions-differ")
    return _values(one, other, pair.gap, labels)


def _values(one: Fingerprint, other: Fingerprint, gap: float, labels: Labels) -> Note:
    """By the statistic that accounts for the gap, if one does."""
    means, norms = (one.mean or 0.0, other.mean or 0.0), (one.norm, other.norm)
    if abs(means[0] - means[1]) * math.sqrt(one.size) > _PLAIN * gap:
        return Note("scalars-differ" if one.size == 1 else "means-differ", values=means, labels=labels)
    if abs(norms[0] - norms[1]) > _PLAIN * gap:
        return Note("norms-differ", values=norms, labels=labels)
    extremes = ((one.minimum, other.minimum), (one.maximum, other.maximum))
    ends = [(a, b) for a, b in extremes if a is not None and b is not None]
    alike = all(math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-6 * one.rms) for a, b in [means, norms, *ends])
    return Note("values-reordered" if alike else "values-differ")


def _state(tensor: Fingerprint | None) -> Note:
    if tensor is None:
        return Note("tensor-absent")
    if tensor.is_finite:
        return Note("tensor-finite", norm=tensor.summary().norm)
    return Note("tensor-non-finite", nans=tensor.nans, infinities=tensor.infinities, size=tensor.size)


def _rng_state_notes(pairs: Sequence[Pair], found: Pair) -> list[Note]:
    """From the last reading before the difference, or for a parameter, the first one after it."""
    position = next(index for index, pair in enumerate(pairs) if pair is found)
    near = pairs[position:] if found.one.stage == "init" else pairs[position::-1]
    reading = next((pair for pair in near if pair.one.role == "random" and pair.one.step == found.one.step), None)
    if reading is None or reading.other is None:
        return []
    one, other = reading.one.facts or {}, reading.other.facts or {}
    if differing := [name for name in one if name in other and one[name] != other[name]]:
        return [Note("random-streams-differ", names=differing)]
    return [] if found.one.stage == "forward" else [Note("random-streams-agree")]
