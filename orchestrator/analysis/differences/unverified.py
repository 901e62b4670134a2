"""The reasons why runs that agree may not show that nothing is wrong."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from orchestrator.analysis.differences.caches import caches_among
from orchestrator.analysis.differences.mismatches import Caveat, autocast_complaint, mismatches_of, replica_disagreement
from orchestrator.analysis.differences.unapplied import unapplied_axes
from orchestrator.analysis.differences.unwatched import without_the_probe
from orchestrator.records.cells import Cell
from orchestrator.records.events import DiscardedPasses, Ending, ProbeWarning, SummedLoss
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import StoredCell


def caveats_among(
    cells: Sequence[StoredCell], traces: Mapping[str, Trace], *, quick: bool = False
) -> dict[Caveat, list[Cell]]:
    """Each caveat, with the cells that raise it. A `quick` run claims nothing of what is printed later."""
    caveats = defaultdict(list)
    for stored in cells:
        for caveat in (
            mismatches_of(stored.task, traces[stored.id], stored.result.status == "done") if stored.task else ()
        ):
            caveats[caveat].append(stored.cell)
    for stored in cells:
        for caveat in unapplied_axes(stored, traces[stored.id]):
            caveats[caveat].append(stored.cell)
    for caveat, group in () if quick else _unprinted(cells, traces):
        caveats[caveat] += [stored.cell for stored in group]
    for caveat, group in without_the_probe(cells, traces):
        caveats[caveat] += [stored.cell for stored in group]
    if losses_are_unlike(traces[stored.id] for stored in cells):
        axes = tuple(dict.fromkeys(axis for stored in cells for axis in stored.cell.axes))
        caveats[Caveat(Note("losses-unlike"), Note("run-afresh"), axes)] += [stored.cell for stored in cells]
    for cache in caches_among(cells, traces):
        if cache.axes:
            caveats[Caveat(cache.what, cache.remedy, cache.axes)] += [stored.cell for stored in cache.readers]
    return dict(caveats)


def losses_are_unlike(traces: Iterable[Trace]) -> bool:
    """Whether some count the backward passes that the script threw away, and some don't."""
    return {SummedLoss, DiscardedPasses} <= {type(event) for trace in traces for event in trace.events}


def warnings_of(stored: StoredCell, ranks: Sequence[Trace]) -> list[Note]:
    """What a user should know of one cell, given each rank's trace. None of it changes the verdict."""
    warnings: list[Note | None] = [warning.note for warning in ranks[0].all(ProbeWarning)]
    task = stored.task
    in_shell = task and "torch" in task.environment.packages and any(word.endswith(".sh") for word in task.command)
    if in_shell and stored.result.status == "done" and "python" not in ranks[0].observed:
        warnings.append(Note("probe-lost-in-shell"))
    if task and stored.result.failure == "crash":
        warnings.append(autocast_complaint(task, stored.result.reason))
    return list(dict.fromkeys(filter(None, [*warnings, replica_disagreement(ranks)])))


def _unprinted(cells: Sequence[StoredCell], traces: Mapping[str, Trace]) -> Iterator[tuple[Caveat, list[StoredCell]]]:
    """Named metrics that no finished run of a configuration has, so that nothing is known of them there."""
    configurations = defaultdict(list)
    for stored in cells:
        if stored.result.status == "done":
            configurations[tuple(stored.cell.axes.items())].append(stored)
    for group in configurations.values():
        own = [traces[stored.id] for stored in group]
        stopped = any(ending.stopped for trace in own for ending in trace.all(Ending))
        for name in group[0].task.metrics if group[0].task else ():
            if any(name in trace.curves for trace in own):
                continue
            if stopped:
                yield Caveat(Note("stopped-before-metric", name=name), Note("raise-steps")), group
            else:
                yield Caveat(Note("metric-not-printed", name=name), Note("check-metric-name")), group
