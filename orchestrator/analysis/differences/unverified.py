"""The reasons why runs that agree may not show that nothing is wrong."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.analysis.differences.caveats import Caveat, caveats_of
from orchestrator.records.cells import Cell
from orchestrator.records.events import Ending, SavedOutside
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import StoredCell


def doubts_among(
    cells: Sequence[StoredCell], traces: Mapping[str, Trace], *, quick: bool = False
) -> dict[Caveat, list[Cell]]:
    """Each doubt, with the cells that raise it. A `quick` look claims nothing of what is printed later."""
    doubts = defaultdict(list)
    for stored in cells:
        for doubt in caveats_of(stored.task, traces[stored.id], stored.result.status == "done") if stored.task else ():
            doubts[doubt].append(stored.cell)
    for doubt, group in () if quick else _unprinted(cells, traces):
        doubts[doubt] += [stored.cell for stored in group]
    for doubt, group in _shared_files(cells, traces):
        doubts[doubt] += [stored.cell for stored in group]
    return dict(doubts)


def _shared_files(
    cells: Sequence[StoredCell], traces: Mapping[str, Trace]
) -> Iterator[tuple[Caveat, list[StoredCell]]]:
    """A file that only some runs saved outside their folders looks like a cache, which the others then read."""
    done = [stored for stored in cells if stored.result.status == "done"]
    saved = {stored.id: [event.folder for event in traces[stored.id].all(SavedOutside)] for stored in done}
    folders = [folder for each in saved.values() for folder in each]
    # A trial that was stopped sooner may just not have come to its checkpoint.
    caps = {stored.task.steps for stored in done if stored.task and saved[stored.id]}
    if readers := [stored for stored in done if stored.task and stored.task.steps in caps and not saved[stored.id]]:
        remedy = "Delete that file, save it to a relative path or under {out}, and run again."
        yield Caveat(f"the script may have read what another cell saved in {folders[0]}", remedy), readers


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
                remedy = "Raise or drop `steps`, or shorten the run with the script's own option."
                yield Caveat(f"`steps` stopped the script before it printed {name}", remedy), group
            else:
                remedy = "Check the name under `metrics` against `orch logs`, or give it a regular expression."
                yield Caveat(f"no value of {name} was found in the output", remedy), group
