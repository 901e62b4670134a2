"""What ails a single run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from orchestrator.analysis.differences.scalar_gaps import probed_series
from orchestrator.analysis.differences.scope import when
from orchestrator.analysis.differences.tensors.describing import subject_of
from orchestrator.analysis.differences.tensors.pairs import Pair, TensorTrace
from orchestrator.records.cells import Cell
from orchestrator.records.differences import Symptom
from orchestrator.records.events import SymptomSeen
from orchestrator.records.locations import Location
from orchestrator.records.notes import Note
from orchestrator.records.runs import Curve, Trace
from orchestrator.records.tasks import CellResult

_MOST_OF_A_KIND = 20
_STRETCHES = 5
_LEAST_GROWTH = 2**20
_LEAST_GROWTH_A_STEP = 2048  # a script's own lists of numbers stay below this


def symptoms_of(trace: Trace, result: CellResult) -> Iterator[Symptom]:
    for event in trace.all(SymptomSeen):
        if event.kind == "mixed-devices":
            yield Symptom(
                kind=event.kind,
                where=Note("places", names=tuple(event.devices)),
                description=Note("mixed-devices", devices=event.devices),
            )
        else:
            for name in event.names:
                location, cause = (
                    Location(role="parameter", name=name),
                    Note(f"parameter-{event.kind}-{event.cause}", name=name),
                )
                yield Symptom(
                    kind=event.kind, where=Note("location", location=location), location=location, description=cause
                )
    if non_finite := first_non_finite(trace):
        yield non_finite
    for place in ("host", "device"):
        if (curve := trace.curves.get(f"{place}_memory")) and (growth := steady_growth(curve)):
            yield Symptom(
                kind="memory-growth",
                where=Note("places", names=(place,)),
                description=Note("memory-grows", place=place, rate=growth),
            )
    if result.failure == "out-of-memory":
        place = "device" if any(word in (result.reason or "") for word in ("CUDA", "MPS", "HIP")) else "host"
        description = Note("memory-ran-out", place=place)
        yield Symptom(
            kind="out-of-memory", where=Note("places", names=(place,)), step=trace.steps, description=description
        )


def first_non_finite(trace: Trace) -> Symptom | None:
    """By the scalars alone. A detailed replay can then name the module."""
    found = []
    for name, curve in (probed_series(trace) or trace.curves).items():
        bad = np.flatnonzero(~np.isfinite(curve.values))
        if len(bad) and name != "inputs":
            found.append((int(curve.steps[bad[0]]), not name.startswith("loss"), name))
    if not found:
        return None
    step, _, name = min(found)
    where = Note("series", name=name)
    return Symptom(kind="non-finite", where=where, step=step, description=Note("became-non-finite", series=where))


def name_non_finite(symptom: Symptom, tensor_trace: TensorTrace) -> Symptom:
    """An infinity inside a model may be a mask, so it counts only where it runs straight on into a fault."""
    seen = [
        (key, entry) for key, entry in tensor_trace.keyed.items() if entry.tensor and tensor_trace.covers(entry.step)
    ]
    start = None
    for key, entry in seen:
        tensor = entry.tensor
        if tensor is None or tensor.is_finite or (entry.is_buffer and not tensor.nans):
            start = start if entry.role == "target" else None
            continue
        if tensor.nans or entry.role != "input":
            start = start or Pair(key, entry, None)
        if start and (tensor.nans or entry.role in ("loss", "gradient", "update")):
            first = start.one
            description = Note(
                "first-nan" if first.tensor and first.tensor.nans else "first-infinity", tensor=subject_of(start)
            )
            where = Note("location", location=start.location)
            return replace(symptom, where=where, location=start.location, step=first.step, description=description)
    return symptom


def steady_growth(curve: Curve) -> float | None:
    """Bytes a step, if memory rose in every stretch after the first fifth. Caches level off; leaks don't."""
    settled = curve.steps >= max(5, curve.steps[-1] // 5)
    if settled.sum() < _STRETCHES * 2:
        return None
    stretches = np.array_split(np.flatnonzero(settled), _STRETCHES)
    lowest = [stretch[np.argmin(curve.values[stretch])] for stretch in stretches]
    rates = np.diff(curve.values[lowest]) / np.diff(curve.steps[lowest])
    rate = float(np.median(rates))
    grown = curve.values[lowest[-1]] - curve.values[lowest[0]]
    return rate if grown >= _LEAST_GROWTH and rate >= _LEAST_GROWTH_A_STEP and rates.min() >= rate / 4 else None


def gather(found: Sequence[tuple[Cell, Symptom]], everyone: Sequence[Cell]) -> tuple[Symptom, ...]:
    """One entry for each kind and place, with the cells that show it."""
    groups: dict[tuple[str, Note | str], list[tuple[Cell, Symptom]]] = {}
    for cell, symptom in found:
        groups.setdefault((symptom.kind, "" if symptom.kind == "non-finite" else symptom.where), []).append(
            (cell, symptom)
        )
    kinds: dict[str, list[Symptom]] = {}
    for (kind, _), group in groups.items():
        cells = list({id(cell): cell for cell, _ in group}.values())
        kinds.setdefault(kind, []).append(replace(group[0][1], when=when(cells, everyone), cells=len(cells)))
    gathered = []
    for symptoms in kinds.values():
        shown, more = symptoms[:_MOST_OF_A_KIND], len(symptoms) - _MOST_OF_A_KIND
        if more > 0:
            shown[-1] = replace(shown[-1], description=Note("like-more", symptom=shown[-1].description, count=more))
        gathered += shown
    return tuple(gathered)
