"""The reasons why runs that agree may not show that nothing is wrong."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.analysis.differences.caches import caches_among
from orchestrator.analysis.differences.mismatches import Caveat, autocast_complaint, mismatches_of, replica_disagreement
from orchestrator.analysis.differences.unapplied import unapplied_axes
from orchestrator.records.cells import Cell
from orchestrator.records.events import Ending, ProbeWarning, SavedOutside
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import StoredCell


def caveats_among(
    cells: Sequence[StoredCell], traces: Mapping[str, Trace], *, quick: bool = False
) -> dict[Caveat, list[Cell]]:
    """Each caveat, with the cells that raise it. A `quick` look claims nothing of what is printed later."""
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
    for caveat, group in _shared_files(cells, traces):
        caveats[caveat] += [stored.cell for stored in group]
    for cache in caches_among(cells, traces):
        if cache.axes:
            caveats[Caveat(cache.what, cache.remedy, cache.axes)] += [stored.cell for stored in cache.readers]
    return dict(caveats)


def warnings_of(stored: StoredCell, ranks: Sequence[Trace]) -> list[Note]:
    """What a user should know of one cell, given each rank's trace. None of it bars a clean bill."""
    warnings: list[Note | None] = [warning.note for warning in ranks[0].all(ProbeWarning)]
    task = stored.task
    in_shell = task and "torch" in task.environment.packages and any(word.endswith(".sh") for word in task.command)
    if in_shell and stored.result.status == "done" and "python" not in ranks[0].observed:
        warnings.append(Note("probe-lost-in-shell"))
    if task and stored.result.failure == "crash":
        warnings.append(autocast_complaint(task, stored.result.reason))
    return list(dict.fromkeys(filter(None, [*warnings, replica_disagreement(ranks)])))


def _shared_files(
    cells: Sequence[StoredCell], traces: Mapping[str, Trace]
) -> Iterator[tuple[Caveat, list[StoredCell]]]:
    """In format 1, a file that only some runs saved outside their folders looks like a cache that the others read."""
    done = [stored for stored in cells if stored.result.status == "done"]
    saved = {stored.id: [event.folder for event in traces[stored.id].all(SavedOutside)] for stored in done}
    folders = [folder for each in saved.values() for folder in each]
    # A trial that was stopped sooner may just not have come to its checkpoint.
    caps = {stored.task.steps for stored in done if stored.task and saved[stored.id]}
    if readers := [stored for stored in done if stored.task and stored.task.steps in caps and not saved[stored.id]]:
        yield Caveat(Note("shared-file", folder=folders[0]), Note("delete-shared-file")), readers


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
