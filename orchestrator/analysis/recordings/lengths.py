"""A run that `--steps` or a kill cut short is not at fault for it, so the others are judged only that far."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from orchestrator.analysis.differences.mismatches import Caveat
from orchestrator.analysis.differences.scalar_gaps import probed_series
from orchestrator.records.events import Ending, Finished, LastWeights
from orchestrator.records.notes import Note
from orchestrator.records.runs import COST_METRICS, Trace
from orchestrator.records.tasks import StoredCell


def was_killed(stored: StoredCell) -> bool:
    return stored.result.failure == "killed"


def is_cut_short(stored: StoredCell, trace: Trace) -> bool:
    return was_killed(stored) or any(ending.stopped for ending in trace.all(Ending))


def worth_judging(cells: Sequence[StoredCell]) -> list[StoredCell]:
    """A killed run is left out where its side has whole ones, so that it doesn't shorten them."""
    whole = [stored.cell.axes for stored in cells if not was_killed(stored)]
    return [stored for stored in cells if not (was_killed(stored) and stored.cell.axes in whole)]


def to_one_length(
    cells: Sequence[StoredCell], traces: Mapping[str, Trace]
) -> tuple[list[StoredCell], dict[str, Trace], int | None]:
    """Also gives that length, if any run had to be shortened or was killed."""
    cut = [traces[stored.id] for stored in cells if is_cut_short(stored, traces[stored.id])]
    length = min((trace.steps for trace in cut), default=None)
    if length is None or not any(was_killed(stored) or traces[stored.id].steps > length for stored in cells):
        return list(cells), dict(traces), None
    shortest = [trace for trace in cut if trace.steps == length]
    shortened = {stored.id: _shortened(traces[stored.id], length, shortest) for stored in cells}
    return [_alive_at(stored, traces[stored.id], length) for stored in cells], shortened, length


def cut_short(cells: Sequence[StoredCell], length: int | None) -> Iterator[Caveat]:
    """Nothing is known of the steps that some run never made, so the runs can't be said to agree."""
    if killed := tuple(stored.cell.label for stored in cells if was_killed(stored)):
        yield Caveat(Note("runs-were-killed", cells=killed), Note("record-to-the-end"))
    if length is not None:
        yield Caveat(Note("only-first-steps-judged", steps=length), Note("record-equally-far"))


def _alive_at(stored: StoredCell, trace: Trace, length: int) -> StoredCell:
    if stored.result.failure and not was_killed(stored) and trace.steps < length:
        return stored
    return replace(stored, result=replace(stored.result, status="done", failure=None, reason=None))


def _shortened(trace: Trace, length: int, shortest: Sequence[Trace]) -> Trace:
    own = {*probed_series(trace), *COST_METRICS}
    curves = {}
    for name, curve in trace.curves.items():
        printed = min(len(each.curves[name].steps) if name in each.curves else 0 for each in shortest)
        count = int((curve.steps < length).sum()) if name in own else printed
        if count:
            curves[name] = replace(curve, steps=curve.steps[:count], values=curve.values[:count])
    events = tuple(event for event in trace.events if not isinstance(event, Finished | LastWeights))
    return replace(trace, curves=curves, steps=min(trace.steps, length), events=events)
