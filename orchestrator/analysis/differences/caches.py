"""Finds the data caches that cells share, or that are older than the sweep."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.analysis.differences.pairing import differing_axes
from orchestrator.records.events import FileAccess
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import StoredCell


@dataclass(frozen=True)
class Cache:
    what: Note
    remedy: Note
    readers: list[StoredCell]
    axes: tuple[str, ...]  # along which cells got the same contents, whatever each would have made


def caches_among(cells: Sequence[StoredCell], traces: Mapping[str, Trace]) -> Iterator[Cache]:
    """One for each line that reads any. A file that no cell wrote counts only if the script would write it."""
    uses: dict[str, list[tuple[StoredCell, FileAccess]]] = defaultdict(list)
    for stored in cells:
        for event in traces[stored.id].all(FileAccess):
            uses[event.path].append((stored, event))
    lines = set()
    for path, used in uses.items():
        if any(event.access == "download" for _, event in used):
            continue
        firsts = {stored.id: event for stored, event in reversed(used)}
        writers = [stored for stored, event in used if event.access == "write"]
        reads = [
            (stored, event)
            for stored, event in used
            if event.access == "read" and (event.cached or (writers and firsts[stored.id].access == "read"))
        ]
        if not reads or (reads[0][1].script, reads[0][1].line) in lines:
            continue
        readers, read = list({stored.id: stored for stored, _ in reads}.values()), reads[0][1]
        sharing = (differing_axes(readers[0].cell.axes, stored.cell.axes) for stored in [*readers, *writers])
        axes = tuple(dict.fromkeys(axis for differing in sharing for axis in differing))
        if axes or not writers:
            lines.add((read.script, read.line))
            what = Note("shared-cache" if writers else "old-cache", path=path, script=read.script, line=read.line)
            yield Cache(what, Note("unshare-cache" if writers else "delete-old-cache"), readers, axes)
