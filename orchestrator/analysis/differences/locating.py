"""Finds where two runs first part: from their first steps if it can, else by replaying them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from orchestrator.analysis.differences.fidelity import Departure, departure, order
from orchestrator.analysis.differences.log_warnings import one_sided_warnings
from orchestrator.analysis.differences.pairing import differing_axes
from orchestrator.analysis.differences.scalar_gaps import (
    find_gap_growth,
    windows_for,
)
from orchestrator.analysis.differences.stored_numbers import accounted_for, stored_differences
from orchestrator.analysis.differences.tensors.comparable import comparable
from orchestrator.analysis.differences.tensors.describing import Labels, describe, subject_of
from orchestrator.analysis.differences.tensors.extra_evaluations import without_extra_evaluations
from orchestrator.analysis.differences.tensors.layers import layer_maps
from orchestrator.analysis.differences.tensors.pairs import Pair, TensorTrace, Window
from orchestrator.analysis.differences.tensors.scanning import Deviation, Scan, scan
from orchestrator.records.differences import Comparison
from orchestrator.records.events import Ending
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import StoredCell

_RECORDS_A_REPLAY = 30_000
_VALUES_A_REPLAY = 5e9
_MOST_ROUNDS = 4
_MOST_POINTS = 12
_MOST_WITNESSES = 12

Cells = tuple[StoredCell, StoredCell]


@dataclass(frozen=True)
class _RankScan:
    """A scan of two runs, on the rank that parts first."""

    cells: Cells
    tensor_traces: tuple[TensorTrace, TensorTrace]
    scan: Scan
    rank: int
    has_extra_evaluations: bool = False


class Replayer(Protocol):
    """Reads stored runs, and runs them again. Where a replay gives None, `problem` says why."""

    problem: Note | None

    def ranks(self, stored: StoredCell) -> list[int]: ...
    def trace(self, stored: StoredCell, rank: int = 0) -> Trace: ...
    def tensors(self, stored: StoredCell, rank: int = 0) -> TensorTrace: ...
    def log(self, stored: StoredCell) -> str: ...
    def run(self, cells: Sequence[StoredCell], windows: Sequence[Window]) -> list[StoredCell] | None: ...
    def compare_untrained(self, cells: Cells) -> Comparison: ...


def only_evaluate(replays: Replayer, cells: Cells) -> bool:
    """Whether both ran to their end without a step, and one of them called a model."""
    traces = [replays.trace(stored) for stored in cells]
    is_whole = all(stored.task and stored.result.status == "done" for stored in cells)
    return is_whole and not any(trace.steps for trace in traces) and any(trace.all(Ending) for trace in traces)


def compare_cells(replays: Replayer, cells: Cells, witnesses: Sequence[StoredCell] = ()) -> Comparison:
    """`witnesses` are other runs of the seed. One that shows the same tensor saves a replay."""
    labels = labels_of(cells)
    traces = (replays.trace(cells[0]), replays.trace(cells[1]))
    comparison = Comparison(
        cells=(cells[0].id, cells[1].id),
        labels=labels,
        one_sided_warnings=one_sided_warnings((replays.log(cells[0]), replays.log(cells[1])), labels),
        notes=tuple(_lengths(cells, traces, labels)),
    )
    if only_evaluate(replays, cells):
        return replace(replays.compare_untrained(cells), one_sided_warnings=comparison.one_sided_warnings)
    stored = _view(replays, cells)
    if not all(trace.records for trace in stored.tensor_traces) and not all(trace.steps for trace in traces):
        return accounted_for(comparison, cells, traces)
    are_repeats = cells[0].cell.axes == cells[1].cell.axes and _same_work(cells)
    view = stored
    if not (_is_settled(view, traces) and (are_repeats or _is_witnessed(replays, view, witnesses))):
        view = _search(replays, view, traces)
    comparison = _filled(comparison, view, replays)
    if view is not stored:
        comparison = _checked(replays, comparison, stored, view, are_repeats)
    elif replays.problem and not stored.scan.material:
        comparison = _from_stored_numbers(replays, comparison, stored)
    return accounted_for(comparison, cells, traces)


def first_steps_differ(replays: Replayer, cells: Cells) -> bool:
    """Whether a material difference shows without any replay."""
    return _view(replays, cells).scan.material is not None


def labels_of(cells: Cells) -> Labels:
    values = [{**stored.cell.axes, "seed": str(stored.cell.seed)} for stored in cells]
    if names := differing_axes(values[0], values[1]):
        one, other = (" ".join(f"{name}={side.get(name, 'unset')}" for name in names) for side in values)
        return one, other
    if cells[0].cell.repeat != cells[1].cell.repeat:
        return f"repeat={cells[0].cell.repeat}", f"repeat={cells[1].cell.repeat}"
    return ("the first run", "the second run") if cells[0].id == cells[1].id else (cells[0].id, cells[1].id)


def _same_work(cells: Cells) -> bool:
    one, other = (stored.task for stored in cells)
    if one is None or other is None or one.cell.seed != other.cell.seed:
        return False
    return (one.snapshot.digest, one.environment.key, one.command, one.settings) == (
        other.snapshot.digest,
        other.environment.key,
        other.command,
        other.settings,
    )


def _view(replays: Replayer, cells: Cells) -> _RankScan:
    one, other = ([replays.tensors(cell, rank) for rank in replays.ranks(cell)] for cell in cells)
    views = []
    for rank, recorded in enumerate(comparable(one, other)[: min(len(one), len(other))]):
        tensor_traces = without_extra_evaluations(*recorded)
        views.append(_RankScan(cells, tensor_traces, scan(*tensor_traces), rank, tensor_traces[0] is not recorded[0]))
    return min(views, key=lambda view: (_position(view.scan.material), _position(view.scan.first_bit)))


def _position(found: Deviation | None) -> tuple[float, int]:
    return order(found.pair.one.step, found.pair.one.stage) if found else (float("inf"), 0)


def _is_settled(view: _RankScan, traces: Sequence[Trace]) -> bool:
    """Whether the first steps gave a material difference, with nothing before it left unwatched."""
    found = view.scan.material
    if found is None or found.pair.one.stage == "init":
        return found is not None
    bare_tensors = any(not ending.modules for trace in traces for ending in trace.all(Ending))
    return not bare_tensors and not any(trace.partial for trace in view.tensor_traces)


def _is_witnessed(replays: Replayer, view: _RankScan, witnesses: Sequence[StoredCell]) -> bool:
    assert view.scan.material
    key = view.scan.material.pair.key
    independent = [w for w in witnesses if all(w.result.started != stored.result.started for stored in view.cells)]
    seen = [replays.tensors(witness, view.rank).keyed.get(key) for witness in independent[:_MOST_WITNESSES]]
    own = [trace.keyed.get(key) for trace in view.tensor_traces]
    return all(side and any(other and Pair(key, side, other).same_bits for other in seen) for side in own)


def _search(replays: Replayer, view: _RankScan, traces: Sequence[Trace]) -> _RankScan:
    """Replays up to the likeliest step, then up to the last suspect one, and narrows unwatched stretches."""
    cells, room = view.cells, _room(view)
    points, horizons = _points(view, traces)
    unseen: list[Window] = []
    for _ in range(_MOST_ROUNDS):
        if not horizons:
            break
        windows = windows_for([point for point in points if point < horizons[0]] + horizons[:1], unseen, room)
        replayed = replays.run(cells, windows)
        if replayed is None:
            break
        view = _view(replays, (replayed[0], replayed[1]))
        if view.scan.unseen and view.scan.unseen not in unseen:
            unseen.append(view.scan.unseen)
        elif view.scan.material:
            break
        else:
            horizons.pop(0)
    return view


def _room(view: _RankScan) -> int:
    """How many steps a replay can afford to watch."""
    step = [entry for entry in view.tensor_traces[0].records if entry.step == 0]
    values = sum(entry.tensor.size for entry in step if entry.tensor)
    if view.tensor_traces[0].partial and values > 3e7:
        return 3
    return max(3, int(min(_RECORDS_A_REPLAY / max(len(step), 20), _VALUES_A_REPLAY / max(values, 1))))


def _points(view: _RankScan, traces: Sequence[Trace]) -> tuple[list[int], list[int]]:
    """The steps to watch, and how far each replay should go."""
    if view.scan.material:
        return [], [view.scan.material.pair.one.step]
    growth = find_gap_growth(traces[0], traces[1])
    weights = dict(growth.leaps)
    if view.scan.first_bit is None:
        if growth.first_bit is not None:
            weights[growth.first_bit] = float("inf")
        elif traces[0].weight_bits != traces[1].weight_bits and traces[0].steps == traces[1].steps:
            weights[max(growth.steps - 1, 0)] = 1.0
    if any(
        stored.result.failure == "crash" and trace.steps < other.steps
        for stored, trace, other in zip(view.cells, traces, traces[::-1], strict=True)
    ):
        weights[growth.steps] = 1.0
    if all(trace.records and not (trace.partial or trace.withholds_all) for trace in view.tensor_traces):
        weights = {step: weight for step, weight in weights.items() if not view.tensor_traces[0].covers(step)}
    points = sorted(weights)[: _MOST_POINTS - 1] + sorted(weights)[-1:]
    if not points:
        return [], []
    likeliest, last = max(points, key=lambda point: weights[point]), points[-1]
    return points, [last] if last <= 2 * likeliest + 20 else [likeliest, last]


def _filled(comparison: Comparison, view: _RankScan, replays: Replayer) -> Comparison:
    found = view.scan
    first, bits = (
        describe(find, found, comparison.labels, view.rank) if find else None
        for find in (found.material or found.first_bit, found.first_bit)
    )
    notes = list(_limits(view))
    if replays.problem:
        notes.append(Note("no-replay", problem=replays.problem))
    return replace(
        comparison,
        first_difference=first,
        first_bit_difference=bits,
        layers=layer_maps(found.pairs, first.step if first else None),
        notes=(*notes, *comparison.notes),
    )


def _limits(view: _RankScan) -> list[Note]:
    found, notes = view.scan, []
    if found.unseen:
        first, last = found.unseen
        notes.append(Note("parted-unwatched", first=first, last=last))
    if doubt := found.doubt:
        notes.append(
            Note(
                "jump-may-be-rounding", distance=doubt.distance, tensor=subject_of(doubt.pair), step=doubt.pair.one.step
            )
        )
    if found.drifted_at is not None:
        notes.append(Note("gap-hides-faults", step=found.drifted_at))
    if view.tensor_traces[0].partial or view.tensor_traces[1].partial:
        notes.append(Note("too-many-tensors"))
    if view.has_extra_evaluations:
        notes.append(Note("extra-evaluations"))
    return notes


def _lengths(cells: Cells, traces: Sequence[Trace], labels: Labels) -> list[Note]:
    notes = [Note("seeds-differ")] * (cells[0].cell.seed != cells[1].cell.seed)
    for stored, trace, label in zip(cells, traces, labels, strict=True):
        if stored.result.status == "failed" and "torch" in trace.observed:
            notes.append(Note("failed-in-step", label=label, step=trace.steps))
    if not notes and not any(trace.steps for trace in traces):
        notes += [Note("no-steps-to-compare")]
    elif not notes and traces[0].steps != traces[1].steps:
        notes.append(Note("lengths-differ", steps=(traces[0].steps, traces[1].steps)))
    return notes


def _checked(
    replays: Replayer, comparison: Comparison, stored: _RankScan, view: _RankScan, are_repeats: bool
) -> Comparison:
    """What the replays show counts only as far as each matches its stored run."""
    first = comparison.first_difference
    material = first if first and first.kind == "material" else None
    until = (material.step, material.stage) if material else None
    sides = zip(stored.cells, view.cells, comparison.labels, strict=True)
    left = [
        (found, replay, label)
        for cell, replay, label in sides
        if (found := departure(replays, cell, replay, until, view.rank))
    ]
    if not left:
        return comparison
    evidence = _from_stored_numbers(replays, replace(comparison, notes=()), stored)
    own = evidence.first_difference
    if own and first and own.kind == first.kind and abs(own.step - first.step) <= 1 and are_repeats:
        return comparison  # repeats that differ can't match their replays, which still differ in the same way
    found, replay, label = min(left, key=lambda side: (not side[0].is_material, side[0].step))
    if not found.is_material and own and (material or (first and own.kind == "rounding")):
        notes = [found.note(label) for found, _, label in left if not are_repeats]
        return replace(comparison, notes=(*notes, *comparison.notes))
    lengths = _lengths(stored.cells, [replays.trace(cell) for cell in stored.cells], comparison.labels)
    if found.is_material and not are_repeats and not _repeats_here(replays, stored, view, replay, found):
        # It would differ from any other run too, so no place says anything of the axis.
        notes = [found.note(label), *lengths]
        return replace(evidence, first_difference=None, first_bit_difference=None, notes=tuple(notes))
    return replace(evidence, notes=(Note("not-repeated-here", label=label, step=found.step), *lengths))


def _repeats_here(replays: Replayer, stored: _RankScan, view: _RankScan, replay: StoredCell, left: Departure) -> bool:
    """Tells a run that was made under other conditions from one that never does the same twice."""
    cell = stored.cells[view.cells.index(replay)]
    again = replays.run([cell], [(0, 2), (left.step + 3, left.step + 3)])
    found = again and departure(replays, replay, again[0], (left.step + 1, "evaluation"), view.rank)
    return not (found and found.is_material)


def _from_stored_numbers(replays: Replayer, comparison: Comparison, stored: _RankScan) -> Comparison:
    one, other = (replays.trace(cell, stored.rank) for cell in stored.cells)
    material, bits = stored_differences((one, other), stored.tensor_traces, comparison.labels, stored.rank)
    first = material or bits
    layers = layer_maps(stored.scan.pairs, first.step) if first and first.location else ()
    return replace(comparison, first_difference=first, first_bit_difference=bits, layers=layers)
