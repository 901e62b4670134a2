"""What orch never saw of a sweep. Runs can't be said to agree in that."""

from collections.abc import Iterator, Mapping, Sequence

from orchestrator.analysis.differences.mismatches import Caveat
from orchestrator.analysis.metrics import MISSING_DATA, is_cost
from orchestrator.records.events import Ending, ProbeWarning
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import StoredCell

# The probe's warnings under which agreement shows nothing.
BLINDING = frozenset({"probe-fault", "several-processes", "checkpoint-not-loaded", "other-card"})


def blind_spots(trace: Trace) -> list[Note]:
    return [event.note for event in trace.all(ProbeWarning) if event.note.code in BLINDING]


def values_not_run(cells: Sequence[StoredCell]) -> Iterator[Caveat]:
    """Axis values for which every cell that was tried failed before it could say anything of them."""
    lost = [stored for stored in cells if stored.result.failure in MISSING_DATA]
    tried = (stored for stored in cells if stored.result.status != "skipped")
    ran = [stored for stored in tried if stored.result.failure not in MISSING_DATA]
    seen = {value for stored in ran for value in stored.cell.axes.items()}
    unseen = {value: stored for stored in lost for value in stored.cell.axes.items() if value not in seen}
    if unseen:
        reason = (next(iter(unseen.values())).result.reason or "").rstrip(".")
        values = tuple(f"{axis}={value}" for axis, value in unseen)
        yield Caveat(Note("values-not-run", values=values, reason=reason), Note("mend-or-drop-values"))


def without_the_probe(
    cells: Sequence[StoredCell], traces: Mapping[str, Trace]
) -> Iterator[tuple[Caveat, list[StoredCell]]]:
    """Runs that the probe never entered, beside some that it watched. If `steps` stopped those, the others ran on."""
    watched = [stored for stored in cells if traces[stored.id].steps]
    bare = [stored for stored in cells if stored.result.status == "done" and not traces[stored.id].observed]
    if watched and bare:
        stopped = any(ending.stopped for stored in watched for ending in traces[stored.id].all(Ending))
        seen = {value for stored in watched for value in stored.cell.axes.items()}
        axes = dict.fromkeys(value[0] for stored in bare for value in stored.cell.axes.items() if value not in seen)
        yield Caveat(Note("probe-not-loaded"), Note("let-probe-load"), tuple(axes) if stopped else ()), bare


def gaps_in_watch(cells: Sequence[StoredCell], traces: Mapping[str, Trace]) -> Iterator[Note]:
    """Where a finished run lacks numbers that another has, or that the probe should have taken."""
    done = [(stored.cell.label, traces[stored.id]) for stored in cells if stored.result.status == "done"]
    names = {name for _, trace in done for name in trace.curves if not is_cost(name)}
    any_steps, any_bits = any(trace.steps for _, trace in done), any(trace.bits for _, trace in done)
    for label, trace in done:
        if any_steps and not trace.steps:
            yield Note("cell-not-watched", cell=label)
        elif missing := names - trace.curves.keys():
            yield Note("cell-lacks-metric", cell=label, name=min(missing))
        elif (any_bits and not trace.bits) or blind_spots(trace):
            yield Note("cell-watched-in-part", cell=label)
