"""Finds where two runs first part: from their first steps if it can, else by replaying them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from orchestrator.analysis.differences.log_warnings import one_sided_warnings
from orchestrator.analysis.differences.pairing import differing_axes
from orchestrator.analysis.differences.scalar_gaps import find_parting, gaps, windows_for
from orchestrator.analysis.differences.tensors.describing import Labels, describe, subject_of
from orchestrator.analysis.differences.tensors.layers import layer_maps
from orchestrator.analysis.differences.tensors.pairs import Pair, TensorTrace, Window
from orchestrator.analysis.differences.tensors.scanning import Deviation, Scan, scan
from orchestrator.analysis.metrics import is_outcome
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
_ORDER = {"init": 0, "data": 1, "forward": 2, "gradients": 3, "update": 4, "evaluation": 5}

Cells = tuple[StoredCell, StoredCell]


@dataclass(frozen=True)
class _RankScan:
    """A scan of two runs, on the rank that parts first."""

    cells: Cells
    looks: tuple[TensorTrace, TensorTrace]
    scan: Scan
    rank: int


class Replayer(Protocol):
    """Reads stored runs, and runs them again. Where a replay gives None, `problem` says why."""

    problem: Note | None

    def ranks(self, stored: StoredCell) -> list[int]: ...
    def trace(self, stored: StoredCell, rank: int = 0) -> Trace: ...
    def tensors(self, stored: StoredCell, rank: int = 0) -> TensorTrace: ...
    def log(self, stored: StoredCell) -> str: ...
    def run(self, cells: Sequence[StoredCell], windows: Sequence[Window]) -> list[StoredCell] | None: ...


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
    view = _view(replays, cells)
    if not all(look.records for look in view.looks) and not all(trace.steps for trace in traces):
        return comparison
    are_repeats = cells[0].cell.axes == cells[1].cell.axes and _same_work(cells)
    if not (_is_settled(view, traces) and (are_repeats or _is_witnessed(replays, view, witnesses))):
        view = _search(replays, view, traces)
    comparison = _filled(comparison, view, replays)
    if view.cells is not cells and not are_repeats:
        comparison = _checked(replays, comparison, cells, view)
    return comparison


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
    views = []
    for rank in sorted(set(replays.ranks(cells[0])) & set(replays.ranks(cells[1]))):
        looks = (replays.tensors(cells[0], rank), replays.tensors(cells[1], rank))
        views.append(_RankScan(cells, looks, scan(*looks), rank))
    return min(views, key=lambda view: (_position(view.scan.material), _position(view.scan.first_bit)))


def _position(found: Deviation | None) -> tuple[float, int]:
    return (found.pair.one.step, _ORDER.get(found.pair.one.stage, 3)) if found else (float("inf"), 0)


def _is_settled(view: _RankScan, traces: Sequence[Trace]) -> bool:
    """Whether the first steps gave a material difference, with nothing before it left unwatched."""
    found = view.scan.material
    if found is None or found.pair.one.stage == "init":
        return found is not None
    bare_tensors = any(not ending.modules for trace in traces for ending in trace.all(Ending))
    return not bare_tensors and not any(look.partial for look in view.looks)


def _is_witnessed(replays: Replayer, view: _RankScan, witnesses: Sequence[StoredCell]) -> bool:
    assert view.scan.material
    key = view.scan.material.pair.key
    independent = [w for w in witnesses if all(w.result.started != stored.result.started for stored in view.cells)]
    seen = [replays.tensors(witness, view.rank).keyed.get(key) for witness in independent[:_MOST_WITNESSES]]
    own = [look.keyed.get(key) for look in view.looks]
    return all(side and any(other and Pair(key, side, other).same_bits for other in seen) for side in own)


def _search(replays: Replayer, view: _RankScan, traces: Sequence[Trace]) -> _RankScan:
    """Replays up to the likeliest step, then up to the last one worth a look, and narrows unwatched stretches."""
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
    step = [entry for entry in view.looks[0].records if entry.step == 0]
    values = sum(entry.tensor.size for entry in step if entry.tensor)
    if view.looks[0].partial and values > 3e7:
        return 3
    return max(3, int(min(_RECORDS_A_REPLAY / max(len(step), 20), _VALUES_A_REPLAY / max(values, 1))))


def _points(view: _RankScan, traces: Sequence[Trace]) -> tuple[list[int], list[int]]:
    """The steps to watch, and how far each replay should go."""
    if view.scan.material:
        return [], [view.scan.material.pair.one.step]
    parting = find_parting(traces[0], traces[1])
    weights = dict(parting.leaps)
    if view.scan.first_bit is None:
        if parting.first_bit is not None:
            weights[parting.first_bit] = float("inf")
        elif traces[0].bits != traces[1].bits and traces[0].steps == traces[1].steps:
            weights[max(parting.steps - 1, 0)] = 1.0
    if any(
        stored.result.failure == "crash" and trace.steps < other.steps
        for stored, trace, other in zip(view.cells, traces, traces[::-1], strict=True)
    ):
        weights[parting.steps] = 1.0
    if all(look.records and not look.partial for look in view.looks):
        weights = {step: weight for step, weight in weights.items() if not view.looks[0].covers(step)}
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
    if view.looks[0].partial or view.looks[1].partial:
        notes.append(Note("too-many-tensors"))
    return notes


def _lengths(cells: Cells, traces: Sequence[Trace], labels: Labels) -> list[Note]:
    notes = [Note("seeds-differ")] * (cells[0].cell.seed != cells[1].cell.seed)
    for stored, trace, label in zip(cells, traces, labels, strict=True):
        if stored.result.status == "failed" and "torch" in trace.observed:
            notes.append(Note("failed-in-step", label=label, step=trace.steps))
    if not notes and not any(trace.steps for trace in traces):
        notes += [Note("no-steps-to-compare"), *_printed_partings(traces)]
    elif not notes and traces[0].steps != traces[1].steps:
        notes.append(Note("lengths-differ", steps=(traces[0].steps, traces[1].steps)))
    return notes


def _printed_partings(traces: Sequence[Trace]) -> list[Note]:
    notes = []
    for name in sorted(filter(is_outcome, traces[0].curves.keys() & traces[1].curves.keys())):
        one, other = (trace.curves[name] for trace in traces)
        if len(apart := gaps(one, other, int(one.steps[-1]) + 1).nonzero()[0]):
            notes.append(Note("printed-metric-differs", name=name, step=int(apart[0])))
    return notes


def _checked(replays: Replayer, comparison: Comparison, cells: Cells, view: _RankScan) -> Comparison:
    """A run that differs from its own replay up to the difference would differ from any other run too."""
    first = comparison.first_difference
    for stored, replay, look, label in zip(cells, view.cells, view.looks, comparison.labels, strict=True):
        original = replays.tensors(stored, view.rank)
        own = scan(original, look)
        parting = find_parting(replays.trace(stored, view.rank), replays.trace(replay, view.rank))
        reach = (first.step, _ORDER[first.stage]) if first else (parting.steps, 0)
        last_step = reach[0] + (reach[1] == _ORDER["update"])
        leaps = [step for step in parting.leaps if step <= last_step and not original.covers(step)]
        starts = [own.first_bit.pair.one.step] if own.first_bit and _position(own.first_bit) <= reach else []
        starts += [parting.first_bit] if parting.first_bit is not None and parting.first_bit <= last_step else []
        if not starts:
            continue
        if _position(own.material) <= reach or leaps:
            note = Note(
                "replay-differs", label=label, step=min(starts), tensor=own.material and subject_of(own.material.pair)
            )
            return replace(comparison, first_difference=None, first_bit_difference=None, notes=(note,))
        note = Note("replay-differs-by-rounding", label=label, step=min(starts))
        comparison = replace(comparison, notes=(note, *comparison.notes))
    return comparison
